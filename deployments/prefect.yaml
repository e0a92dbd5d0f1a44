# Preparation on a CPU work pool, which then starts training on a GPU work pool.
#
#   prefect work-pool create cpu --type process
#   prefect work-pool create gpu --type process
#   VOCODER_CONFIG=/shared/vocoder.yaml prefect deploy --all --prefect-file deployments/prefect.yaml
#   prefect worker start --pool cpu    # on each CPU machine; and --pool gpu on each GPU machine
#
# Every worker needs vocoderlib installed, and must see the config and the work folder at the same absolute paths.
# There is no concurrency limit on purpose: its lease would end a long run when the server restarts. The work
# folder's own lock makes a second run step aside.
name: vocoderlib
pull: []

deployments:
  - name: vocoder
    description: Validate, store, split and weigh the corpora, then start train/vocoder.
    entrypoint: vocoderlib.flows.main.prepare
    parameters:
      config: "{{ $VOCODER_CONFIG }}"
      then: train/vocoder
    work_pool:
      name: cpu
    schedules:
      - cron: "0 2 * * *"
        timezone: UTC

  - name: vocoder
    description: Train on the prepared dataset, export and score.
    entrypoint: vocoderlib.flows.main.train
    parameters:
      config: "{{ $VOCODER_CONFIG }}"
    work_pool:
      name: gpu
