"""HiFi-GAN's settings and presets."""

from typing import Literal

from vocoderlib.config.base import Sizes
from vocoderlib.config.generators.base import UpsamplerSettings
from vocoderlib.config.presets import Tree, frame_scale, gan_recipe, merge, register_preset


class HifiGanSettings(UpsamplerSettings):
    kind: Literal["hifigan"] = "hifigan"
    kernels: Sizes | None = None
    """Upsampling kernels. Default: twice each rate."""
    paired_convs: bool = True
    """Follow each dilated convolution with a plain one (the paper's block type 1)."""
    standardize_input: bool = False
    """Standardise each band with stored statistics, as SpeechT5 does."""


@register_preset("hifigan-v1", "The standard vocoder, which most TTS systems expect")
def hifigan_v1(rate: int) -> Tree:
    """The official config_v1.json. Most of its values are defaults, and stand elsewhere.

    The generator's shape is in `UpsamplerSettings`, the loss weights and the segment in `gan_recipe`, the mel in
    config/mel.py, and the learning rate, its decay and Adam's betas in config/recipe.py.
    """
    return merge(gan_recipe(rate), {
        "generator": {"kind": "hifigan", "rates": [8, 8, 2 * frame_scale(rate), 2], "kernels": None},
        "discriminators": {"period": {"kind": "period"}, "scale": {"kind": "scale"}},
    })  # fmt: skip


@register_preset("hifigan-v2", "HiFi-GAN with a fifteenth of the weights")
def hifigan_v2(rate: int) -> Tree:
    return merge(hifigan_v1(rate), {"generator": {"channels": 128}})


@register_preset("hifigan-v3", "HiFi-GAN for synthesis on a CPU")
def hifigan_v3(rate: int) -> Tree:
    generator = {
        "channels": 256,
        "rates": [8, 8, 4 * frame_scale(rate)],
        "paired_convs": False,
        "block_kernels": [3, 5, 7],
        "block_dilations": [[1, 2], [2, 6], [3, 12]],
    }
    return merge(hifigan_v1(rate), {"generator": generator})


@register_preset("hifigan-nemo", "NeMo's multi-corpus HiFi-GAN, with its log(1 + x) mel")
def hifigan_nemo(rate: int) -> Tree:
    return merge(hifigan_v1(rate), {
        "generator": {"kernels": [16, 16, 4, 4]},
        "mel": {"convention": "nemo-log1p"},
        "losses": {"mel": 60},
        "optimizer": {"weight_decay": 1e-6},
        "schedule": {"decay_per_step": 0.999999},
    })  # fmt: skip


@register_preset("tiny", "Tests and trial runs")
def tiny(rate: int) -> Tree:
    return merge(gan_recipe(rate), {
        "generator": {
            "kind": "hifigan",
            "channels": 64,
            "rates": [8, 8, 4 * frame_scale(rate)],
            "paired_convs": False,
            "block_kernels": [5],
            "block_dilations": [[1, 3]],
        },
        "discriminators": {"period": {"kind": "period", "periods": [2, 3], "channels": [4, 8, 16, 16]}},
        "optimizer": {"lr": 2e-3},
        "segment_samples": 4096 * frame_scale(rate),
    })  # fmt: skip
