"""UnivNet's settings and preset."""

from math import prod
from typing import Any, Literal

from pydantic import PositiveInt

from vocoderlib.config.base import Sizes
from vocoderlib.config.generators.base import GeneratorSettings, Rates
from vocoderlib.config.presets import Tree, frame_scale, gan_recipe, merge, register_preset
from vocoderlib.config.strides import strides_like


class UnivNetSettings(GeneratorSettings):
    kind: Literal["univnet"] = "univnet"
    channels: PositiveInt = 32
    """Width of the signal path."""
    rates: Rates = [8, 8, 4]
    """Upsampling strides. Their product is the hop."""
    dilations: Sizes = [1, 3, 9, 27]
    """One location-variable layer for each."""
    noise_channels: PositiveInt = 64
    """Width of the noise input."""
    predictor_channels: PositiveInt = 64
    """Width of the kernel predictors."""

    def fitted_to(self, hop: int) -> dict[str, Any]:
        return {"rates": strides_like(self.rates, hop)}

    @property
    def hop(self) -> int:
        return prod(self.rates)


@register_preset("univnet", "Many speakers, full band")
def univnet(rate: int) -> Tree:
    return merge(gan_recipe(rate), {
        "generator": {"kind": "univnet", "rates": [8, 8, 4 * frame_scale(rate)]},
        "discriminators": {
            "period": {"kind": "period", "channels": [64, 128, 256, 512, 1024], "slope": 0.2},
            "resolution": {"kind": "resolution"},
        },
        "losses": {"mel": 0, "feature_matching": 0, "stft": 2.5},
        "mel": {"convention": "nemo"},
        "normalize": "none",
        "optimizer": {"lr": 1e-4, "betas": [0.5, 0.9]},
        "schedule": {"kind": "constant"},
    })  # fmt: skip
