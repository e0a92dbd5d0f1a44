"""Each run ends with a state and one sentence."""

import socket
import threading
import time
from contextlib import contextmanager, suppress

import pytest
from support import NoSupervisor, corpus, jsonl, metrics, snapshot, step_of, vocoder, wait_for, write_config

from vocoderlib.errors import ConfigError
from vocoderlib.reports.status import run_status
from vocoderlib.utils.files import read_json
from vocoderlib.workdir import Workdir

pytestmark = pytest.mark.slow


def ending(flow, *arguments, **options):
    state = flow(*arguments, **options, return_state=True)
    return state.name, state.message


def test_a_run_says_whether_it_prepared_promoted_held_back_or_had_nothing_new(tmp_path, flows, caplog):
    folder, workdir = corpus(tmp_path / "a", 8), Workdir(tmp_path / "run")
    config = write_config(
        tmp_path,
        corpora={"a": {"path": "a"}},
        refresh={"steps": 20},
        training={"keep_every_steps": 20},
        evaluation={"metrics": ["mel"]},
    )
    assert ending(flows.prepare, config) == (
        "Prepared",
        "Dataset version 1 is ready, with 7 clips (3.5 s) to train on.",
    )
    name, sentence = ending(flows.train, config)
    assert (name, sentence) == (
        "Promoted",
        "Trained to step 10 and promoted v001-step000000010: it has the last weights.",
    )

    corpus(folder, 1, first=8)
    name, sentence = ending(flows.pipeline, config, ["model.optimizer.lr=3"])
    assert name == "HeldBack" and "so model/ still holds v001-step000000010: its output is constant" in sentence
    assert workdir.status()["message"] == sentence
    scored = [entry["model"] for entry in read_json(workdir.evaluation_file)["scores"]]
    assert scored[:2] == ["kept (step 10)", "held back (step 30)"]

    caplog.clear()
    assert ending(flows.pipeline, config)[0] == "NothingNew"
    assert "held back" not in caplog.text and "Scores" not in caplog.text
    assert "The last model, v002-step000000030, was held back: its output is constant" in workdir.report.read_text()

    flows.pipeline(config, max_epochs=7)  # it goes back to the kept model
    assert (workdir.models / "v002-step000000030/step-000000020.ckpt").exists()


def test_drawn_shares_count_from_the_last_change_of_plan(tmp_path, flows):
    corpora = {
        "a": {"path": corpus(tmp_path / "a", 3), "weight": 7},
        "b": {"path": corpus(tmp_path / "b", 3, first=5), "weight": 3},
    }
    config = write_config(tmp_path, corpora=corpora, training={"batch_size": 8, "max_epochs": 1})
    workdir = Workdir(flows.pipeline(config))
    before = workdir.status()["examples"]["a"]
    flows.pipeline(config, corpora=[{"name": "a", "weight": 1}, {"name": "b", "weight": 9}], max_epochs=2)
    drawn = (workdir.status()["examples"]["a"] - before) / 40
    assert run_status(workdir)["shares"]["a"] == {"planned": 0.1, "drawn": drawn} and drawn < 0.3
    assert float(metrics(workdir)[-1]["share/a"]) == drawn


@pytest.mark.parametrize("has_model", [True, False])
def test_a_stopped_longer_run_is_cancelled_and_a_plain_run_does_not_ship_it(
    tmp_path, clips, flows, monkeypatch, has_model
):
    config, workdir = write_config(tmp_path, corpora={"a": {"path": clips}}), Workdir(tmp_path / "run")
    if has_model:
        flows.pipeline(config)
    shipped = snapshot(workdir.model)

    def stop_after_step_15(supervision, patience=None):
        return step_of(workdir) < 15

    with monkeypatch.context() as patch:
        patch.setattr(NoSupervisor, "beat", stop_after_step_15)
        assert ending(flows.pipeline, config, max_epochs=100) == (
            "Cancelled",
            "The run was stopped, and step 16 is saved.",
        )

    name, sentence = ending(flows.pipeline, config)
    assert name == ("NothingNew" if has_model else "Failed") and "`training.max_epochs` to 4 or more" in sentence
    assert snapshot(workdir.model) == shipped
    assert ending(flows.pipeline, config, max_epochs=4)[0] == "Promoted"


def test_a_wrong_then_is_refused_before_any_work(tmp_path, clips, flows):
    with pytest.raises(ConfigError, match="'train/nowhere', which is no deployment"):
        flows.prepare(write_config(tmp_path, corpora={"a": {"path": clips}}), then="train/nowhere")
    assert not (tmp_path / "run").exists()


@contextmanager
def delayed(port, seconds):
    """A way to a port on loopback that takes this long."""

    def pass_on(source, target):
        with suppress(OSError):
            while data := source.recv(2**16):
                time.sleep(seconds)
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    def accept():
        with suppress(OSError):
            while True:
                ends = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=pass_on, args=pair, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield listener.getsockname()[1]


def test_a_failure_reaches_a_distant_server_as_an_event_and_one_message(tmp_path, server):
    manifest = jsonl(tmp_path / "m.json", [{"audio_filepath": "x.wav"}])
    config = write_config(tmp_path / "distant", corpora={"a": {"path": manifest}}, report_url="https://files.invalid")
    with delayed(server.port, 0.04) as port:
        vocoder("run", config, status=1, env=server.environment | {"PREFECT_API_URL": f"http://127.0.0.1:{port}/api"})

    def posted(path, **query):
        return server.client.post(f"{path}/filter", json=query).json()

    failures = {"event": {"name": ["vocoderlib.run.failed"]}}
    wait_for(
        lambda: any("distant" in event["payload"]["workdir"] for event in posted("/events", filter=failures)["events"]),
        30,
    )
    (run,) = posted("/flow_runs", flow_runs={"name": {"like_": "distant-pipeline"}})
    lines = [line["message"] for line in posted("/logs", logs={"flow_run_id": {"any_": [run["id"]]}})]
    assert sum("'a' is empty" in line for line in lines) == 1 and not any("Traceback" in line for line in lines)
    assert any("https://files.invalid/run/report.html" in line for line in lines)
