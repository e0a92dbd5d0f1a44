"""A stream gives the whole clip's output, as soon as that is settled."""

from functools import cache, partial

import numpy as np
import pytest
import torch
from support import CAUSAL, narrow, sound, untrained

from vocoderlib.errors import ConfigError, DataError
from vocoderlib.models.ops.frozen import FrozenConvolution

SHAPES = {
    "hifigan-v1": narrow("hifigan-v1"),
    "hifigan-v3": {"preset": "hifigan-v3", "generator": {"channels": 32}},
    "odd strides": narrow("hifigan-v1", mel={"hop": 275}, generator={"standardize_input": True}),
    "bigvgan": narrow("bigvgan-base"),
    "centred vocos": narrow("vocos"),
    "vocos with a window of uneven hops": narrow("vocos", mel={"padding": "reflect", "hop": 300}, segment_samples=4200),
    "fsq": narrow("codec-fsq"),
    "causal fsq": narrow("codec-fsq", generator=CAUSAL),
    "upsampling fsq": narrow("codec-fsq", generator={"padding": "replicate", "encoder_rates": [2, 8, 8]}),
    "rvq": narrow("codec-rvq"),
}
CODECS = [name for name in SHAPES if name.endswith(("fsq", "rvq"))]
VOCODERS = [name for name in SHAPES if name not in CODECS]


@cache
def model_of(name):
    return untrained(SHAPES[name])


def some_mel(model, frames, seed=0):
    return np.random.default_rng(seed).normal(-4, 1, (model.mel_spec.bands, frames)).astype(np.float32)


def cut_at_random(array, seed):
    """Some chunks are empty."""
    random = np.random.default_rng(seed)
    return np.split(array, np.sort(random.integers(0, array.shape[-1] + 1, random.integers(12))), -1)


def assert_same_audio(chunks, whole):
    np.testing.assert_allclose(np.concatenate(list(chunks), -1), whole, atol=1e-4 * abs(whole).max(), strict=True)


@pytest.mark.parametrize("name", VOCODERS)
@pytest.mark.parametrize("frames", [2, 7, 8, 9, 15, 150])
def test_a_mel_in_any_chunks_gives_the_audio_of_the_whole(name, frames):
    model = model_of(name)
    mels = np.stack([some_mel(model, frames, seed) for seed in range(2)])
    assert_same_audio(model.stream(cut_at_random(mels, frames)), model(mels))


@pytest.mark.parametrize("name", CODECS)
@pytest.mark.parametrize("samples", [1, 700, 2560, 20_001])
def test_a_codec_streams_the_tokens_and_the_audio_of_the_whole(name, samples):
    model, audio = model_of(name), sound(0, 1)[:samples]
    codes = model.encode(audio, gain=0.5)
    streamed = np.concatenate(list(model.encode_stream(cut_at_random(audio, samples), 0.5)), -1)
    assert streamed.shape == codes.shape
    assert (streamed == codes).mean() > 0.99
    assert samples < 20_000 or len(np.unique(codes)) > 10
    assert_same_audio(model.decode_stream(cut_at_random(codes, samples), 0.5), model.decode(codes, gain=0.5))


def frames_taken_for_each_output(stream, chunks):
    taken = []

    def source():
        for chunk in chunks:
            taken.append(chunk)
            yield chunk

    return [(len(taken), output.shape[-1]) for output in stream(source())]


@pytest.mark.parametrize("name", ["hifigan-v1", "hifigan-v3", "odd strides", "bigvgan", "centred vocos"])
def test_the_lookahead_is_how_far_ahead_the_network_looks(name):
    model = model_of(name)
    generator = untrained(SHAPES[name]).network.generator
    for layer in generator.modules():  # frozen layers have no gradient
        layer.frozen = None
    mel = torch.from_numpy(some_mel(model, 80))[None].requires_grad_()
    generator(mel)[0, 30 * model.hop : 31 * model.hop].sum().backward()
    seen = mel.grad[0].abs().sum(0).nonzero()
    assert seen.max() == 30 + model.lookahead
    assert model.runner.synthesis_stream.reach - max(30 - seen.min(), seen.max() - 30) in (0, 1)


@pytest.mark.parametrize("name", CODECS)
def test_a_codec_depends_on_no_more_than_its_context(name):
    model = model_of(name)
    codec = untrained(SHAPES[name]).network.generator
    for layer in codec.modules():
        layer.frozen = None
    audio = torch.from_numpy(sound(0, 3)[: 100 * model.hop])[None].requires_grad_()
    codec.to_audio(codec.quantize(audio)[0])[0, 50 * model.hop : 51 * model.hop].sum().backward()
    seen = audio.grad[0].nonzero() // model.hop
    assert 0.6 * model.runner.context <= max(50 - seen.min(), seen.max() - 50) <= model.runner.context


def test_hifigan_v3_gives_audio_from_its_eleventh_frame_on_and_a_hop_for_each_frame():
    model = model_of("hifigan-v3")
    outputs = frames_taken_for_each_output(model.stream, np.split(some_mel(model, 30), 30, 1))
    assert model.lookahead == outputs[0][0] == 11
    assert outputs[1:-1] == [(frames, 256) for frames in range(12, 31)]


def test_a_causal_codec_answers_each_frame_at_once():
    model = model_of("causal fsq")
    audio = sound(0)[: 20 * 256]
    assert (model.lookahead, model.encoder_lookahead) == (0, 0)
    assert frames_taken_for_each_output(partial(model.encode_stream, gain=1.0), np.split(audio, 20)) == [
        (n, 1) for n in range(1, 21)
    ]
    codes = np.split(model.encode(audio), 20, 1)
    assert frames_taken_for_each_output(model.decode_stream, codes) == [(n, 256) for n in range(1, 21)]


def test_no_frame_is_computed_twice(monkeypatch):
    model, convolve, outputs = model_of("hifigan-v3"), FrozenConvolution.__call__, []
    monkeypatch.setattr(FrozenConvolution, "__call__", lambda *call: outputs.append(convolve(*call)) or outputs[-1])
    model(some_mel(model, 100 + model.lookahead))
    whole = sum(map(torch.numel, outputs))
    outputs.clear()
    list(model.stream(np.split(some_mel(model, 100), 50, 1)))
    assert sum(map(torch.numel, outputs)) == pytest.approx(whole, rel=0.01)


def test_streams_of_one_model_do_not_disturb_each_other():
    model = model_of("hifigan-v1")
    mels = [some_mel(model, 40, seed) for seed in range(2)]
    in_turn = zip(*(model.stream(np.split(mel, 10, 1)) for mel in mels), strict=True)
    for chunks, mel in zip(zip(*in_turn, strict=True), mels, strict=True):
        assert_same_audio(chunks, model(mel))


def test_chunk_frames_gathers_frames_for_each_pass():
    model = model_of("hifigan-v3")
    chunks = list(model.stream(np.split(some_mel(model, 100), 100, 1), chunk_frames=20))
    assert [len(chunk) for chunk in chunks[1:-1]] == [20 * 256] * 4
    with pytest.raises(ConfigError, match="chunk_frames is 0"):
        model.stream([], chunk_frames=0)


def test_a_streamed_tensor_can_be_changed():
    model = model_of("hifigan-v3")
    assert not next(model.stream([torch.from_numpy(some_mel(model, 20))])).zero_().any()


def test_a_stream_refuses_tokens_that_the_codec_does_not_have():
    with pytest.raises(DataError, match="whole numbers below 80"):
        list(model_of("fsq").decode_stream([np.full((2, 3), 80)]))
