"""Fine-tuning onto another mel."""

import logging

import numpy as np
import pytest
import torch
from random_mels import read
from support import RATE, metrics, narrow, prepared, recipe, train, untrained, write_config

import vocoderlib
from vocoderlib.errors import ConfigError
from vocoderlib.inference.model import Model
from vocoderlib.model_io.adaptation import adapted
from vocoderlib.model_io.weights import Weights
from vocoderlib.release.export import export

BY_BAND = {"mean": np.linspace(-5, -6, 80).tolist(), "deviation": np.linspace(2.5, 1.5, 80).tolist()}


@pytest.fixture(scope="module")
def seconds(real_data):
    """(examples, samples) of speech, some of it ending in zeros as short clips do."""
    paths = sorted(real_data.glob("ljspeech/wavs/*.wav"))[1:7]
    audio = np.concatenate([read(path, RATE) for path in paths])[: 24 * RATE].reshape(24, RATE)
    audio[::4, RATE // 2 :] = 0
    return audio


def adapt(old, mel, seconds):
    weights = Weights(old.recipe.model_dump(mode="json"), old.network.generator.state_dict(), {})
    shape = recipe(weights.recipe | {"mel": weights.recipe["mel"] | mel})
    return Model(shape, adapted(weights, "old", shape, seconds).generator, "adapted")


def unlikeness(old, new, speech):
    """Of the two models' outputs, away from the ends, in mels and as a share of what other speech would give."""
    made, wanted, other = (
        old.mel(model(model.mel(audio)))[..., 24:-24]
        for model, audio in ((new, speech), (old, speech), (old, speech.flip(1)))
    )
    return float((made - wanted).abs().mean() / (other - wanted).abs().mean())


@pytest.mark.parametrize("preset", ["hifigan-v1", "univnet", "bigvgan-base", "vocos", "fast", "fast-v2"])
def test_another_scaling_leaves_the_output_as_it_was(preset, seconds, speech):
    old = untrained(narrow(preset, mel={"convention": "hifigan", "bands": 80}))
    assert unlikeness(old, adapt(old, {"log": "db"} | BY_BAND, seconds), speech) < 0.03


@pytest.mark.parametrize("mel", [{"bands": 100}, {"fmin": 80, "fmax": 7600, "spectrum": "power", "floor": 1e-10}])
@pytest.mark.parametrize("preset", ["hifigan-v1", "fast", "fast-v2"])
def test_other_filters_leave_the_output_near_what_it_was(preset, mel, seconds, speech):
    old = untrained(preset)
    assert unlikeness(old, adapt(old, mel, seconds), speech) < 0.35


def test_where_only_the_padding_differs_every_tensor_is_kept_and_that_is_told(seconds, caplog):
    caplog.set_level(logging.INFO, "vocoderlib")
    old = untrained("hifigan-v1")
    new = adapt(old, {"padding": "centered"}, seconds)
    torch.testing.assert_close(new.network.generator.state_dict(), old.network.generator.state_dict())
    assert "Tensors kept: 156. Mapped: none. New: none." in caplog.text


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    export(untrained("tiny"), "safetensors", folder := tmp_path_factory.mktemp("source"))
    return folder


def loaded(folder, source, **settings):
    config = write_config(folder, init_from=source, corpora={"a": {"path": "a"}}, **{"model": {}} | settings)
    return vocoderlib.load_config(config)


def test_another_mel_is_refused_with_the_setting_that_allows_it(tmp_path, source):
    model = {"mel": {"padding": "centered"}}
    for off in (None, "no"):
        with pytest.raises(ConfigError, match=r"padding was reflect, and is now centered.*adapt_mel: true"):
            loaded(tmp_path, source, model=model, adapt_mel=off)
    assert loaded(tmp_path, source, model=model, adapt_mel=True).model.mel.resolved() == (
        vocoderlib.load(source).mel_spec.resolved() | model["mel"]
    )


def test_a_convention_replaces_the_sources_mel_and_the_strides_follow(tmp_path, source):
    model = loaded(tmp_path, source, model={"mel": "cosyvoice2"}, adapt_mel=True).model
    assert (model.sample_rate, model.generator.rates, model.segment_samples) == (24000, [10, 8, 6], 4320)
    assert loaded(tmp_path, source, sample_rate=8000, adapt_mel=True).model.mel.top_frequency == 4000
    with pytest.raises(ConfigError, match="channels was 64"):
        loaded(tmp_path, source, model={"generator": {"channels": 32}}, adapt_mel=True)


def test_adapt_mel_needs_weights(tmp_path):
    with pytest.raises(ConfigError, match="set that too"):
        loaded(tmp_path, None, adapt_mel=True)


@pytest.mark.slow
def test_a_run_adapts_once_and_resumes_from_its_own_config(tmp_path, source, clips, caplog):
    caplog.set_level(logging.INFO, "vocoderlib")
    mel = {"convention": "espnet"} | BY_BAND
    settings = {"init_from": source, "adapt_mel": True, "model": {"mel": mel}, "sample_rate": 24000}
    workdir = prepared(tmp_path, corpora={"a": {"path": clips}}, training={"max_epochs": 1}, **settings)
    train(workdir)
    assert "Mapped: 2 (conv_pre). New: 3 (ups.0, ups.1, ups.2)." in caplog.text
    assert vocoderlib.load_config(workdir.config_file).model == workdir.config().model
    train(prepared(tmp_path, corpora={"a": {"path": clips}}, training={"max_epochs": 2}, **settings))
    assert caplog.text.count("Adapted") == 1 and metrics(workdir)[-1]["step"] == "10"
    assert vocoderlib.load(workdir.root).mel_spec.mean == BY_BAND["mean"]
