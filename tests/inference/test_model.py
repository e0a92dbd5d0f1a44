from functools import cache

import numpy as np
import pytest
import torch
from support import NARROW, RATE, VOCODERS, narrow, sound, untrained

from vocoderlib.cli.demo import babble
from vocoderlib.errors import DataError
from vocoderlib.inference import runner


@pytest.fixture(scope="module")
def audio():
    return babble(np.random.default_rng(0), 3.5, RATE)[:71_334]


@pytest.fixture(scope="module")
def reconstructed(audio):
    """Gives a preset's model, and its reconstruction of `audio` in one piece."""

    @cache
    def make(preset):
        model = untrained(preset)
        return model, model.reconstruct(audio)

    return make


@pytest.mark.parametrize("preset", NARROW)
def test_a_reconstruction_is_exactly_as_long_as_its_input(preset, audio, reconstructed):
    model, whole = reconstructed(preset)
    assert len(whole) == 71_334
    for count in (1, 220, 10_000):
        assert len(model.reconstruct(audio[:count])) == count


@pytest.mark.parametrize("preset", NARROW)
def test_the_grain_of_a_gpu_leaves_no_seams(preset, audio, reconstructed, monkeypatch):
    model, whole = reconstructed(preset)
    monkeypatch.setattr(model.runner, "grain", 64)
    np.testing.assert_allclose(model.reconstruct(audio), whole, atol=1e-3 * abs(whole).max())


@pytest.mark.parametrize("preset", NARROW)
def test_chunks_leave_no_seams(preset, audio, reconstructed, monkeypatch):
    model, whole = reconstructed(preset)
    monkeypatch.setattr(runner, "CHUNK_FRAMES", 37)
    np.testing.assert_allclose(model.reconstruct(audio), whole, atol=1e-3 * abs(whole).max())


@pytest.mark.parametrize("preset", VOCODERS)
def test_a_mel_in_uneven_chunks_streams_the_audio_of_the_whole(preset, audio, reconstructed):
    model, whole = reconstructed(preset)
    mel = model.mel(audio)
    streamed = list(model.stream(np.split(mel, [1, 50, 51, 200], 1), chunk_frames=16))
    at_once = next(model.stream([mel], chunk_frames=10**6))
    assert len(streamed) > 10
    np.testing.assert_allclose(np.concatenate(streamed), at_once, atol=1e-3 * abs(whole).max())


@pytest.mark.parametrize("preset", VOCODERS)
def test_a_mel_of_three_frames_gives_audio_of_its_own_length(preset, audio, reconstructed):
    model, _ = reconstructed(preset)
    mel = torch.from_numpy(model.mel(audio)[None, :, :3])
    assert model(mel).shape == (1, (3 - model.mel_spec.extra_frames) * 256)


def test_a_codecs_mel_follows_the_mels_hop_and_not_its_own():
    model = untrained("codec-rvq")
    clip = sound(0, 3)
    assert model.hop != model.mel_spec.hop
    np.testing.assert_array_equal(model.mel(clip), model.network.mel(torch.from_numpy(clip)[None])[0])


@pytest.mark.parametrize("preset", ["tiny", "univnet", "fast", "fast-v2"])
def test_each_clip_of_a_batch_is_reconstructed_as_it_would_be_alone(preset):
    model = untrained(narrow(preset, normalize="peak"))
    batch = np.stack([sound(0), sound(1) / 64])
    for made, clip in zip(model.reconstruct(batch), batch, strict=True):
        alone = model.reconstruct(clip)
        np.testing.assert_allclose(made, alone, atol=2e-3 * abs(alone).max())


@pytest.mark.parametrize("method", ["mel", "reconstruct", "gain", "signals"])
@pytest.mark.parametrize("channels", [1, 2, 6])
def test_audio_with_its_channels_last_is_refused_by_its_shape(method, channels):
    with pytest.raises(DataError, match=rf"shape \(2205, {channels}\)"):
        getattr(untrained("tiny"), method)(np.zeros((2205, channels), np.float32))


def test_audio_that_is_too_short_for_a_frame_is_refused_by_its_shape():
    with pytest.raises(DataError, match=r"shape \(100,\)"):
        untrained("tiny").mel(np.zeros(100, np.float32))


def test_a_stream_of_many_clips_may_end_in_a_few_samples():
    blocks = [np.zeros((16, samples), np.float32) for samples in (2048, 3)]
    assert np.concatenate(list(untrained("tiny").reconstruct_blocks(blocks, 1.0)), 1).shape == (16, 2051)
