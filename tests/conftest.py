import logging
import os
import signal
import subprocess
import time
from pathlib import Path

import httpx
import pytest
import soundfile as sf
import torch
from support import PREFECT, ROOT, NoSupervisor, corpus, free_port, prepared, trainers, wait_for

from vocoderlib.config.presets import merge
from vocoderlib.utils.telemetry import turn_telemetry_off

turn_telemetry_off()


@pytest.fixture(scope="session")
def real_data():
    if not (folder := os.environ.get("VOCODER_TEST_DATA")):
        pytest.skip("set VOCODER_TEST_DATA to a folder of real speech (see docs/contributing.md)")
    return Path(folder).absolute()


@pytest.fixture(scope="session")
def speech(real_data):
    """Two seconds of real speech at 22,050 Hz, (1, samples)."""
    return torch.from_numpy(sf.read(real_data / "ljspeech/wavs/LJ001-0001.wav", dtype="float32")[0][: 172 * 256])[None]


@pytest.fixture(scope="session", autouse=True)
def own_prefect_home(tmp_path_factory):
    for name in ("PREFECT_API_URL", "PREFECT_API_KEY", "PREFECT_PROFILE", "WANDB_API_KEY", "WANDB_MODE"):
        os.environ.pop(name, None)
    os.environ["PREFECT_HOME"] = str(tmp_path_factory.mktemp("prefect"))
    for name in ("WANDB_CACHE_DIR", "WANDB_DATA_DIR", "WANDB_CONFIG_DIR"):
        os.environ[name] = str(tmp_path_factory.mktemp("wandb"))


@pytest.fixture(scope="session")
def clips(tmp_path_factory):
    """A small corpus that no test changes."""
    return corpus(tmp_path_factory.mktemp("clips"), 8)


class PrefectServer:
    """`prefect server start`, on loopback."""

    def __init__(self, home):
        self.port = free_port()
        self.environment = os.environ | {
            "PREFECT_HOME": str(home),
            "PREFECT_API_URL": f"http://127.0.0.1:{self.port}/api",
        }
        self.client = httpx.Client(base_url=self.environment["PREFECT_API_URL"], timeout=60, trust_env=False)

    def start(self):
        command = [PREFECT, "server", "start", "--port", str(self.port), "--no-ui"]
        self.process = subprocess.Popen(command, env=self.environment, stdout=subprocess.DEVNULL, process_group=0)
        wait_for(self._answers)

    def _answers(self):
        try:
            return self.client.get("/health").is_success
        except httpx.TransportError:
            time.sleep(0.2)
            return False

    def stop(self):
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    (started := PrefectServer(tmp_path_factory.mktemp("server"))).start()
    yield started
    started.stop()


@pytest.fixture
def flows(server, monkeypatch, caplog):
    """The real flows on a real server. They train in this process, which saves importing torch for each run."""
    from prefect.logging.handlers import APILogHandler
    from prefect.settings import PREFECT_API_URL, temporary_settings

    from vocoderlib import flows
    from vocoderlib.launch import attempts
    from vocoderlib.training import fit

    monkeypatch.setattr(fit, "tune_backends", lambda accelerator: None)  # it would outlast the test
    monkeypatch.setattr(
        attempts, "run_attempt", lambda workdir, listener: fit.fit(workdir, workdir.config(), NoSupervisor(), None)
    )
    caplog.set_level(logging.INFO, "vocoderlib")
    with temporary_settings({PREFECT_API_URL: server.environment["PREFECT_API_URL"]}):
        yield flows
        APILogHandler().flush()  # while the server is still there


@pytest.fixture
def run(tmp_path, clips, monkeypatch, caplog):
    """Prepares work folders on `clips`. Their trainers take one thread, and must not outlive the test."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    caplog.set_level(logging.INFO, "vocoderlib")

    def make(name="a", **settings):
        return prepared(tmp_path / name, **merge({"corpora": {"a": {"path": clips}}}, settings))

    yield make
    assert not trainers()


@pytest.fixture
def poison(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "benchmarks/inject"), prepend=os.pathsep)
    monkeypatch.setenv("NAN_ORDER", str(order := tmp_path / "nan"))

    def give(rank, count):
        (tmp_path / "new").write_text(f"{rank} {count}")
        (tmp_path / "new").replace(order)

    return give


@pytest.fixture(scope="session")
def sentences(real_data):
    """28 sentences of one clean voice at 22,050 Hz."""
    return [sf.read(path, dtype="float32")[0] for path in sorted((real_data / "ljspeech/wavs").iterdir())]
