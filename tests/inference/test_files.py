import wave
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile as sf
import torch
from support import corpus, narrow, snapshot, sound, untrained, vocoder, write

from vocoderlib.errors import ConfigError, DataError
from vocoderlib.inference.files import decode_files, synthesize_files
from vocoderlib.inference.tokenizing import encode_files
from vocoderlib.release.export import export

LENGTHS = {"s1/a": 10_001, "s2/a": 300}


@pytest.fixture(scope="module")
def synthesized(tmp_path_factory):
    """`vocoder synth` of a folder with a recording and a mel, and of a mel in decibels."""
    folder = tmp_path_factory.mktemp("synth")
    model = untrained("tiny")
    export(model, "safetensors", folder / "model")
    write(folder / "in/a.flac", sound(0, 1, 44100)[:20_000], 44100)
    np.save(folder / "in/b.npy", model.mel(sound(1)).T)
    np.save(folder / "decibels.npy", 8.686 * model.mel(sound(1)))
    result = vocoder("synth", folder / "model", folder / "in", folder / "decibels.npy", "-o", folder / "out", status=1)
    return SimpleNamespace(model=model, output=folder / "out", stderr=result.stderr)


def test_synth_takes_recordings_and_mels_from_a_folder(synthesized):
    lengths = {path.name: sf.info(path).frames for path in synthesized.output.glob("[!.]*")}
    assert lengths == {"a.wav": 10_000, "b.wav": 43 * 256}


def test_synth_refuses_a_mel_of_another_kind(synthesized):
    assert "not this model's kind" in synthesized.stderr


def test_synth_never_writes_over_its_inputs(synthesized):
    with pytest.raises(ConfigError, match="would be overwritten"):
        synthesize_files(synthesized.model, [str(synthesized.output)], synthesized.output)


@pytest.fixture
def mels_beside_recordings(tmp_path):
    """The paths of two mels in data/, each beside a recording of the same name. A model is in model/."""
    model = untrained("tiny")
    export(model, "safetensors", tmp_path / "model")
    for name in "ab":
        write(tmp_path / f"data/{name}.wav", sound(0))
        np.save(tmp_path / f"data/{name}.npy", model.mel(sound(0)))
    return sorted(map(str, tmp_path.glob("data/*.npy")))


def test_synth_spares_recordings(tmp_path, mels_beside_recordings):
    before = snapshot(tmp_path)
    result = vocoder("synth", tmp_path / "model", *mels_beside_recordings, "-o", tmp_path / "data", status=2)
    assert "data/a.wav" in result.stderr
    assert snapshot(tmp_path) == before


def test_what_a_forced_synth_wrote_is_replaced_without_force(tmp_path, mels_beside_recordings):
    output = tmp_path / "data/a.wav"
    recording = output.read_bytes()
    vocoder("synth", tmp_path / "model", *mels_beside_recordings, "-o", tmp_path / "data", "--force")
    forced = output.read_bytes()
    assert forced != recording
    synthesize_files(untrained("tiny", seed=1), mels_beside_recordings, tmp_path / "data")
    assert output.read_bytes() != forced


def test_synth_writes_wav_files_with_the_plain_44_byte_header(synthesized):
    output = synthesized.output / "b.wav"
    assert output.read_bytes()[36:40] == b"data"
    with wave.open(str(output)) as plain:
        assert plain.getnframes() == 43 * 256


def encode_and_decode(model, folder):
    """From in/ to tokens/, and from there to out/."""
    encode_files(model, [str(folder / "in")], folder / "tokens")
    decode_files(model, [str(folder / "tokens")], folder / "out")


