"""The `fast-v2` generator's settings and presets."""

from typing import Literal

from pydantic import NonNegativeInt, PositiveInt

from vocoderlib.config.generators.base import GeneratorSettings
from vocoderlib.config.generators.fast import fast
from vocoderlib.config.presets import Tree, frame_scale, merge, register_preset


class FastV2Settings(GeneratorSettings):
    own_losses = ("magnitude", "pitch", "repair")
    supports_muon = True
    validation_error_falls = False  # the projections alone fit the mel best

    kind: Literal["fast-v2"] = "fast-v2"
    channels: PositiveInt = 128
    """Width of the backbone."""
    layers: PositiveInt = 3
    """Number of ConvNeXt blocks."""
    projections: NonNegativeInt = 14
    """Steps of Griffin-Lim towards the mel, before the stages."""
    stages: PositiveInt = 2
    """Refining networks, one after another."""
    stage_channels: PositiveInt = 48
    """Width of each."""
    stage_layers: PositiveInt = 2
    """Number of ConvNeXt blocks in each."""


@register_preset("fast-v2", "The shortest time to a good vocoder", batch_size=4)
def fast_v2(rate: int) -> Tree:
    windows = [window * frame_scale(rate) for window in (128, 512)]
    changes = {
        "generator": {"kind": "fast-v2"},
        "discriminators": {"patch": {"kind": "patch", "windows": windows}},
        "losses": {"loudness": 30, "mel": 2, "stft": 2, "repair": 1, "adversarial": 18, "feature_matching": 6},
        "adversarial": {"reduction": "family_mean"},
        "optimizer": {"clip_discriminator": 5},
    }
    return merge(fast(rate), changes)


@register_preset("fast-v2-large", "The same, for minutes on a GPU", batch_size=24)
def fast_v2_large(rate: int) -> Tree:
    windows = [window * frame_scale(rate) for window in (64, 256, 1024)]
    changes = {
        "generator": {
            "channels": 256,
            "layers": 6,
            "projections": 16,
            "stages": 3,
            "stage_channels": 80,
            "stage_layers": 3,
        },
        "discriminators": {"patch": {"windows": windows, "channels": 64, "layers": 3}},
        "optimizer": {"lr": 2e-3},
    }
    return merge(fast_v2(rate), changes)
