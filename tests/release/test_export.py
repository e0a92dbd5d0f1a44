import json
import os
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import torch
from support import CPU, RATE, VOCODERS, narrow, recipe, snapshot, sound, untrained

import vocoderlib
from vocoderlib.cli.demo import babble
from vocoderlib.config.presets import PRESETS
from vocoderlib.data.batch import Batch
from vocoderlib.errors import ConfigError
from vocoderlib.inference.model import Model
from vocoderlib.release.export import export
from vocoderlib.training.gan import Gan, plan_step


@pytest.mark.slow
@pytest.mark.parametrize("preset", PRESETS.entries())
def test_every_full_size_preset_steps_exports_and_synthesises(preset, tmp_path):
    shape = recipe(preset, None)
    gan = Gan(shape, CPU)
    gan.set_learning_rate(1e-4)
    metrics = gan.step(Batch(torch.from_numpy(sound(0, 1)[None, : 12 * shape.hop])), plan_step(shape, 0))
    assert all(value.isfinite() for value in metrics.values())
    assert metrics["grad_norm_generator_pre_clip"] > 0
    export(Model(shape, gan.network.generator.state_dict(), "new"), "safetensors", tmp_path)
    assert vocoderlib.load(tmp_path).reconstruct(sound(0)[:5001]).shape == (5001,)


MARKS = {"vocos": [], "fast-v2": [pytest.mark.slow, pytest.mark.long]}


@pytest.fixture(
    scope="module",
    params=[pytest.param(name, marks=MARKS.get(name, pytest.mark.slow)) for name in VOCODERS],
)
def onnx(request, tmp_path_factory):
    model = untrained(request.param)
    (path,) = export(model, "onnx", tmp_path_factory.mktemp("onnx") / "m.onnx")
    return SimpleNamespace(preset=request.param, model=model, path=path)


def test_onnx_matches_torch_at_any_length(onnx):
    session = onnxruntime.InferenceSession(onnx.path)
    tolerance = 2e-3 if onnx.preset.startswith("fast") else 1e-4
    for size, seconds in ((1, 0.2), (3, 1.3), (1, 3)):
        mel = onnx.model.mel(np.stack([babble(np.random.default_rng(n), seconds, RATE) for n in range(size)]))
        np.testing.assert_allclose(session.run(None, {"mel": mel})[0], onnx.model(mel), atol=tolerance)


def test_an_onnx_file_holds_no_path_of_the_machine_that_made_it(onnx):
    assert os.getcwd().encode() not in onnx.path.read_bytes()


def metadata(session):
    return json.loads(session.get_modelmeta().custom_metadata_map["vocoderlib"])


def in_chunks(session, name, values, unit=1):
    """The loop of docs/use.md, on a batch."""
    timing, frames = metadata(session), values.shape[-1] // unit
    padded = np.concatenate([values, np.zeros_like(values[..., : timing["lookahead"] * unit])], -1)
    state, outputs = np.zeros((len(values), timing["state_size"]), np.float32), []
    for position in range(0, frames + timing["lookahead"], 3):
        place = {"position": np.array(position), "length": np.array(min(position + 3, frames))}
        chunk = padded[..., position * unit : (position + 3) * unit]
        output, state = session.run(None, {name: chunk, "state": state, **place})
        outputs.append(output)
    return np.concatenate(outputs, -1)[..., timing["delay"] :]


@pytest.mark.parametrize("preset", ["tiny", pytest.param("vocos", marks=pytest.mark.slow)])
def test_an_onnx_stream_gives_the_audio_of_the_whole(preset, tmp_path):
    model = untrained(preset)
    (path,) = export(model, "onnx-stream", tmp_path)
    mel = model.mel(np.stack([sound(0), sound(1), sound(2)]))
    streamed, whole = in_chunks(onnxruntime.InferenceSession(path), "mel", mel), model(mel)
    np.testing.assert_allclose(streamed[:, : whole.shape[1]], whole, atol=1e-4)


SMALL_CODEC = {"rates": [8, 4], "encoder_rates": [4, 8], "channels": 16}


