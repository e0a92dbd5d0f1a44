"""A family of sub-discriminators, such as HiFi-GAN's multi-period discriminator."""

from typing import assert_never

from torch import Tensor, nn

from vocoderlib.config.discriminators import DiscriminatorSettings
from vocoderlib.config.recipe import Recipe
from vocoderlib.models.discriminators.banded import BandedDiscriminator
from vocoderlib.models.discriminators.cqt import CqtDiscriminator
from vocoderlib.models.discriminators.encodec import EncodecDiscriminator
from vocoderlib.models.discriminators.patch import PatchDiscriminator
from vocoderlib.models.discriminators.period import PeriodDiscriminator
from vocoderlib.models.discriminators.resolution import ResolutionDiscriminator
from vocoderlib.models.discriminators.scale import ScaleDiscriminator
from vocoderlib.models.discriminators.stack import FeatureMaps


def _sub_discriminators(settings: DiscriminatorSettings, sample_rate: int) -> list[nn.Module]:
    """One setting lists the sub-discriminators. The others are their arguments."""
    shape = settings.model_dump(exclude={"kind", "weight", "normalize_input"})
    match kind := settings.kind:
        case "period":
            return [PeriodDiscriminator(period, **shape) for period in shape.pop("periods")]
        case "scale":
            return [ScaleDiscriminator(halvings, **shape) for halvings in range(shape.pop("scales"))]
        case "resolution":
            return [ResolutionDiscriminator(resolution, **shape) for resolution in shape.pop("resolutions")]
        case "banded":
            return [BandedDiscriminator(window, **shape) for window in shape.pop("windows")]
        case "encodec":
            return [EncodecDiscriminator(window, **shape) for window in shape.pop("windows")]
        case "cqt":
            return [CqtDiscriminator(size, sample_rate=sample_rate, **shape) for size in shape.pop("resolutions")]
        case "patch":
            return [PatchDiscriminator(window, **shape) for window in shape.pop("windows")]
        case _:
            assert_never(kind)


class MultiDiscriminator(nn.Module):
    """Sub-discriminators of one kind, which differ in period, scale or resolution."""

    def __init__(self, settings: DiscriminatorSettings, sample_rate: int) -> None:
        super().__init__()
        self.discriminators = nn.ModuleList(_sub_discriminators(settings, sample_rate))
        self.normalize_input = settings.normalize_input
        self.matches_score = settings.kind != "cqt"  # BigVGAN-v2 leaves this score out of feature matching

    def prepare(self, audio: Tensor) -> Tensor:
        """What each sub-discriminator is given."""
        if not self.normalize_input:
            return audio
        centred = audio - audio.mean(-1, keepdim=True)
        return 0.8 * centred / (centred.abs().amax(-1, keepdim=True) + 1e-9)

    def forward(self, audio: Tensor) -> list[FeatureMaps]:
        """All of them in turn. Training calls each by itself, so that a GPU can run them side by side."""
        audio = self.prepare(audio)
        return [maps for discriminator in self.discriminators for maps in discriminator(audio)]


def build_discriminators(recipe: Recipe) -> nn.ModuleDict:
    families = sorted(recipe.families.items())
    return nn.ModuleDict({name: MultiDiscriminator(settings, recipe.sample_rate) for name, settings in families})
