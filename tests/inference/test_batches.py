"""Each clip of a list comes out as it would alone."""

import numpy as np
import pytest
import torch
from support import CAUSAL, NARROW, narrow, sound, untrained

from vocoderlib.errors import ConfigError, DataError
from vocoderlib.inference import runner
from vocoderlib.inference.model import Model
from vocoderlib.inference.precision import check_precision

LENGTHS = [9000, 1000, 9100, 9000, 40_000, 33_333]


def assert_each_as_alone(together, alone):
    for made, wanted in zip(together, alone, strict=True):
        np.testing.assert_allclose(made, wanted, atol=2e-3 * abs(wanted).max(), strict=True)


def check_all_methods(model, lengths):
    clips = [sound(seed, 8)[:length] / (1 + seed) for seed, length in enumerate(lengths)]
    if model.recipe.takes_mel:
        mels = list(map(model.mel, clips))
        assert_each_as_alone(model(mels), map(model, mels))
        assert_each_as_alone(model.reconstruct(clips), map(model.reconstruct, clips))
        return
    codes = model.encode(clips)
    for made, clip in zip(codes, clips, strict=True):
        assert (made == model.encode(clip)).mean() > 0.99  # a batch's sums round otherwise
    gains = model.gain(clips)
    assert_each_as_alone(model.decode(codes, lengths, gains), map(model.decode, codes, lengths, gains))


@pytest.mark.parametrize("preset", NARROW)
def test_clips_in_batches_by_length(preset):
    check_all_methods(untrained(preset), LENGTHS[:4])


@pytest.mark.parametrize(
    "shape", ["hifigan-v1", "vocos", "codec-rvq", "univnet", narrow("codec-fsq", generator=CAUSAL)], ids=str
)
def test_clips_joined_end_to_end_as_on_a_gpu(shape, monkeypatch):
    model, joins, end_to_end = untrained(shape), [], runner.end_to_end
    monkeypatch.setattr(runner, "end_to_end", lambda clips, *rest: joins.append(clips) or end_to_end(clips, *rest))
    model.runner.grain, model.batch_frames = 64, 1500
    check_all_methods(model, [*LENGTHS[3:], 170_001])
    assert bool(joins) == (shape != "univnet")  # whose noise depends on the place in the clip


def test_clips_of_one_length_share_passes_up_to_the_limit():
    model, sizes = untrained("tiny"), []
    model.network.generator.register_forward_pre_hook(lambda _, inputs: sizes.append(tuple(inputs[0].shape[::2])))
    model.batch_frames = 100
    model([np.zeros((80, frames), np.float32) for frames in (30, 20, 30, 30, 30)])
    assert sizes == [(3, 30), (1, 30), (1, 20)]


def test_a_list_gives_each_clip_in_its_own_kind():
    mel = np.zeros((80, 10), np.float32)
    made = untrained("tiny")([mel, torch.from_numpy(mel), mel[None]])
    assert [(type(audio), tuple(audio.shape)) for audio in made] == [
        (np.ndarray, (2560,)),
        (torch.Tensor, (2560,)),
        (np.ndarray, (1, 2560)),
    ]
    assert untrained("tiny")([]) == []


@pytest.mark.parametrize("shape", [(2, 80, 10), (80, 0)])
def test_an_item_that_is_not_one_clip_is_named(shape):
    with pytest.raises(DataError, match="Item 1 of the list"):
        untrained("tiny")([np.zeros((80, 10), np.float32), np.zeros(shape, np.float32)])


@pytest.mark.parametrize("precision", ["int8", "bf16"])
def test_a_lower_precision_is_near_float32(precision):
    exact = untrained("vocos")
    coarse = Model(exact.recipe, exact.network.generator.state_dict(), "new", precision=precision)
    mels = [exact.mel(sound(0)), exact.mel(sound(1) / 30)]
    for made, mel in zip(coarse(mels), mels, strict=True):
        assert made.dtype == np.float32
        assert 1e-5 < (made - exact(mel)).std() / made.std() < 0.03


def test_a_precision_that_cannot_help_is_refused(monkeypatch):
    tiny = untrained("tiny")
    with pytest.raises(ConfigError, match="has none"):
        Model(tiny.recipe, tiny.network.generator.state_dict(), "new", precision="int8")
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx2": True, "avx512_bf16": False})
    with pytest.raises(ConfigError, match="no bf16"):
        check_precision("bf16", torch.device("cpu"))


@pytest.mark.parametrize(("free_gigabytes", "frames"), [(80, 16384), (9, 4096), (15, 4096), (0, 1)])
def test_a_gpus_batch_follows_its_free_memory(monkeypatch, free_gigabytes, frames):
    model = untrained("tiny")
    monkeypatch.setattr(model.runner, "_device", torch.device("cuda"))
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (free_gigabytes * 2**30, 80 * 2**30))
    for name in ("memory_reserved", "memory_allocated"):
        monkeypatch.setattr(torch.cuda, name, lambda _: 2**28)
    assert model.runner._usual_batch_frames() == frames
