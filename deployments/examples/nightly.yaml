# For `vocoder serve`. Each night it looks at the recordings again, and trains on only if they have changed.
workdir: runs/nightly
model: vocos
sample_rate: 24000
corpora:
  studio:
    path: data/studio
training:
  max_epochs: 300
schedule:
  cron: "0 2 * * *"
  timezone: Europe/Berlin
refresh:
  steps: 20000
  promote_on: stft
publish_to: s3://models/vocoder
logging:
  wandb: {project: vocoders}
