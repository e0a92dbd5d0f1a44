"""A cheap discriminator: a few ConvNeXt blocks on patches of a compressed magnitude spectrogram."""

import math

from torch import Tensor, nn

from vocoderlib.models.discriminators.stack import FeatureMaps
from vocoderlib.models.ops.products import Linear
from vocoderlib.models.ops.spectral import Stft
from vocoderlib.models.patches import PatchEncoder, Region

_PATCHES = 16
_FEWEST_BINS = 8  # in a patch
_LEVEL = 0.1


class PatchDiscriminator(nn.Module):
    def __init__(self, window: int, channels: int, layers: int, skip_maps: int) -> None:
        super().__init__()
        self.stft = Stft(window, max(window // 4, 1))
        self.skip_maps = min(skip_maps, layers - 1)
        width = max(window // 2 // _PATCHES, _FEWEST_BINS)
        self.encoder = PatchEncoder(2, [Region(math.ceil(window / 2 / width), width)], channels, layers)
        self.norm = nn.LayerNorm(channels)
        self.score = Linear(channels, 1)

    def forward(self, audio: Tensor) -> list[FeatureMaps]:
        # All examples are judged at one level, so that quiet ones count as much as loud ones.
        gain = _LEVEL * (audio.detach().square().mean(-1, keepdim=True) + 1e-5).rsqrt()
        log_magnitude = self.stft.magnitude(audio * gain, 1e-5).log()
        maps = self.encoder([(0.3 * log_magnitude).exp(), log_magnitude / 4])
        return [[*maps[self.skip_maps :], self.score(self.norm(maps[-1]))]]
