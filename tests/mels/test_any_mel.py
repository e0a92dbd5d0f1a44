"""Any mel that can be stated is computed alike everywhere, fits every vocoder, and travels with the model."""

import json
import math

import numpy as np
import onnxruntime
import pytest
import soxr
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import RATE, batch, narrow, recipe, sound, untrained

import vocoderlib
from vocoderlib.config.conventions import CONVENTIONS, usual_rate
from vocoderlib.config.mel import MelSpec
from vocoderlib.config.presets import all_presets, expand
from vocoderlib.config.recipe import Recipe
from vocoderlib.config.strides import strides_like
from vocoderlib.mels.spectrogram import mel_of
from vocoderlib.models.losses import signal_loss
from vocoderlib.models.network import Network
from vocoderlib.models.ops.spectral import MelSpectrogram
from vocoderlib.release.export import export

BY_BAND = {"mean": np.linspace(-1, -3, 80).round(3).tolist(), "deviation": np.linspace(1, 0.5, 80).round(3).tolist()}
MELS = st.fixed_dictionaries(
    {"sample_rate": st.just(RATE)},
    optional={
        "preemphasis": st.sampled_from([0.9, 0.97]),
        "hop": st.sampled_from([200, 275]),
        "window_length": st.sampled_from([800, 999]),
        "window": st.just("symmetric"),
        "padding": st.sampled_from(["zeros", "centered", "centered-zeros", "none"]),
        "epsilon": st.just(1e-6),
        "power_floor": st.just(1e-4),
        "spectrum": st.just("power"),
        "fmin": st.just(55),
        "fmax": st.just(7600),
        "scale": st.just("htk"),
        "area_normalized": st.just(False),
        "filter_rate": st.just(16000),
        "log_offset": st.just(1e-3),
        "log": st.sampled_from(["log10", "db"]),
        "top_db": st.just(30),
        "mean": st.sampled_from([-4, BY_BAND["mean"]]),
        "deviation": st.sampled_from([4, BY_BAND["deviation"]]),
        "clip": st.sampled_from([(-4, 4), (-1, None)]),
    },
)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(MELS, st.integers(1100, 9000))
def test_a_models_mel_is_the_one_that_the_solver_computes(fields, samples):
    model, audio = untrained({"preset": "tiny", "mel": {"convention": "cosyvoice", "epsilon": 0} | fields}), sound(0)
    wanted = mel_of(audio[:samples], model.mel_spec)
    np.testing.assert_allclose(model.mel(audio[:samples]), wanted, atol=1e-3 * wanted.std() + 1e-3)


@settings(derandomize=True, max_examples=20, deadline=None)
@given(MELS)
def test_a_stored_mel_is_read_back_as_it_was_whatever_its_convention_was(fields):
    stored = recipe({"preset": "tiny", "mel": {"convention": "coqui", "clip": None} | fields}).model_dump(mode="json")
    assert Recipe.model_validate(expand(json.loads(json.dumps(stored)), None)).model_dump(mode="json") == stored


def test_a_mel_of_the_first_release_is_stored_as_it_was_then():
    assert set(recipe("tiny").mel.model_dump()) == {
        "sample_rate", "n_fft", "hop", "window_length", "bands", "fmin", "fmax", "window", "padding", "scale",
        "area_normalized", "epsilon", "log", "floor",
    }  # fmt: skip


def test_top_db_goes_by_the_whole_of_a_long_clip(monkeypatch):
    monkeypatch.setattr("vocoderlib.inference.model.CHUNK_FRAMES", 4)
    model = untrained({"preset": "tiny", "mel": {"convention": "whisper"}}, 16000)
    audio = np.r_[sound(0), np.zeros(40_000, np.float32)]
    np.testing.assert_allclose(model.mel(audio), mel_of(audio, model.mel_spec), atol=1e-3)


@pytest.mark.parametrize("mel", ["espnet", "coqui", "matcha", {"convention": "librosa", "preemphasis": 0.97}])
def test_the_mel_loss_is_in_nats_of_magnitude_whatever_the_mel(mel):
    loud = torch.from_numpy(sound(0))[None]
    loss = signal_loss("mel", recipe({"preset": "tiny", "mel": mel}).mel)
    assert float(loss(loud, loud / 2)) == pytest.approx(math.log(2), abs=1e-3)


