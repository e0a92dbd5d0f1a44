"""Which failures of the trainer are retried."""

import itertools
import subprocess
import sys

import pytest
from support import code_blocks, once, saved, train, trainers, write_config

from vocoderlib.errors import TransientError, VocoderError
from vocoderlib.launch import supervisor
from vocoderlib.launch.diagnosis import diagnosed


def raised_here(error):
    try:
        raise error
    except Exception as caught:
        return caught


@pytest.mark.parametrize(
    "text",
    [
        "CUDA error: no kernel image is available for execution on the device\nCUDA kernel errors might be",
        "The NVIDIA driver on your system is too old (found version 11040).",
        "cuDNN version 91900 is not compatible with devices with SM < 7.5. ",
    ],
)
def test_a_gpu_that_torch_cannot_use_is_not_retried(text):
    error = diagnosed(raised_here(RuntimeError(text)), [__name__])
    assert type(error) is VocoderError and "training.accelerator: cpu" in str(error)


@pytest.mark.parametrize("error", [RuntimeError("CUDA error: unspecified launch failure"), OSError(5, "I/O error")])
def test_a_fault_of_the_machine_is_retried_though_it_came_up_in_the_users_code(error):
    assert isinstance(diagnosed(raised_here(error), [__name__]), TransientError)


@pytest.mark.slow
def test_a_typo_in_a_users_forward_is_named_and_not_retried(tmp_path, clips, server):
    code = code_blocks("own-model.md", "python")[0].replace("self.layers(", "self.layer(")
    (tmp_path / "mine.py").write_text(code)
    model = {"preset": "tiny", "generator": {"kind": "custom", "name": "repeater", "options": {"channels": 8}}}
    write_config(tmp_path, corpora={"a": {"path": clips}}, model=model).rename(tmp_path / "mine.yaml")
    done = subprocess.run(
        [sys.executable, "mine.py"], cwd=tmp_path, env=server.environment, capture_output=True, text=True
    )
    line = next(number for number, text in enumerate(code.splitlines(), 1) if "self.layer(" in text)
    assert f"mine.py:{line}, in forward: AttributeError" in done.stderr
    assert (tmp_path / "run/logs/rank0.log").read_text().count("Traceback") == 1


@pytest.mark.slow
def test_a_kill_while_the_machine_lacks_memory_is_retried_once(run, monkeypatch, caplog):
    monkeypatch.setattr(supervisor, "_kernel_oom_kills", itertools.count().__next__)  # other jobs keep being killed
    workdir = run(training={"max_epochs": 20})
    assert train(workdir, once(saved, lambda: trainers()[0].kill())) == 100

    def kill_at_the_start(message):
        if "resumed_at" in message:
            trainers()[0].kill()

    with pytest.raises(VocoderError, match=r"^Training ran out of memory"):
        train(run(training={"max_epochs": 1000}), kill_at_the_start)
