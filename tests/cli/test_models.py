"""The commands about models. Each takes seconds to import torch, so the refusals that need it are slow tests."""

import numpy as np
import pytest
import soundfile as sf
from support import NARROW, RATE, sound, untrained, vocoder, write

import vocoderlib
from vocoderlib.release.export import export

AUDIO = sound(0)


def saved(preset, tmp_path_factory):
    folder = tmp_path_factory.mktemp(preset)
    export(untrained(preset), "safetensors", folder)
    return folder


@pytest.fixture(scope="module")
def hifigan(tmp_path_factory):
    return saved("hifigan-v1", tmp_path_factory)


@pytest.fixture(scope="module")
def codec(tmp_path_factory):
    return saved("codec-fsq", tmp_path_factory)


@pytest.fixture(scope="module")
def wav(tmp_path_factory):
    return write(tmp_path_factory.mktemp("audio") / "clip.wav", AUDIO)


@pytest.fixture(scope="module")
def tokens(tmp_path_factory, codec, wav):
    """What `vocoder encode` makes of `wav`."""
    folder = tmp_path_factory.mktemp("tokens")
    vocoder("encode", codec, wav, "-o", folder, "--device", "cpu")
    return folder / "clip.npz"


def test_export_writes_a_model_that_sounds_the_same(tmp_path, hifigan):
    printed = vocoder("export", hifigan, "--format", "hifigan", "-o", tmp_path).stdout
    assert printed == f"Wrote 2 files to {tmp_path}.\n"
    assert sorted(path.name for path in tmp_path.glob("[!.]*")) == ["config.json", "g_00000000"]
    original = vocoderlib.load(hifigan, device="cpu")
    mel = original.mel(AUDIO)
    np.testing.assert_allclose(vocoderlib.load(tmp_path, device="cpu")(mel), original(mel), atol=1e-5)


def test_export_refuses_an_unknown_format(tmp_path, hifigan):
    assert "safetensors" in vocoder("export", hifigan, "--format", "zip", "-o", tmp_path, status=2).stderr


def test_encode_writes_the_codecs_tokens(tokens, codec):
    model = vocoderlib.load(codec, device="cpu")
    with np.load(tokens) as written:
        assert (written["samples"], written["sample_rate"]) == (len(AUDIO), RATE)
        expected = np.concatenate(list(model.encode_stream([AUDIO], model.gain(AUDIO))), -1)
        np.testing.assert_array_equal(written["codes"], expected)


@pytest.mark.slow
def test_an_onnx_export_ends_with_no_warning(tmp_path, hifigan):
    assert "Warning" not in vocoder("export", hifigan, "--format=onnx", "-o", tmp_path / "v.onnx").stderr


@pytest.mark.slow
def test_encode_refuses_a_vocoder(tmp_path, hifigan, wav):
    assert "has no tokens" in vocoder("encode", hifigan, wav, "-o", tmp_path, status=1).stderr
    assert not list(tmp_path.iterdir())


def test_encode_refuses_a_file_as_its_output_folder(codec, wav):
    assert "Give a folder" in vocoder("encode", codec, wav, "-o", wav, status=2).stderr


def test_decode_gives_the_codecs_reconstruction(tmp_path, codec, tokens):
    printed = vocoder("decode", codec, tokens, "-o", tmp_path, "--device", "cpu").stdout
    assert printed == f"Wrote {tmp_path / 'clip.wav'}.\n"
    decoded, rate = sf.read(tmp_path / "clip.wav")
    assert rate == RATE and decoded.any()
    np.testing.assert_allclose(decoded, vocoderlib.load(codec, device="cpu").reconstruct(AUDIO), atol=1e-4)


@pytest.mark.slow
def test_decode_names_a_file_that_holds_no_tokens_and_decodes_the_rest(tmp_path, codec, tokens):
    (tmp_path / "bad.npz").write_text("no")
    said = vocoder("decode", codec, tmp_path / "bad.npz", tokens, "-o", tmp_path / "out", status=1).stderr
    assert "bad.npz: it is no token file" in said and "1 of 2 inputs failed" in said
    assert [path.name for path in (tmp_path / "out").glob("[!.]*")] == ["clip.wav"]


def test_mel_check_names_the_convention(tmp_path, hifigan, wav):
    np.save(tmp_path / "clip.npy", vocoderlib.load(hifigan, device="cpu").mel(AUDIO))
    assert "This is the 'hifigan' convention" in vocoder("mel-check", wav, tmp_path / "clip.npy").stdout


@pytest.mark.slow
def test_mel_check_names_a_file_that_is_no_mel(tmp_path, wav):
    (tmp_path / "bad.npy").write_text("no")
    assert "bad.npy" in vocoder("mel-check", wav, tmp_path / "bad.npy", status=1).stderr


def test_presets_lists_each_with_its_size_and_rate():
    header, *rows = (line.split() for line in vocoder("presets").stdout.splitlines())
    listed = {row[0]: row[1:3] for row in rows}
    assert header == ["preset", "weights", "rate", "use"]
    assert set(listed) >= {"tiny", *NARROW} and listed["hifigan-v1"] == ["13.93M", "22050"]