VOCODERS = [name for name in all_presets() if not name.startswith("codec")]


@pytest.mark.parametrize("hop", [160, 200, 275, 300, 480, 640])
def test_every_vocoder_preset_fits_the_hop(hop):
    for preset in VOCODERS:
        assert recipe({"preset": preset, "mel": {"hop": hop}}).hop == hop
    for preset in ("hifigan-v1", "univnet", "bigvgan-v2", "vocos", "fast", "fast-v2"):
        model = narrow(preset, mel={"hop": hop, "n_fft": 2048, "window_length": 1400, "padding": "centered"})
        model.pop("segment_samples", None)
        audio = torch.from_numpy(sound(0)[: 10 * hop])[None]
        with torch.no_grad():
            made = Network(recipe(model))(vocoderlib.Batch(audio)).audio
        assert made.shape == audio.shape and made.isfinite().all()


def test_strides_and_segments_that_the_user_sets_stand():
    assert recipe({"mel": {"hop": 300}, "generator": {"rates": [5, 5, 4, 3]}}).generator.rates == [5, 5, 4, 3]
    with pytest.raises(ValueError, match="whose product is 300"):
        recipe({"mel": {"hop": 300}, "generator": {"rates": [8, 8, 4]}})
    with pytest.raises(ValueError, match="use 8400"):
        recipe({"mel": {"hop": 300}, "segment_samples": 8192})


@given(st.integers(2, 2048))
@settings(derandomize=True, deadline=None)
def test_strides_multiply_to_any_hop(hop):
    assert math.prod(strides := strides_like([8, 8, 2, 2], hop)) == hop and min(strides) >= 2


@pytest.mark.parametrize("preset", ["fast", "fast-v2"])
@pytest.mark.parametrize("name", CONVENTIONS)
def test_fast_starts_near_the_audio_with_every_convention(name, preset, speech):
    rate = usual_rate(name) or RATE
    shape = recipe(narrow(preset, mel=name), rate)
    audio = torch.from_numpy(soxr.resample(speech[0].numpy(), RATE, rate)[: 40 * shape.hop])[None]
    with torch.no_grad():
        made = Network(shape).eval()(vocoderlib.Batch(audio)).audio
    heard = MelSpectrogram(MelSpec(sample_rate=rate, fmin=100, fmax=7000, bands=40))
    assert (heard(made) - heard(audio)).abs().mean() < 0.45


@pytest.mark.parametrize("preset", ["fast", "fast-v2"])
def test_a_step_trains_on_a_mel_with_every_extra(preset):
    mel = {"convention": "librosa", "bands": 80, "preemphasis": 0.97, "hop": 300, "clip": [-90, 40]} | BY_BAND
    shape = recipe(narrow(preset, mel=mel))
    output = (network := Network(shape))(vocoderlib.Batch(batch(shape)))
    sum(output.losses.values(), output.audio.abs().mean()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


@pytest.mark.parametrize("preset", [pytest.param("fast", marks=pytest.mark.slow), "hifigan-v1"])
def test_exports_take_the_mel_as_it_is_and_state_it(preset, tmp_path):
    model = untrained(narrow(preset, mel={"convention": "espnet"} | BY_BAND), 24000)
    mel = mel_of(sound(0), model.mel_spec).astype(np.float32)
    for format in ("safetensors", "hifigan") if preset != "fast" else ("safetensors",):
        export(model, format, tmp_path / format)
        copy = vocoderlib.load(tmp_path / format)
        assert copy.mel_spec == model.mel_spec
        np.testing.assert_allclose(copy(mel), model(mel), atol=1e-4)
    card = (tmp_path / "safetensors/README.md").read_text()
    assert MelSpec(**json.loads(card.split("```json")[1].split("```")[0])) == model.mel_spec

    if preset == "fast":  # whose own code undoes the scaling
        session = onnxruntime.InferenceSession(export(model, "onnx", tmp_path / "model.onnx")[0])
        stated = json.loads(session.get_modelmeta().custom_metadata_map["vocoderlib"])["mel"]
        assert MelSpec(**stated) == model.mel_spec
        np.testing.assert_allclose(session.run(None, {"mel": mel[None]})[0][0], model(mel), atol=1e-2)
