"""Schedules, workers, Dask and S3: all real, and all on loopback."""

import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import faults
import numpy as np
import pyarrow.parquet as pq
import pytest
from support import (
    PREFECT,
    ROOT,
    VOCODER,
    background,
    checked,
    corpus,
    free_port,
    jsonl,
    manifest,
    metrics,
    patiently,
    prepared,
    snapshot,
    sound,
    step_of,
    trainers,
    untrained,
    vocoder,
    wait_for,
    write_config,
)

from vocoderlib.corpora.folders import list_files
from vocoderlib.data.dataset import Dataset
from vocoderlib.errors import DataError
from vocoderlib.outputs.copying import replace_files
from vocoderlib.outputs.sidecar import SIDECAR_NAME
from vocoderlib.release.export import export
from vocoderlib.utils.files import read_json
from vocoderlib.workdir import MODEL_FILES, Workdir

pytestmark = pytest.mark.slow


def trigger(client, name, **parameters):
    deployment = patiently(lambda: client.get(f"/deployments/name/{name}").json().get("id"))
    return client.post(f"/deployments/{deployment}/create_flow_run", json={"parameters": parameters}).json()["id"]


def outcome(client, run):
    def ended():
        state = client.get(f"/flow_runs/{run}").json()["state"]
        return state["type"] in ("COMPLETED", "FAILED", "CRASHED", "CANCELLED") and state["name"]

    return patiently(ended)


def events(client, name):
    return client.post("/events/filter", json={"filter": {"event": {"name": [f"vocoderlib.{name}"]}}}).json()["events"]


def test_a_served_run_fires_by_itself_outlives_the_server_is_retried_and_is_cancelled(tmp_path, clips, server):
    config = write_config(
        tmp_path,
        workdir="served",
        corpora={"a": {"path": clips}},
        training={"steps_per_epoch": 50, "max_epochs": 10**5},
        schedule={"cron": "* * * * *"},
    )
    workdir, client = Workdir(tmp_path / "served"), server.client
    with background(
        VOCODER,
        "serve",
        config,
        env=server.environment | {"PREFECT_RUNNER_POLL_FREQUENCY": "1", "OMP_NUM_THREADS": "1"},
    ) as serving:
        patiently(workdir.checkpoint_steps)
        (run,) = client.post(
            "/flow_runs/filter",
            json={
                "flow_runs": {"state": {"type": {"any_": ["RUNNING"]}}},
                "deployments": {"name": {"any_": ["served"]}},
                "sort": "START_TIME_ASC",
                "limit": 1,
            },
        ).json()
        assert run["auto_scheduled"] and outcome(client, trigger(client, "train/served")) == "Skipped"
        client.post(f"/deployments/{run['deployment_id']}/pause_deployment")

        server.stop()
        (trainer,), before = trainers(serving.pid), step_of(workdir)
        server.start()
        assert trainer.is_running() and step_of(workdir) > before

        trainer.kill()
        logs = {"logs": {"flow_run_id": {"any_": [run["id"]]}, "text": {"query": "Resuming"}}}
        assert "Resuming from step" in patiently(lambda: client.post("/logs/filter", json=logs).json())[0]["message"]
        patiently(lambda: step_of(workdir) > workdir.checkpoint_steps()[-1])

        family = trainers(serving.pid)
        client.post(f"/flow_runs/{run['id']}/set_state", json={"state": {"type": "CANCELLING", "name": "Cancelling"}})
        assert outcome(client, run["id"]) == "Cancelled"
        wait_for(lambda: not any(map(faults.alive, family)) and workdir.status()["state"] == "interrupted", 30)
        assert workdir.checkpoint_steps()[-1] == int(metrics(workdir)[-1]["step"])


def test_prefect_yaml_chains_a_cpu_worker_to_a_gpu_worker(tmp_path, clips, server):
    environment = server.environment | {
        "VOCODER_CONFIG": str(write_config(tmp_path, corpora={"a": {"path": clips}})),
        "PREFECT_WORKER_QUERY_SECONDS": "1",
    }
    for pool in ("cpu", "gpu"):
        server.client.post("/work_pools/", json={"name": pool, "type": "process"})
    shutil.copy(ROOT / "deployments/prefect.yaml", tmp_path)
    subprocess.run([PREFECT, "--no-prompt", "deploy", "--all"], cwd=tmp_path, env=environment, check=True)
    with (
        background(PREFECT, "worker", "start", "--pool", "cpu", env=environment, cwd=tmp_path),
        background(PREFECT, "worker", "start", "--pool", "gpu", env=environment, cwd=tmp_path),
    ):
        assert outcome(server.client, trigger(server.client, "prepare/vocoder", max_epochs=3)) == "Prepared"
        (run,) = server.client.post("/flow_runs/filter", json={"work_pools": {"name": {"any_": ["gpu"]}}}).json()
        assert outcome(server.client, run["id"]) == "Promoted"
    assert read_json(tmp_path / "run/model/config.json")["step"] == 15


