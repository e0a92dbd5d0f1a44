"""The two examples of docs/own-model.md."""

import runpy
import shutil
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import soundfile as sf
import torch
from support import (
    CPU,
    ONE,
    RATE,
    ROOT,
    batch,
    code_blocks,
    metrics,
    new_gan,
    recipe,
    sound,
    untrained,
    vocoder,
    write_config,
)

import vocoderlib
from vocoderlib.config.generators.base import GENERATOR_CLASSES
from vocoderlib.config.plugins import CUSTOM_GENERATORS, GENERATOR_SETTINGS
from vocoderlib.config.presets import PRESETS, merge
from vocoderlib.data.batch import make_batch
from vocoderlib.errors import ConfigError, DataError
from vocoderlib.launch.supervisor import check_launchable
from vocoderlib.models.network import Network, conditioning_signals
from vocoderlib.release.export import export
from vocoderlib.training.gan import Gan, plan_step
from vocoderlib.workdir import Workdir

PLAIN, BUZZ, _ = code_blocks("own-model.md", "python")
REPEATER = {"preset": "tiny", "generator": {"kind": "custom", "name": "repeater", "options": {"channels": 8}}}


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    """Both, registered in this process until these tests end."""
    folder = tmp_path_factory.mktemp("examples")
    for name, code in {"mine": PLAIN, "buzz": BUZZ}.items():
        (folder / f"{name}.py").write_text(code)
        runpy.run_path(str(folder / f"{name}.py"), run_name=name)
    yield
    for registry, name in {
        CUSTOM_GENERATORS: "repeater",
        GENERATOR_CLASSES: "buzz",
        GENERATOR_SETTINGS: "buzz",
        PRESETS: "buzz",
    }.items():
        del registry.entries()[name]


def tone(hertz, seconds=1.0):
    return (0.5 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * RATE)) / RATE)).astype(np.float32)


def batch_for(shape, size=2):
    return make_batch(batch(shape, size=size).numpy(), None, conditioning_signals(shape), shape.mel)


@pytest.mark.slow
def test_the_plain_module_trains_from_a_script(tmp_path, clips):
    (tmp_path / "mine.py").write_text(PLAIN)
    (tmp_path / "mine.yaml").write_text(code_blocks("own-model.md", "yaml")[0])
    (tmp_path / "speech").symlink_to(clips)
    assert len(PLAIN.splitlines()) < 50
    subprocess.run([sys.executable, "mine.py"], cwd=tmp_path, check=True)
    assert sf.info(tmp_path / "out.wav").frames == 11025
    refusal = vocoder("synth", "runs/mine", "speech", "-o", "x", cwd=tmp_path, status=2).stderr
    assert "registered as 'repeater'" in refusal


def test_a_plain_modules_weights_are_stored_under_its_own_names(examples):
    gan = new_gan(recipe(REPEATER | {"ema_decay": 0.9}))
    names = ["layers.0.weight", "layers.0.bias", "layers.2.weight", "layers.2.bias"]
    assert list(gan.saved()["generator"]) == list(gan.saved()["average"]) == names
    other = Gan(gan.recipe, CPU)
    other.restore(gan.saved())
    torch.testing.assert_close(other.saved(), gan.saved(), rtol=0, atol=0)


def test_a_generators_own_loss_is_weighed_into_the_total(examples):
    shape = recipe({"preset": "buzz", "losses": {"flutter": 3}})
    metrics = new_gan(shape).step(batch_for(shape), plan_step(shape, 0))
    assert metrics["g_loss_flutter"] > 0
    torch.testing.assert_close(metrics["g_loss"], 45 * metrics["g_loss_mel"] + 3 * metrics["g_loss_flutter"])


