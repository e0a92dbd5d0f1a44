"""Which runs compile. tests/test_gpu.py has them do it."""

from types import SimpleNamespace

import pytest
import torch
from support import write_config

from vocoderlib.errors import TransientError
from vocoderlib.launch.configure import load_config
from vocoderlib.training.compiling import compiles, giving_up_on_failure


def decided(config, device="cuda", steps=10**6, seconds=None):
    network = SimpleNamespace(generator=SimpleNamespace(is_replayable=True))
    gan = SimpleNamespace(device=torch.device(device), network=network)
    return compiles(config, gan, SimpleNamespace(max_steps=steps, max_seconds=seconds))


@pytest.fixture
def config_with(tmp_path):
    (tmp_path / "run").mkdir()
    return lambda *overrides: load_config(write_config(tmp_path, corpora={"a": {"path": "a"}}), overrides)


def test_only_a_long_run_of_a_slow_model_on_a_gpu_compiles_by_default(config_with):
    assert decided(config_with())
    assert decided(config_with(), steps=None, seconds=7200)
    assert not decided(config_with(), steps=1000)
    assert not decided(config_with(), seconds=600)
    assert not decided(config_with(), device="cpu")
    assert not decided(config_with("model=fast"))
    assert not decided(config_with("model=bigvgan-v2"))
    assert not decided(config_with("training.compile=false"))
    assert decided(config_with("training.compile=true"), device="cpu", steps=1)


def test_after_a_failure_to_compile_the_retry_goes_without(config_with, tmp_path):
    with pytest.raises(TransientError, match=r"compile-failed\.log"), giving_up_on_failure(config_with()):
        raise RuntimeError("no compiler")
    assert "no compiler" in (tmp_path / "run/logs/compile-failed.log").read_text()
    assert not decided(config_with())


def test_a_run_that_asked_to_compile_gets_the_error_itself(config_with):
    with pytest.raises(RuntimeError), giving_up_on_failure(config_with("training.compile=true")):
        raise RuntimeError("no compiler")