def test_a_corpus_that_grows(tmp_path, server):
    folder, workdir = corpus(tmp_path / "a", 20), Workdir(tmp_path / "run")
    config = write_config(tmp_path, corpora={"a": {"path": "a"}}, refresh={"steps": 30})

    def run(*settings):
        said = vocoder("run", config, *(f"--set={setting}" for setting in settings), env=server.environment).stderr
        return said, workdir.status()["step"], read_json(workdir.model / "config.json")["dataset_version"]

    run()
    held_out = Path(manifest(workdir, "a", "val")[0]["audio_filepath"])
    said, *state = run()
    assert state == [10, 1] and "Training is finished" in said

    held_out.rename(corpus(folder, 10, first=20) / "renamed.wav")
    said, *state = run()
    assert state == [40, 2] and "11 clips to decode" in said
    assert str(folder / "renamed.wav") in [row["audio_filepath"] for row in manifest(workdir, "a", "val")]

    corpus(folder, 1, first=40)
    said, *state = run("model.optimizer.lr=3")  # a rate that ruins the model
    assert (
        state == [70, 2]
        and "model/ is as it was" in said
        and len(list(workdir.models.glob("*/model.safetensors"))) == 3
    )
    mine = lambda name: [
        event for event in events(server.client, name) if event["payload"]["workdir"] == str(workdir.root)
    ]
    patiently(lambda: (len(mine("model.promoted")), len(mine("model.held-back"))) == (2, 1))
    assert read_json(workdir.model / "config.json")["versions"]["torch"]


def contents(workdir):
    dataset = Dataset(workdir, workdir.config())
    return dataset.record.history[-1].identity, [dataset.read_clip(row, 10)[0] for row in range(len(dataset.clips))]


@contextmanager
def dask_cluster(folder, workers):
    """Gives the scheduler's address, and the workers."""
    address, dask = f"tcp://127.0.0.1:{(port := free_port())}", [sys.executable, "-m", "dask"]
    quiet = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = [*dask, "worker", address, "--nthreads", 1, "--no-nanny", *quiet]
    with background(*dask, "scheduler", "--port", port, *quiet, cwd=folder), ExitStack() as stack:
        yield address, [stack.enter_context(background(*worker, cwd=folder.parent)) for _ in range(workers)]


def test_dask_gives_the_same_dataset_though_a_worker_is_killed(tmp_path, server):
    folder = corpus(tmp_path / "a", 150, seconds=2, rate=48000)
    with dask_cluster(tmp_path, workers=2) as (address, (first, _)), ExitStack() as stack:
        settings = {"corpora": {"a": {"path": folder}}, "preparation": {"dask_scheduler": address}}
        config = write_config(tmp_path / "dask", **settings)
        flow = stack.enter_context(background(VOCODER, "prepare", config, env=server.environment))
        wait_for(lambda: first.children() or flow.poll() is not None)
        assert flow.poll() is None
        first.kill()
        assert flow.wait(240) == 0
    np.testing.assert_equal(
        contents(Workdir(tmp_path / "dask/run")),
        contents(prepared(tmp_path / "local", corpora={"a": {"path": folder}})),
    )


