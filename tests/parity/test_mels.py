"""Each named convention, and each reader of a TTS system's config, against that system's own code."""

import json

import h5py
import numpy as np
import peers
import pytest
import soxr
import torch
import yaml
from test_exchange import louder
from test_networks import close, seeded_and_without_gradients  # noqa: F401
from tts_systems import (
    THEIR_MELS,
    coqui_processor,
    espnet_features,
    own_module,
    parallel_wavegan_hifigan,
    parallel_wavegan_mel,
)

import vocoderlib
from vocoderlib.config.conventions import CONVENTIONS
from vocoderlib.config.foreign_keys import ForeignKeys
from vocoderlib.config.mel import MelSpec
from vocoderlib.config.presets import with_convention
from vocoderlib.mels.named import named_spec
from vocoderlib.mels.solver.pairs import Pair
from vocoderlib.mels.solver.solve import solve
from vocoderlib.mels.systems import read_tts_mel
from vocoderlib.model_io.formats.nemo import _mel
from vocoderlib.model_io.sources import read_source
from vocoderlib.model_io.warm_start import start_from
from vocoderlib.models.discriminators.multi import build_discriminators
from vocoderlib.models.network import Network
from vocoderlib.models.ops.spectral import MelSpectrogram


def with_a_pause(speech, rate):
    """On the 16-bit grid, and with zeros in the middle, where floors show."""
    audio = np.round(soxr.resample(speech[0].numpy(), 22050, rate) * 32768) / 32768
    audio[rate : rate + rate // 5] = 0
    return torch.from_numpy(audio)[None]


def assert_same_mel(spec, audio, theirs, missing_frames=0):
    transform, theirs = MelSpectrogram(spec), torch.as_tensor(theirs).float()
    ours = transform(audio)[0]
    assert ours.shape == (len(theirs), theirs.shape[1] + missing_frames)
    frames = theirs.shape[1] - 1  # NeMo blanks the last
    ours, theirs = ours[:, :frames], theirs[:, :frames]
    # Logarithms magnify float32 rounding in empty bands, so the tolerance is on the filters' sums, and on the mean.
    largest = transform.expand(theirs).max()
    close(transform.expand(ours) / largest, transform.expand(theirs) / largest)
    assert (ours - theirs).abs().mean() < 1e-4 * theirs.std()


def has_all_discriminators(location):
    recipe = vocoderlib.load(location).recipe
    weights = read_source(location, with_discriminators=True)
    return start_from(weights, "peer", recipe, Network(recipe).generator, build_discriminators(recipe))


def test_every_convention_is_compared():
    assert {name for name, _ in THEIR_MELS} == set(CONVENTIONS)


@pytest.mark.parametrize(("name", "rate"), THEIR_MELS)
def test_a_convention_is_its_systems_mel_and_mel_check_names_it(name, rate, speech):
    audio = with_a_pause(speech, rate)
    theirs = np.asarray(THEIR_MELS[name, rate](audio), np.float32)
    assert_same_mel(named_spec(name, rate), audio, theirs, missing_frames=name == "whisper")
    found = solve([Pair.of(audio[0].numpy(), rate, theirs)]).found
    assert (found.name, found.changes, found.spec.sample_rate) == ({"cosyvoice": "hifigan"}.get(name, name), {}, rate)


COQUI_SETTINGS = [
    {},
    {"preemphasis": 0.98, "mel_fmin": 50.0, "mel_fmax": 7600.0, "symmetric_norm": False, "max_norm": 1.0},
    {"signal_norm": False, "log_func": "np.log", "spec_gain": 1, "mel_fmax": 8000.0},
    {"ref_level_db": 0, "min_level_db": -80, "clip_norm": False, "spec_gain": 10, "stft_pad_mode": "constant"},
    {"hop_length": None, "frame_length_ms": 50, "frame_shift_ms": 12.5, "fft_size": 2048},
    {"stats_path": "scale_stats.npy", "spec_gain": 1},
]


@pytest.mark.parametrize("settings", COQUI_SETTINGS)
def test_coquis_configs_are_read(settings, speech, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    statistics = {
        f"{kind}_{name}": random.uniform(low, low + 1, size).astype(np.float32)
        for kind, size in (("mel", 80), ("linear", 513))
        for name, low in (("mean", -3), ("std", 0.5))
    }
    np.save("scale_stats.npy", statistics | {"audio_config": {"num_mels": 80}}, allow_pickle=True)
    config, processor = coqui_processor(**settings)
    (tmp_path / "config.json").write_text(json.dumps({"model": "glow_tts", "audio": config.to_dict()}))
    audio = with_a_pause(speech, 22050)
    assert_same_mel(read_tts_mel(tmp_path / "config.json").spec, audio, processor.melspectrogram(audio[0].numpy()))


@pytest.mark.parametrize(
    ("features", "scaling"),
    [
        ({"fs": 22050}, {}),
        ({"fs": "24k", "n_fft": 2048, "hop_length": 300, "win_length": 1200, "htk": True}, {"norm_vars": False}),
        ({"fs": 16000, "fmin": None, "fmax": None, "log_base": None}, {"norm_means": False}),
        ({"fs": 22050, "log_base": 2.0, "n_mels": 100}, {}),
    ],
)
def test_espnets_configs_are_read(features, scaling, speech, tmp_path):
    theirs = espnet_features(**features)
    audio = with_a_pause(speech, theirs.fs)
    mel = theirs(audio)[0]
    np.savez(
        stats := tmp_path / "feats_stats.npz", count=mel.shape[1], sum=mel[0].sum(0), sum_square=mel[0].square().sum(0)
    )
    scaling = scaling | {"stats_file": str(stats)}
    config = {
        "feats_extract": "fbank",
        "feats_extract_conf": features,
        "normalize": "global_mvn",
        "normalize_conf": scaling,
    }
    (tmp_path / "config.yaml").write_text(yaml.dump(config))
    wanted = own_module("espnet2.layers.global_mvn").GlobalMVN(**scaling)(mel)[0][0].T
    assert_same_mel(read_tts_mel(tmp_path / "config.yaml").spec, audio, wanted)


@pytest.mark.parametrize(("rates", "paired"), [([8, 8, 2, 2], True), ([5, 5, 4, 3], False)])
def test_parallel_wavegans_hifigan_loads(rates, paired, speech, tmp_path):
    shape = {"channels": 64, "upsample_scales": rates, "use_additional_convs": paired}
    shape["upsample_kernel_sizes"] = tuple(2 * rate for rate in rates)
    theirs = louder(parallel_wavegan_hifigan(**shape))
    features = {"fft_size": 2048, "hop_size": int(np.prod(rates)), "win_length": 1200, "fmin": 80, "fmax": 7600}
    config = features | {"sampling_rate": 22050, "num_mels": 80, "format": "hdf5"}
    (tmp_path / "config.yml").write_text(
        yaml.dump(config | {"generator_type": "HiFiGANGenerator", "generator_params": shape})
    )
    torch.save({"model": {"generator": theirs.state_dict()}, "steps": 1}, tmp_path / "checkpoint-1steps.pkl")
    mel = parallel_wavegan_mel(speech[0].numpy(), 22050, **features).T
    with h5py.File(tmp_path / "stats.h5", "w") as file:
        file["mean"], file["scale"] = mel.mean(0), mel.std(0)
    theirs.register_stats(str(tmp_path / "stats.h5"))
    ours = vocoderlib.load(tmp_path)
    close(ours(ours.mel(speech)[..., :40]), theirs.inference(mel[:40], normalize_before=True).T)


@pytest.mark.parametrize("block", ["1", "2"])
def test_coquis_hifigan_loads(block, speech, tmp_path):
    shape = {
        "resblock_type": block,
        "upsample_factors": [8, 8, 4],
        "upsample_kernel_sizes": [16, 16, 8],
        "upsample_initial_channel": 64,
        "resblock_kernel_sizes": [3, 7],
        "resblock_dilation_sizes": [[1, 3, 5][: 4 - int(block)]] * 2,
    }
    generator = own_module("TTS.vocoder.models.hifigan_generator").HifiganGenerator(80, 1, **shape).eval()
    discriminator = own_module("TTS.vocoder.models.hifigan_discriminator").HifiganDiscriminator()
    state = torch.nn.ModuleDict({"model_g": generator, "model_d": discriminator}).state_dict()
    torch.save({"model": state, "step": 1}, tmp_path / "best_model.pth")
    audio_config, processor = coqui_processor()
    config = {"generator_model": "hifigan_generator", "generator_model_params": shape, "audio": audio_config.to_dict()}
    (tmp_path / "config.json").write_text(json.dumps(config))
    ours, mel = vocoderlib.load(tmp_path), torch.from_numpy(processor.melspectrogram(speech[0].numpy()))[None]
    close(ours(ours.mel(speech)[..., :40]), generator(mel[..., :40])[:, 0])
    assert has_all_discriminators(tmp_path)


def test_a_checkpoint_of_vocoss_trainer_loads(speech, tmp_path):
    from vocos.experiment import VocosExp

    theirs = peers.vocos(tmp_path).eval()
    trained = VocosExp(theirs.feature_extractor, theirs.backbone, theirs.head, 24000, 5e-4)
    parts = json.loads((tmp_path / "config.yaml").read_text())
    config = {"model": {"class_path": "vocos.experiment.VocosExp", "init_args": parts | {"sample_rate": 24000}}}
    (tmp_path / "config.yaml").write_text(yaml.dump(config))
    (last := tmp_path / "checkpoints/last.ckpt").parent.mkdir()
    torch.save({"epoch": 0, "state_dict": trained.state_dict(), "hyper_parameters": dict(trained.hparams)}, last)
    close(vocoderlib.load(last)(mel := theirs.feature_extractor(speech)), theirs.decode(mel))
    assert has_all_discriminators(tmp_path)


@pytest.mark.parametrize(
    "changes",
    [
        {"exact_pad": False},
        {"exact_pad": False, "mag_power": 2.0, "preemph": 0.97},
        {"log_zero_guard_type": "add", "log_zero_guard_value": "eps", "use_grads": True},
    ],
)
def test_nemos_other_mels_are_read(changes, speech):
    fields = _mel(ForeignKeys(peers.nemo_mel_config(False, **changes), "peer"), (3, 0))
    theirs = peers.nemo_mel(**changes)(speech, torch.tensor([speech.shape[1]]))[0][0]
    assert_same_mel(MelSpec(**with_convention(fields, 22050)), speech, theirs)
