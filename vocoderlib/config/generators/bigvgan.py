"""BigVGAN's settings and presets."""

from typing import Literal

from vocoderlib.config.base import Sizes
from vocoderlib.config.generators.base import UpsamplerSettings
from vocoderlib.config.presets import Tree, frame_scale, gan_recipe, merge, register_preset


class BigVganSettings(UpsamplerSettings):
    kind: Literal["bigvgan"] = "bigvgan"
    kernels: Sizes | None = None
    """Upsampling kernels. Default: twice each rate."""
    tanh_output: bool = True
    """End in tanh; otherwise clamp."""
    output_bias: bool = True
    """Give the last convolution a bias."""


def _bands(rate: int) -> int:
    if rate < 24000:
        return 80
    return 100 if frame_scale(rate) == 1 else 128


def _shared(rate: int) -> Tree:
    return merge(gan_recipe(rate), {
        "generator": {"kind": "bigvgan", "rates": [8, 8, 2 * frame_scale(rate), 2]},
        "discriminators": {"period": {"kind": "period"}},
        "mel": {"bands": _bands(rate)},
        "optimizer": {"lr": 1e-4, "clip_generator": 1000, "clip_discriminator": 1000},
        "schedule": {"decay_per_step": 0.9999996},
    })  # fmt: skip


@register_preset("bigvgan-base", "Unseen speakers and conditions")
def bigvgan_base(rate: int) -> Tree:
    return merge(_shared(rate), {"discriminators": {"resolution": {"kind": "resolution", "slope": 0.1}}})


# The batch is the paper's on each GPU. 16 would take 150 GB.
@register_preset("bigvgan-v2", "The highest quality, at the highest cost", sample_rate=24000, batch_size=4)
def bigvgan_v2(rate: int) -> Tree:
    return merge(_shared(rate), {
        "generator": {
            "channels": 1536,
            "rates": [4 * frame_scale(rate), 4, 2, 2, 2, 2],
            "tanh_output": False,
            "output_bias": False,
        },
        "discriminators": {"cqt": {"kind": "cqt"}},
        "losses": {"mel": 0, "multi_mel": 15},
        "mel": {"fmax": None},
        "optimizer": {"clip_generator": 500, "clip_discriminator": 500},
        "segment_samples": 65536,
    })  # fmt: skip
