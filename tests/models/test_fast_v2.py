import numpy as np
import pytest
import soxr
import torch
from support import RATE, load_config, narrow, new_gan, recipe, untrained, write_config

from vocoderlib.cli.demo import babble
from vocoderlib.data.batch import Batch
from vocoderlib.errors import ConfigError
from vocoderlib.inference.model import Model
from vocoderlib.models.generators.mel_repair import MelRepair, damaged
from vocoderlib.models.network import Network
from vocoderlib.models.ops.spectrum import Spectrum
from vocoderlib.models.patches import PatchDecoder, PatchEncoder, Region
from vocoderlib.training.gan import plan_step


@pytest.fixture(scope="module")
def audio():
    return babble(np.random.default_rng(0), 1.5, RATE)


def new_model(**generator):
    torch.manual_seed(0)
    shape = recipe(narrow("fast-v2", generator=generator))
    return Model(shape, Network(shape).generator.state_dict(), "new")


def mel_error(model, audio):
    mel = model.mel(audio)
    return abs(model.mel(model(mel)) - mel).mean()


def test_projections_bring_the_audio_nearer_to_the_mel(audio):
    none, some, many = (mel_error(new_model(projections=count), audio) for count in (0, 4, 16))
    assert many < 0.9 * some < 0.8 * none


def test_quiet_input_comes_out_as_well_as_loud(audio):
    model = new_model()
    assert mel_error(model, audio / 32) < 1.1 * mel_error(model, audio)


@pytest.mark.parametrize("seed", range(3))
def test_the_empty_top_band_of_a_narrow_recording_stays_empty(seed):
    model = untrained("fast-v2", 24000, seed)
    narrow_band = soxr.resample(babble(np.random.default_rng(seed), 1, 8000), 8000, 24000)
    made = torch.from_numpy(model.reconstruct(narrow_band))
    power = model.network.mel.stft.magnitude(made[None])[0, 4:-4].square()
    assert power[:, 256:].sum(1).max() < 1e-6 * power.sum(1).mean()


def test_the_repair_learns_to_undo_a_blur_and_leaves_a_sound_mel_alone(speech):
    torch.manual_seed(0)
    mels = new_model().mel(speech).mT
    seen, unseen = mels.chunk(2, 1)
    repair = MelRepair(80)
    optimizer = torch.optim.Adam(repair.parameters(), 4e-3)
    for _ in range(250):
        optimizer.zero_grad()
        (repair(damaged(seen.expand(8, -1, -1))) - seen).abs().mean().backward()
        optimizer.step()
    blurred = (unseen[:, :-2] + 2 * unseen[:, 1:-1] + unseen[:, 2:]) / 4
    before, after = ((mel - unseen[:, 1:-1]).abs().mean() for mel in (blurred, repair(blurred, 0.1)))
    assert after < 0.8 * before
    assert (repair(unseen, 0.1) - unseen).abs().mean() < 0.05 * before


def test_a_step_changes_every_tensor(audio):
    shape = recipe(narrow("fast-v2", optimizer={"weight_decay": 0}))
    gan = new_gan(shape)
    before = {name: tensor.clone() for name, tensor in gan.named_parameters()}
    for step in range(3):  # the heads start as zeros, and so pass no gradient at first
        gan.step(Batch(torch.from_numpy(audio[: 4 * 8192]).view(4, -1)), plan_step(shape, step))
    assert [name for name, tensor in gan.named_parameters() if torch.equal(tensor, before[name])] == []


def test_early_stopping_is_refused(tmp_path, clips):
    settings = {"model": "fast-v2", "corpora": {"a": {"path": clips}}, "training": {"early_stopping_epochs": 3}}
    with pytest.raises(ConfigError, match="rises as fast-v2 learns"):
        load_config(write_config(tmp_path, **settings))


def test_spectra_multiply_and_shift_as_complex_numbers_do():
    first, second = torch.randn(2, 1, 3, 5, dtype=torch.complex64, generator=torch.Generator().manual_seed(0))
    product = Spectrum(first.real, first.imag).shifted(1, 2) * Spectrum(second.real, second.imag).conjugate()
    wanted = torch.zeros_like(first)
    wanted[:, 1:, 2:] = first[:, :-1, :-2] * second[:, 1:, 2:].conj()
    torch.testing.assert_close(torch.complex(product.real, product.imaginary), wanted)


@pytest.mark.parametrize("bins", [100, 112, 113])
def test_a_change_in_one_bin_reaches_only_nearby_patches(bins):
    torch.manual_seed(0)
    regions = [Region(6, 8), Region(2, 32)]
    encoder, decoder = PatchEncoder(1, regions, 8, 1), PatchDecoder(2, regions, 8, bins)
    for parameter in decoder.heads.parameters():
        torch.nn.init.normal_(parameter)
    silence = torch.zeros(1, 11, bins)
    click = silence.clone()
    click[0, 5, 20] = 1
    without, with_click = (decoder(encoder([feature])[-1])[1] for feature in (silence, click))
    changed = torch.zeros(1, 11, bins, dtype=torch.bool)
    changed[0, 5 - encoder.reach : 6 + encoder.reach, 8:32] = True
    assert torch.equal(without != with_click, changed)