@pytest.fixture(scope="module", params=["codec-fsq", "codec-rvq"])
def round_trip(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("round-trip")
    model = untrained(request.param)
    for name, length in LENGTHS.items():
        write(folder / f"in/{name}.wav", sound(length)[:length])
    encode_and_decode(model, folder)
    return SimpleNamespace(preset=request.param, model=model, folder=folder)


def test_tokens_of_a_corpus_give_back_the_exact_lengths(round_trip):
    assert {name: sf.info(round_trip.folder / f"out/{name}.wav").frames for name in LENGTHS} == LENGTHS


def test_decoded_tokens_are_the_models_reconstruction(round_trip):
    decoded, _ = sf.read(round_trip.folder / "out/s1/a.wav")
    reconstructed = round_trip.model.reconstruct(sound(10_001)[:10_001])
    np.testing.assert_allclose(decoded, reconstructed.clip(-1, 1), atol=1e-3)


def test_tokens_of_another_model_are_refused(round_trip, tmp_path):
    with pytest.raises(DataError, match="2 of 2"):
        decode_files(untrained(round_trip.preset, seed=1), [str(round_trip.folder / "tokens")], tmp_path / "other")


@pytest.fixture(scope="module", params=["peak", "loudness"])
def loud_and_quiet(request, tmp_path_factory):
    """A loud clip and a quiet one, with the token files and the decoded files that were made of them."""
    folder = tmp_path_factory.mktemp("levels")
    model = untrained(narrow("codec-rvq", normalize=request.param))
    batch = np.stack([sound(0), sound(1) / 64])
    for number, clip in enumerate(batch):
        write(folder / f"in/{number}.wav", clip, subtype="FLOAT")
    encode_and_decode(model, folder)
    tokens = [dict(np.load(folder / f"tokens/{number}.npz")) for number in range(2)]
    decoded = [sf.read(folder / f"out/{number}.wav")[0] for number in range(2)]
    return SimpleNamespace(model=model, batch=batch, tokens=tokens, decoded=decoded)


def test_a_clip_encodes_to_the_tokens_and_the_gain_of_its_file(loud_and_quiet):
    for clip, tokens in zip(loud_and_quiet.batch, loud_and_quiet.tokens, strict=True):
        assert np.array_equal(loud_and_quiet.model.encode(clip), tokens["codes"])
        assert loud_and_quiet.model.gain(clip) == tokens["gain"]


def test_a_batch_is_encoded_and_decoded_as_its_files_are(loud_and_quiet):
    model, batch = loud_and_quiet.model, loud_and_quiet.batch
    codes = model.encode(torch.from_numpy(batch))
    decoded = model.decode(codes, batch.shape[1], model.gain(batch)).numpy()
    for number, tokens in enumerate(loud_and_quiet.tokens):
        assert (codes[number].numpy() == tokens["codes"]).mean() > 0.99  # a batch's sums round otherwise
        np.testing.assert_allclose(decoded[number].clip(-1, 1), loud_and_quiet.decoded[number], atol=1e-3)


def test_a_quiet_clip_has_other_tokens_without_its_gain(loud_and_quiet):
    codes = loud_and_quiet.model.encode(loud_and_quiet.batch[1], gain=1.0)
    assert not np.array_equal(codes, loud_and_quiet.tokens[1]["codes"])


@pytest.fixture(scope="module")
def codec():
    return untrained("codec-fsq")


@pytest.fixture
def recordings(tmp_path):
    """Two recordings, one with an array of the user's beside it."""
    folder = corpus(tmp_path / "data", 2)
    np.savez(folder / "0001.npz", pitch=np.zeros(3))
    return folder


def test_encode_replaces_its_own_tokens(tmp_path, codec, recordings):
    for _ in range(2):
        encode_files(codec, [str(recordings)], tmp_path / "tokens")
    assert snapshot(tmp_path / "tokens").keys() == {"0000.npz", "0001.npz", "manifest.json"}


def test_encode_spares_other_arrays(codec, recordings):
    before = snapshot(recordings)
    with pytest.raises(ConfigError, match=r"0001\.npz"):
        encode_files(codec, [str(recordings)], recordings)
    assert snapshot(recordings) == before


def test_decode_spares_recordings(tmp_path, codec, recordings):
    encode_files(codec, [str(recordings)], tmp_path / "tokens")
    before = snapshot(recordings)
    with pytest.raises(ConfigError, match=r"0000\.wav"):
        decode_files(codec, [str(tmp_path / "tokens")], recordings)
    assert snapshot(recordings) == before
