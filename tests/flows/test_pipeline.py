import json
import signal
import subprocess
import sys
from types import SimpleNamespace

import faults
import pytest
import soundfile as sf
from support import (
    RATE,
    VOCODER,
    background,
    corpus,
    jsonl,
    metrics,
    step_of,
    vocoder,
    wait_for,
    write_config,
)

from vocoderlib.reports import frames
from vocoderlib.reports.status import run_status
from vocoderlib.training.trackers import has_wandb_key
from vocoderlib.workdir import Workdir


@pytest.fixture(scope="module")
def finished(tmp_path_factory, clips):
    """The work folder of one `vocoder run` on two corpus paths, and what the command said."""
    folder = tmp_path_factory.mktemp("finished")
    corpus(folder / "more", 4, first=20, rate=16000)
    settings = [
        "model=tiny",
        "workdir=run",
        "training.steps_per_epoch=dataset",
        "training.max_epochs=2",
        "training.batch_size=2",
        "evaluation.metrics=[mel]",
    ]
    options = [word for setting in settings for word in ("--set", setting)]
    said = vocoder("run", clips, "more", *options, cwd=folder).stderr
    return SimpleNamespace(workdir=folder / "run", said=said)


def test_one_command_goes_from_corpus_paths_to_a_model(finished, tmp_path, clips):
    vocoder("synth", finished.workdir, clips / "0001.wav", "-o", tmp_path)
    assert sf.info(tmp_path / "0001.wav").frames == RATE // 2


def test_a_run_shows_its_tables_and_none_of_prefects_log(finished):
    assert "clips kept" in finished.said and "griffin-lim" in finished.said
    assert "prefect" not in finished.said.lower()


def test_status_counts_a_runs_steps_and_examples(finished):
    status = json.loads(vocoder("status", finished.workdir, "--json").stdout)
    assert (status["state"], status["step"]) == ("finished", 10)
    assert (sum(status["examples"].values()), len(status["examples"])) == (20, 2)


def test_a_run_reports_on_its_training(finished):
    assert "<h2>Training</h2>" in (finished.workdir / "report.html").read_text()


def test_the_metrics_frame_has_a_row_for_each_step_of_a_run(finished):
    assert frames.metrics(finished.workdir)["step"].tolist() == list(range(11))


def test_prefect_shows_a_task_for_each_stage_in_order(tmp_path, clips, flows, server):
    flows.prepare(write_config(tmp_path / "staged", corpora={"a": {"path": clips}}, preparation={"workers": 1}))
    query = {"flow_runs": {"name": {"like_": "staged-prepare"}}, "sort": "EXPECTED_START_TIME_ASC"}

    def shown():
        tasks = server.client.post("/task_runs/filter", json=query).json()
        return list(dict.fromkeys(task["task_key"].partition("-")[0] for task in tasks))

    wait_for(lambda: "report" in shown())
    assert shown() == ["ingest", "plan_shards", "decode", "validate", "split", "weigh", "report"]


@pytest.mark.parametrize(
    "number",
    [signal.SIGKILL, *(pytest.param(number, marks=pytest.mark.slow) for number in (signal.SIGINT, signal.SIGTERM))],
)
def test_ending_the_flow_saves_and_leaves_no_process(tmp_path, clips, number):
    config = write_config(tmp_path, corpora={"a": {"path": clips}}, training={"steps_per_epoch": 10**6})
    workdir = Workdir(tmp_path / "run")
    with background(
        VOCODER, "run", config, stderr=subprocess.PIPE, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as flow:
        wait_for(lambda: step_of(workdir) > 1)
        live = wait_for(lambda: (status := run_status(workdir))["seconds_left"] and status)
        assert live["last_step"] == 2 * 10**6 and live["val_loss"] > 0 and wait_for(workdir.report.exists)
        assert workdir.status()["state"] == "running" and "Another run" in vocoder("run", config, status=1).stderr
        family = flow.children(recursive=True)
        flow.send_signal(number)
        said = flow.communicate()[1].decode()
        assert "Traceback" not in said and flow.returncode == (-number if number == signal.SIGKILL else 130)
        wait_for(lambda: not any(map(faults.alive, family)), 30)
    assert len(family) == 2 and workdir.status()["state"] == "interrupted" and not workdir.model.exists()
    assert workdir.checkpoint_steps() == [workdir.status()["step"]] == [int(metrics(workdir)[-1]["step"])]
    saved = f"step {step_of(workdir):,} is saved"
    assert saved in workdir.report.read_text() and (number == signal.SIGKILL or saved in said)


def test_bad_data_is_not_retried_and_shows_on_the_configured_server(tmp_path, server):
    config = write_config(
        tmp_path / "bad", corpora={"gone": {"path": jsonl(tmp_path / "m.json", [{"audio_filepath": "x.wav"}])}}
    )
    assert "m.json:1" in vocoder("run", config, status=1, env=server.environment).stderr
    (run,) = server.client.post("/flow_runs/filter", json={"flow_runs": {"name": {"like_": "bad-pipeline"}}}).json()
    assert run["state_type"] == "FAILED" and "'gone' is empty" in run["state"]["message"]
    failed = {"flow_runs": {"id": {"any_": [run["id"]]}}, "task_runs": {"state": {"type": {"any_": ["FAILED"]}}}}
    (task,) = wait_for(lambda: server.client.post("/task_runs/filter", json=failed).json())
    assert (task["name"].partition("-")[0], task["run_count"]) == ("validate", 1)
    assert Workdir(tmp_path / "bad/run").status()["state"] == "failed" and (tmp_path / "bad/run/report.html").exists()


def test_a_missing_wandb_key_is_found_before_any_work(tmp_path, clips, monkeypatch):
    monkeypatch.setenv("NETRC", str(tmp_path / "none"))
    config = write_config(tmp_path, corpora={"a": {"path": clips}}, logging={"wandb": {}})
    assert "wandb login" in vocoder("run", config, status=2).stderr
    assert not (tmp_path / "run").exists()


def test_a_wandb_key_is_found_in_a_netrc_that_others_can_read(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("NETRC", raising=False)
    (tmp_path / ".netrc").write_text("machine api.wandb.ai login user password key")
    (tmp_path / ".netrc").chmod(0o644)
    assert has_wandb_key()


@pytest.mark.slow
def test_the_flows_work_as_subflows(tmp_path, clips, server):
    program = (
        "from prefect import flow\nfrom vocoderlib.flows import prepare, train\n"
        "flow(lambda: print(prepare('config.yaml'), train('config.yaml', max_epochs=1)), name='mine')()"
    )
    write_config(tmp_path, corpora={"a": {"path": clips}})
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=server.environment, check=True)
    assert Workdir(tmp_path / "run").status()["step"] == 5


@pytest.mark.slow
@pytest.mark.timeout(1200)
@pytest.mark.long
def test_a_fault_of_each_kind(tmp_path, server):
    faults.campaign(tmp_path, faults.KINDS, 1, server.environment)
    assert Workdir(tmp_path / "faulty2").status()["skipped_updates"] == 2
