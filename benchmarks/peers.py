"""The peers' own networks at their published sizes. Needs the environment from `make peers`."""

import importlib
import json
from pathlib import Path

from torch import nn


def nemo(name):
    return importlib.import_module(f"nemo.collections.tts.{name}")


def hifigan_config(version):
    v3 = version == 3
    return {
        "resblock": 2 if v3 else 1,
        "upsample_rates": [8, 8, 4] if v3 else [8, 8, 2, 2],
        "upsample_kernel_sizes": [16, 16, 8] if v3 else [16, 16, 4, 4],
        "upsample_initial_channel": {1: 512, 2: 128, 3: 256}[version],
        "resblock_kernel_sizes": [3, 5, 7] if v3 else [3, 7, 11],
        "resblock_dilation_sizes": [[1, 2], [2, 6], [3, 12]] if v3 else [[1, 3, 5]] * 3,
    }


def nemo_hifigan(version=1):
    return nemo("modules.hifigan_modules").Generator(**hifigan_config(version))


def nemo_mel_config(log1p=False, **changes):
    own = {"highfreq": None, "mel_norm": None, "log_zero_guard_type": "add", "log_zero_guard_value": 1.0}
    return (
        {
            "sample_rate": 22050,
            "nfilt": 80,
            "n_fft": 1024,
            "n_window_size": 1024,
            "n_window_stride": 256,
            "lowfreq": 0,
            "highfreq": 8000,
            "pad_to": 0,
            "exact_pad": True,
            "preemph": None,
            "dither": 0.0,
            "normalize": None,
            "mag_power": 1.0,
            "log_zero_guard_type": "clamp",
            "log_zero_guard_value": 1e-5,
        }
        | (own if log1p else {})
        | changes
    )


def nemo_mel(log1p=False, **changes):
    from nemo.collections.asr.parts.preprocessing.features import FilterbankFeatures

    return FilterbankFeatures(**nemo_mel_config(log1p, **changes))


def nemo_codec():
    modules, bands = nemo("modules.audio_codec_modules"), [(0, 0.1), (0.1, 0.25), (0.25, 0.5), (0.5, 0.75), (0.75, 1)]
    codec = nn.ModuleDict(
        {
            "encoder": modules.HiFiGANEncoder(32, (2, 2, 8, 8), 48, activation="lrelu"),
            "quantizer": modules.GroupFiniteScalarQuantizer(8, [8, 5, 5, 5]),
            "decoder": modules.HiFiGANDecoder(
                32, (8, 8, 2, 2), 768, activation="half_snake", output_activation="clamp"
            ),
        }
    )
    banded = modules.MultiResolutionDiscriminatorSTFT([(512, 128, 512), (1024, 256, 1024)], bands)
    return codec, modules.MultiPeriodDiscriminator(), banded


def nemo_codec_losses():
    losses, scales = nemo("losses.audio_codec_loss"), [[32 << n, 8 << n, 32 << n] for n in range(6)]
    return losses.MultiResolutionMelLoss(22050, scales, [5 << n for n in range(6)]), losses.MultiResolutionSTFTLoss(
        scales
    )


def bigvgan_config(v2, channels=None):
    from bigvgan.env import AttrDict

    rates = [4, 4, 2, 2, 2, 2] if v2 else [8, 8, 2, 2]
    return AttrDict(
        hifigan_config(1)
        | {
            "resblock": "1",
            "upsample_rates": rates,
            "upsample_kernel_sizes": [2 * rate for rate in rates],
            "upsample_initial_channel": channels or (1536 if v2 else 512),
            "activation": "snakebeta",
            "snake_logscale": True,
            "use_tanh_at_final": not v2,
            "use_bias_at_final": not v2,
            "use_cqtd_instead_of_mrd": v2,
            "num_mels": 100,
            "n_fft": 1024,
            "hop_size": 256,
            "win_size": 1024,
            "sampling_rate": 24000,
            "fmin": 0,
            "fmax": None,
            "mpd_reshapes": [2, 3, 5, 7, 11],
            "use_spectral_norm": False,
            "discriminator_channel_mult": 1,
            "resolutions": [[1024, 120, 600], [2048, 240, 1200], [512, 50, 240]],
            "cqtd_filters": 128,
            "cqtd_max_filters": 1024,
            "cqtd_filters_scale": 1,
            "cqtd_dilations": [1, 2, 4],
            "cqtd_hop_lengths": [512, 256, 256],
            "cqtd_n_octaves": [9, 9, 9],
            "cqtd_bins_per_octaves": [24, 36, 48],
        }
    )


def bigvgan(v2, channels=None):
    from bigvgan import discriminators
    from bigvgan.bigvgan import BigVGAN

    config = bigvgan_config(v2, channels)
    second = discriminators.MultiScaleSubbandCQTDiscriminator if v2 else discriminators.MultiResolutionDiscriminator
    return BigVGAN(config), discriminators.MultiPeriodDiscriminator(config), second(config)


def vocos(folder: Path):
    from vocos import Vocos

    parts = {
        "feature_extractor": (
            "feature_extractors.MelSpectrogramFeatures",
            {"sample_rate": 24000, "n_fft": 1024, "hop_length": 256, "n_mels": 100, "padding": "center"},
        ),
        "backbone": (
            "models.VocosBackbone",
            {"input_channels": 100, "dim": 512, "intermediate_dim": 1536, "num_layers": 8},
        ),
        "head": ("heads.ISTFTHead", {"dim": 512, "n_fft": 1024, "hop_length": 256, "padding": "center"}),
    }
    config = {
        name: {"class_path": f"vocos.{kind}", "init_args": arguments} for name, (kind, arguments) in parts.items()
    }
    (folder / "config.yaml").write_text(json.dumps(config))
    return Vocos.from_hparams(folder / "config.yaml")


def univnet():
    from transformers import UnivNetConfig, UnivNetModel

    return UnivNetModel(UnivNetConfig(num_mel_bins=80))
