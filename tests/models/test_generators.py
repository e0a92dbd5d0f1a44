import numpy as np
import pytest
import torch
from support import NARROW, narrow, recipe, sound, untrained

from vocoderlib.config.presets import PRESETS
from vocoderlib.data.batch import Batch
from vocoderlib.models.network import Network, count_parameters

RATES = [16000, 22050, 24000, 44100, 48000]


@pytest.mark.parametrize(
    ("preset", "count"), [("hifigan-v1", 13_926_017), ("hifigan-v2", 925_985), ("hifigan-v3", 1_462_273)]
)
def test_hifigan_has_the_published_parameter_counts(preset, count):
    assert count_parameters(recipe(preset)) == count


def small_recipe(preset, rate):
    return recipe(narrow(preset) if preset in NARROW else {"preset": preset, "generator": {"channels": 32}}, rate)


@pytest.mark.parametrize("rate", RATES)
def test_every_presets_hop_suits_the_rate_at_any_width(rate):
    for preset in PRESETS.entries():
        hop = recipe(preset, rate).hop
        assert 0.005 < hop / rate / (4 if preset == "codec-low-rate" else 1) <= 0.02, preset
        assert small_recipe(preset, rate).hop == hop, preset


@pytest.mark.parametrize("rate", RATES)
def test_every_preset_makes_finite_audio_of_the_same_length_at_every_rate(rate):
    for preset in PRESETS.entries():
        shape = small_recipe(preset, rate)
        audio = torch.from_numpy(sound(0, 1, rate)[None, : 10 * shape.hop])
        with torch.no_grad():
            made = Network(shape)(Batch(audio)).audio
        assert made.shape == audio.shape, preset
        assert made.isfinite().all(), preset


@pytest.mark.parametrize("preset", ["hifigan-v1", "bigvgan-base", "univnet"])
def test_odd_strides_give_frames_times_hop(preset):
    model = untrained(narrow(preset, generator={"rates": [8, 5, 5]}, mel={"hop": 200}, segment_samples=8000))
    assert model(np.zeros((80, 11), np.float32)).shape == (2200,)


def test_a_codec_can_put_out_a_higher_rate_than_it_takes():
    model = untrained(narrow("codec-fsq", generator={"encoder_rates": [2, 2, 8, 8]}), 44100)
    codes = model.encode(sound(0, 1, 44100))
    assert model.recipe.input_sample_rate == 22050
    assert codes.shape == (2, 87)
    assert model.decode(codes, 44100).shape == (44100,)


def test_a_stored_codec_keeps_a_default_that_its_preset_changes():
    chosen = recipe({"preset": "codec-low-rate", "generator": {"activation": "half_snake", "tanh_output": False}})
    assert recipe(chosen.model_dump(mode="json")) == chosen


def test_a_codec_with_no_newer_setting_is_stored_as_the_first_release_stored_it():
    names = "kind channels rates block_kernels block_dilations encoder_channels encoder_rates codebooks levels"
    assert list(recipe("codec-fsq").structure()["generator"]) == names.split()
