"""The `fast` generator's settings and preset."""

from typing import Literal

from pydantic import PositiveInt

from vocoderlib.config.generators.base import GeneratorSettings
from vocoderlib.config.presets import Tree, frame_scale, register_preset


class FastSettings(GeneratorSettings):
    own_losses = ("magnitude", "pitch")
    supports_muon = True

    kind: Literal["fast"] = "fast"
    channels: PositiveInt = 192
    """Width of the backbone."""
    layers: PositiveInt = 4
    """Number of ConvNeXt blocks."""
    post_filter: bool = True
    """End in a second filter towards the predicted spectrum."""


@register_preset("fast", "The quickest synthesis, with a rougher sound")
def fast(rate: int) -> Tree:
    return {
        "generator": {"kind": "fast"},
        "losses": {"loudness": 60, "mel": 1, "magnitude": 1, "pitch": 0.2},
        "optimizer": {"kind": "muon", "lr": 4e-3, "betas": [0.9, 0.99], "weight_decay": 0.05, "clip_generator": 5},
        "schedule": {"kind": "cosine", "warmup_steps": 20},
        "gain_range_db": [-8, 1],
        "speed_range": [0.85, 1.18],
        "mel": {"convention": "hifigan"},
        "segment_samples": 8192 * frame_scale(rate),
    }
