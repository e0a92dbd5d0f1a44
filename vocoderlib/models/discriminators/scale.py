"""HiFi-GAN's multi-scale discriminator (MSD), one scale of it."""

from itertools import pairwise
from typing import Any

from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.parametrizations import spectral_norm

from vocoderlib.models.discriminators.stack import FeatureMaps, Stack
from vocoderlib.models.layers import normed, same_conv


class ScaleDiscriminator(Stack):
    def __init__(self, halvings: int, channels: int, skip_maps: int) -> None:
        norm: Any = normed if halvings else spectral_norm
        widths = [1, *(channels * factor for factor in (1, 1, 2, 4, 8, 8, 8))]
        shapes = [(15, 1, 1), (41, 2, 4), (41, 2, 16), (41, 4, 16), (41, 4, 16), (41, 1, 16), (5, 1, 1)]
        convs = [
            norm(same_conv(*pair, kernel, stride, groups=groups))
            for pair, (kernel, stride, groups) in zip(pairwise(widths), shapes, strict=True)
        ]
        super().__init__(convs, norm(same_conv(widths[-1], 1, 3)), 0.1, skip_maps)
        self.halvings = halvings

    def forward(self, audio: Tensor) -> list[FeatureMaps]:
        signal = audio[:, None]
        for _ in range(self.halvings):
            signal = F.avg_pool1d(signal, 4, 2, 2)
        return [self.layers(signal)]