@pytest.mark.parametrize("preset", ["codec-fsq", pytest.param("codec-rvq", marks=pytest.mark.slow)])
def test_a_codec_is_exported_as_an_encoder_and_a_decoder(preset, tmp_path):
    model, audio = untrained(narrow(preset, generator=SMALL_CODEC)), np.stack([sound(0), sound(1), sound(2)])
    paths = export(model, "onnx", tmp_path / "codec.onnx")
    assert [path.name for path in paths] == ["codec-encoder.onnx", "codec-decoder.onnx"]
    encoder, decoder = map(onnxruntime.InferenceSession, paths)
    (codes,) = encoder.run(None, {"audio": audio})
    assert (codes == model.encode(audio, gain=1.0)).mean() > 0.99
    np.testing.assert_allclose(decoder.run(None, {"codes": codes})[0], model.decode(codes), atol=1e-4)
    assert metadata(encoder)["normalize"] == model.recipe.normalize


@pytest.mark.slow
def test_a_codec_streams_in_onnx(tmp_path):
    """Its encoder reflects at the clip's ends, and its decoder is causal."""
    model = untrained(narrow("codec-fsq", generator=SMALL_CODEC | {"causal_decoder": True}))
    encoder, decoder = map(onnxruntime.InferenceSession, export(model, "onnx-stream", tmp_path))
    audio = sound(0)[None, : 100 * model.hop]
    codes = in_chunks(encoder, "audio", audio, model.hop)
    assert (codes == model.encode(audio)).mean() > 0.99
    np.testing.assert_allclose(in_chunks(decoder, "codes", codes), model.decode(codes), atol=1e-4)


def test_a_generator_that_streams_in_windows_has_no_onnx_stream(tmp_path):
    with pytest.raises(ConfigError, match="Use --format onnx"):
        export(untrained("univnet"), "onnx-stream", tmp_path)


def test_a_name_that_asks_for_onnx_is_not_made_a_folder(tmp_path):
    with pytest.raises(ConfigError, match="give --format onnx"):
        export(untrained("tiny"), "safetensors", tmp_path / "model.onnx")


def test_only_a_hifigan_is_exported_in_the_official_format(tmp_path):
    with pytest.raises(ConfigError, match="only plain HiFi-GAN"):
        export(untrained("vocos"), "hifigan", tmp_path)


each_exported_file = pytest.mark.parametrize(
    ("format", "name"),
    [
        ("safetensors", "README.md"),
        ("safetensors", "config.json"),
        ("safetensors", "model.safetensors"),
        ("hifigan", "g_00000000"),
        ("onnx", "model.onnx"),
    ],
)


@each_exported_file
def test_export_refuses_to_replace_a_file_of_the_users(tmp_path, format, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(ConfigError, match=name):
        export(untrained("tiny"), format, tmp_path)
    assert snapshot(tmp_path) == {name: b"mine"}


@each_exported_file
def test_what_a_forced_export_wrote_is_replaced_without_force(tmp_path, format, name):
    (tmp_path / name).write_text("mine")
    export(untrained("tiny"), format, tmp_path, force=True)
    first = snapshot(tmp_path)
    export(untrained("tiny", seed=1), format, tmp_path)
    second = snapshot(tmp_path)
    assert second[name] != b"mine"
    assert second != first
    assert second.keys() == first.keys()


CARD_EDITS = {
    "appended": lambda text: text + "Mine.",
    "metadata": lambda text: text.replace("tags:", "license: mit\ntags:"),
    "checksum removed": lambda text: text.partition("<!--")[0] + "Mine.\n",
}


@pytest.mark.parametrize("edit", CARD_EDITS)
def test_a_card_that_was_edited_is_the_users(tmp_path, edit):
    model = untrained("tiny")
    export(model, "safetensors", tmp_path)
    card = tmp_path / "README.md"
    card.write_text(CARD_EDITS[edit](card.read_text()))
    with pytest.raises(ConfigError, match=r"README\.md"):
        export(model, "safetensors", tmp_path)


def test_a_card_that_was_shortened_is_replaced_only_by_force(tmp_path):
    model = untrained("tiny")
    export(model, "safetensors", tmp_path)
    card = tmp_path / "README.md"
    whole = card.read_text()
    card.write_text(whole[:100])
    with pytest.raises(ConfigError, match="has been changed"):
        export(model, "safetensors", tmp_path)
    export(model, "safetensors", tmp_path, force=True)
    assert card.read_text() == whole
