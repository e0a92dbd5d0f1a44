"""Vocos's settings and preset."""

from typing import Literal

from pydantic import PositiveInt

from vocoderlib.config.generators.base import GeneratorSettings
from vocoderlib.config.presets import Tree, frame_scale, gan_recipe, merge, register_preset


class VocosSettings(GeneratorSettings):
    supports_muon = True

    kind: Literal["vocos"] = "vocos"
    channels: PositiveInt = 512
    """Width of the backbone."""
    hidden_channels: PositiveInt = 1536
    """Width inside each block."""
    layers: PositiveInt = 8
    """Number of ConvNeXt blocks."""


@register_preset("vocos", "Quick synthesis through an inverse STFT", sample_rate=24000)
def vocos(rate: int) -> Tree:
    return merge(gan_recipe(rate), {
        "generator": {"kind": "vocos"},
        "discriminators": {
            "period": {"kind": "period", "skip_maps": 1},
            "banded": {"kind": "banded", "weight": 0.1, "skip_maps": 1, "normalize_input": True},
        },
        "losses": {"feature_matching": 1},
        "adversarial": {"objective": "hinge", "reduction": "family_mean"},
        "mel": {"convention": "vocos"},
        "peak": 0.708,
        "gain_range_db": [-3, 2],
        "optimizer": {"lr": 5e-4, "betas": [0.8, 0.9]},
        "schedule": {"kind": "cosine"},
        "segment_samples": 16384 * frame_scale(rate),
    })  # fmt: skip