def test_accumulation_gives_each_part_its_own_signals(examples):
    shape = recipe("buzz")
    whole, halves = (new_gan(shape, accumulate=n).step(batch_for(shape, 4), plan_step(shape, 0)) for n in (1, 2))
    torch.testing.assert_close(whole, halves, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("factor", [1.0, 1.5])
def test_synthesis_follows_the_given_signal(examples, factor):
    model, audio = untrained({"preset": "buzz", "generator": {"harmonics": 1}}), tone(147)
    made = model(model.mel(audio), pitch=factor * model.signals(audio)["pitch"])
    strongest = np.abs(np.fft.rfft(made)).argmax() * RATE / len(made)
    assert strongest == pytest.approx(147 * factor, rel=0.02)


def test_a_stream_with_a_signal_and_a_state_equals_whole_synthesis(examples):
    model, audio = untrained("buzz"), sound(0, 2)
    mel, pitch = model.mel(audio), model.signals(audio)["pitch"]
    parts = list(model.stream(np.split(mel, [1, 50], 1), 16, pitch=np.split(pitch, [1, 50], 1)))
    assert len(parts) > 5
    np.testing.assert_allclose(np.concatenate(parts), model(mel, pitch=pitch), atol=1e-4)


def test_reconstruction_computes_the_signal(examples):
    model, audio = untrained({"preset": "buzz", "normalize": "none"}), sound(0)[: 40 * 256]
    np.testing.assert_allclose(model.reconstruct(audio), model(model.mel(audio), **model.signals(audio)), atol=1e-6)


@pytest.mark.parametrize(
    ("signals", "words"),
    [
        ({}, "takes pitch beside its mel"),
        ({"pitch": np.full((1, 10), np.nan)}, "holds NaN"),
        ({"pitch": np.ones((1, 9), np.float32)}, "with the mel's frames"),
    ],
)
def test_a_missing_or_bad_signal_is_named(examples, signals, words):
    with pytest.raises(DataError, match=words):
        untrained("buzz")(np.zeros((80, 10), np.float32), **signals)


def test_a_signal_function_of_the_wrong_shape_is_named():
    with pytest.raises(ConfigError, match=r"'pitch' has shape \(3,\).*\(channels, 4\)"):
        make_batch(np.zeros((2, 1024), np.float32), None, {"pitch": lambda audio, mel: [1, 2, 3]}, recipe("tiny").mel)


def test_a_signal_with_nan_is_named():
    signals = {"pitch": lambda audio, mel: np.full((1, 4), np.nan)}
    with pytest.raises(ConfigError, match="'pitch' holds NaN"):
        make_batch(np.zeros((2, 1024), np.float32), None, signals, recipe("tiny").mel)


def test_an_error_in_a_signals_function_names_the_signal_and_the_line():
    with pytest.raises(ConfigError, match=r"'pitch' failed at .*test_own_generator.py:\d+ with ZeroDivisionError"):
        make_batch(np.zeros((2, 1024), np.float32), None, {"pitch": lambda audio, mel: 1 / 0}, recipe("tiny").mel)


def test_settings_with_no_network_are_refused_before_any_work(examples, tmp_path, monkeypatch):
    monkeypatch.delitem(GENERATOR_CLASSES.entries(), "buzz")
    with pytest.raises(ConfigError, match=r"register_generator\(BuzzSettings\)"):
        check_launchable(vocoderlib.load_config(write_config(tmp_path, corpora=ONE, model="buzz")))


def test_the_card_names_the_plugins_module_and_its_signal(examples, tmp_path):
    export(untrained("buzz"), "safetensors", tmp_path)
    card = (tmp_path / "README.md").read_text()
    assert "needs the Python module `buzz`" in card
    assert "model(mel, pitch=pitch)" in card


def test_options_that_the_constructor_does_not_take_are_refused_before_any_work(examples, tmp_path):
    model = merge(REPEATER, {"generator": {"options": {"width": 8}}})
    with pytest.raises(ConfigError, match="unexpected keyword argument 'width'"):
        check_launchable(vocoderlib.load_config(write_config(tmp_path, corpora=ONE, model=model)))


def test_a_loss_that_is_no_single_number_is_named(examples):
    gan, audio = new_gan(recipe("buzz")), torch.zeros(1, 2048)
    with pytest.raises(ConfigError, match="'flutter' must be a tensor of one number"):
        gan.objective.generator_losses(audio, vocoderlib.Output(audio, {"flutter": torch.ones(2)}), False)


def test_a_generator_that_makes_too_few_samples_is_told(examples):
    network = Network(recipe(REPEATER))
    network.generator.module.layers[2] = torch.nn.Conv1d(8, 255, 1)
    with pytest.raises(ConfigError, match="made 1020 samples from 4 frames"):
        network(vocoderlib.Batch(torch.zeros(1, 1024)))


@pytest.mark.slow
def test_onnx_takes_the_signal_as_an_input(examples, tmp_path):
    model, audio = untrained("buzz"), sound(0)[None]
    (path,) = export(model, "onnx", tmp_path / "m.onnx")
    inputs = {"mel": model.mel(audio), **model.signals(audio)}
    made = onnxruntime.InferenceSession(path).run(None, inputs)[0]
    np.testing.assert_allclose(made, model(inputs["mel"], pitch=inputs["pitch"]), atol=1e-3)


@pytest.mark.slow
def test_one_file_in_the_package_adds_a_generator(tmp_path, clips, server):
    package = shutil.copytree(ROOT / "vocoderlib", tmp_path / "site/vocoderlib")
    (package / "models/generators/buzz.py").write_text(BUZZ)
    environment = server.environment | {"PYTHONPATH": str(package.parent)}
    vocoder("run", write_config(tmp_path, model="buzz", corpora={"a": {"path": clips}}), env=environment)
    assert float(metrics(Workdir(tmp_path / "run"))[-1]["g_loss_flutter"]) > 0


class Attending(torch.nn.Module):
    def __init__(self, mel_spec):
        super().__init__()
        self.attention = torch.nn.MultiheadAttention(mel_spec.bands, 1, batch_first=True)
        self.output = torch.nn.Linear(mel_spec.bands, mel_spec.hop)

    def forward(self, mel):
        return self.output(self.attention(mel.mT, mel.mT, mel.mT)[0]).flatten(1)


def test_a_generator_that_is_not_known_to_be_local_is_never_windowed(monkeypatch, caplog):
    monkeypatch.setitem(CUSTOM_GENERATORS.entries(), "attending", Attending)
    model = untrained({"preset": "tiny", "generator": {"kind": "custom", "name": "attending"}})
    mel = torch.randn(1, 80, 2500) + torch.linspace(-3, 3, 2500)
    expected = model.network.generator(mel)
    torch.testing.assert_close(model(mel), expected)
    torch.testing.assert_close(torch.cat(list(model.stream(mel.split(100, -1))), -1), expected)
    assert "is_local" in caplog.text