def test_corpora_on_s3_give_the_same_dataset_and_the_model_is_published_there(tmp_path, clips, server, monkeypatch):
    import fsspec
    import s3fs
    from botocore.exceptions import EndpointConnectionError

    endpoint = f"http://127.0.0.1:{(port := free_port())}"
    credentials = {
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    with (
        background(
            sys.executable,
            "-m",
            "moto.server",
            "-H",
            "127.0.0.1",
            "-p",
            port,
            stderr=(log := (tmp_path / "s3.log").open("w")),
        ),
        log,
    ):
        patiently(lambda: "Running on" in (tmp_path / "s3.log").read_text())
        s3 = s3fs.S3FileSystem(
            key="test", secret="test", endpoint_url=endpoint, config_kwargs={"region_name": "us-east-1"}
        )
        s3.mkdir("speech")
        more = corpus(tmp_path / "more", 4, first=10)
        jsonl(more / "m.json", [{"audio_filepath": f"00{n}.wav"} for n in range(10, 14)])
        s3.put(str(clips), "speech/a", recursive=True), s3.put(str(more), "speech/b", recursive=True)
        config = write_config(
            tmp_path / "s3",
            corpora={"a": {"path": "s3://speech/a"}, "b": {"path": "s3://speech/b/*.json"}},
            publish_to="s3://speech/model",
        )
        vocoder("run", config, env=server.environment | credentials)
        assert s3.cat("speech/model/model.safetensors") == (tmp_path / "s3/run/model/model.safetensors").read_bytes()
        s3.rm("speech/model/model.safetensors"), s3.pipe("speech/model/LICENSE", b"mine")
        said = vocoder("run", config, env=server.environment | credentials).stderr
        assert "0 clips to decode" in said and "Restored the copy" in said
        s3.invalidate_cache()
        published = {Path(name).name: s3.cat(name) for name in s3.find("speech/model")}
        sidecar = published[SIDECAR_NAME]
        assert sorted(sidecar.splitlines()) == sorted(
            (tmp_path / "s3/run/model" / SIDECAR_NAME).read_bytes().splitlines()
        )
        assert published == snapshot(tmp_path / "s3/run/model") | {"LICENSE": b"mine", SIDECAR_NAME: sidecar}
        s3.pipe("speech/site/README.md", b"mine")
        for place, words in (("speech/site", "did not write"), ("nowhere/model", "no bucket")):
            override = f"--set=publish_to=s3://{place}"
            assert words in vocoder("run", config, override, status=2, env=server.environment | credentials).stderr

        # The connection fails once the weights have been swapped in, so the old ones must be put back.
        for name, value in credentials.items():
            monkeypatch.setenv(name, value)
        # The manifest is local, and a file comes to S3 after its folder was listed.
        assert len(list_files("s3://speech/a")) == 8
        s3.put(str(more / "0010.wav"), "speech/a/new.wav")
        assert checked(jsonl(tmp_path / "new.json", [{"audio_filepath": "s3://speech/a/new.wav"}]))[1] == []

        copy = (client := fsspec.filesystem("s3")).cp_file

        def fail_on_the_config(source, target):
            if target.endswith("/config.json") and client.cat(source) == b"new":
                raise EndpointConnectionError(endpoint_url=endpoint)
            copy(source, target)

        (new := tmp_path / "new").write_bytes(b"new")
        monkeypatch.setattr(client, "cp_file", fail_on_the_config)
        with pytest.raises(OSError, match=r"model/config\.json"):
            replace_files(dict.fromkeys(MODEL_FILES, new), "s3://speech/model")
        s3.invalidate_cache()
        assert {Path(name).name: s3.cat(name) for name in s3.find("speech/model")} == published
    local = prepared(tmp_path / "local", corpora={"a": {"path": clips}, "b": {"path": more}})
    np.testing.assert_equal(contents(Workdir(tmp_path / "s3/run")), contents(local))


def test_a_corpus_is_encoded_on_dask_and_the_flow_resumes_from_that(tmp_path, server, flows):
    codec, folder = untrained("codec-rvq"), corpus(tmp_path / "in", 7)
    export(codec, "safetensors", tmp_path / "codec")
    with dask_cluster(tmp_path, workers=1) as (address, _):
        options = ["--format=parquet", "--shard-clips=3", f"--dask-scheduler={address}"]
        vocoder("encode", "codec", "in", "-o", "out", *options, cwd=tmp_path, env=server.environment)
    shards = snapshot(tmp_path / "out")
    assert len(shards) == 4
    codes = pq.read_table(tmp_path / "out/tokens-00002.parquet")["codes"][0].as_py()
    assert (codec.encode(sound(6)) == codes).mean() > 0.99

    given = str(tmp_path / "codec"), [str(folder)], tmp_path / "out", "parquet"
    state = flows.encode(*given, shard_clips=3, return_state=True)
    assert (state.name, state.result()) == ("Encoded", tmp_path / "out/manifest.json")
    assert "7 of them were up to date" in state.message
    assert snapshot(tmp_path / "out") == shards
    (folder / "0003.wav").write_text("no audio")
    with pytest.raises(DataError, match="1 of 7 inputs failed"):
        flows.encode(*given, shard_clips=3)
