"""The shapes of discriminators. Each kind's fields are its network's arguments."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from vocoderlib.config.base import Settings, Sizes


class _MultiDiscriminatorSettings(Settings):
    weight: NonNegativeFloat = 1.0
    """Multiplies this family's adversarial and feature-matching terms."""
    normalize_input: bool = False
    """Remove each example's mean, and set its peak to 0.8."""
    skip_maps: NonNegativeInt = 0
    """Leading layers to leave out of feature matching."""


class PeriodSettings(_MultiDiscriminatorSettings):
    kind: Literal["period"] = "period"
    periods: Sizes = [2, 3, 5, 7, 11]
    """One sub-discriminator for each."""
    channels: Sizes = [32, 128, 512, 1024, 1024]
    """Width of each layer."""
    slope: PositiveFloat = 0.1
    """Slope of the leaky ReLUs."""
    padding: Literal["zeros", "reflect"] = "zeros"
    """Padding of the convolutions."""
    always_pad: bool = False
    """Add a whole period to audio that the period divides, as Descript's does."""


class ScaleSettings(_MultiDiscriminatorSettings):
    kind: Literal["scale"] = "scale"
    scales: PositiveInt = 3
    """Sub-discriminators, each at half the rate of the one before."""
    channels: Annotated[int, Field(gt=0, multiple_of=16)] = 128
    """Width of the first layer; the last has eight times as many."""


class ResolutionSettings(_MultiDiscriminatorSettings):
    kind: Literal["resolution"] = "resolution"
    resolutions: list[tuple[PositiveInt, PositiveInt, PositiveInt]] = [
        (1024, 120, 600),
        (2048, 240, 1200),
        (512, 50, 240),
    ]
    """(n_fft, hop, window) of each sub-discriminator."""
    channels: PositiveInt = 32
    """Width of each layer."""
    slope: PositiveFloat = 0.2
    """Slope of the leaky ReLUs."""


class BandedSettings(_MultiDiscriminatorSettings):
    kind: Literal["banded"] = "banded"
    windows: Sizes = [2048, 1024, 512]
    """One sub-discriminator for each."""
    channels: PositiveInt = 32
    """Width of each layer."""
    style: Literal["vocos", "descript", "nemo"] = "vocos"
    """Whose transform and padding to follow. NeMo's scores each band apart."""


class EncodecSettings(_MultiDiscriminatorSettings):
    kind: Literal["encodec"] = "encodec"
    windows: Sizes = [128, 256, 512, 1024, 2048]
    """One sub-discriminator for each."""
    channels: PositiveInt = 32
    """Width of each layer."""


class CqtSettings(_MultiDiscriminatorSettings):
    kind: Literal["cqt"] = "cqt"
    resolutions: list[tuple[PositiveInt, PositiveInt]] = [(512, 24), (256, 36), (256, 48)]
    """(hop, bins per octave) of each sub-discriminator."""
    channels: PositiveInt = 128
    """Width of each layer."""


class PatchSettings(_MultiDiscriminatorSettings):
    kind: Literal["patch"] = "patch"
    windows: Sizes = [128, 512]
    """One sub-discriminator for each."""
    channels: PositiveInt = 32
    """Width of each layer."""
    layers: PositiveInt = 2
    """Number of ConvNeXt blocks."""


DiscriminatorSettings = Annotated[
    PeriodSettings
    | ScaleSettings
    | ResolutionSettings
    | BandedSettings
    | EncodecSettings
    | CqtSettings
    | PatchSettings,
    Field(discriminator="kind"),
]
