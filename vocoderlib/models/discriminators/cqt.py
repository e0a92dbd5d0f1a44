"""BigVGAN-v2's constant-Q discriminator, one resolution of it."""

import torch
from torch import Tensor, nn

from vocoderlib.models.discriminators.stack import FeatureMaps, Stack, score_conv
from vocoderlib.models.layers import conv2d, normed
from vocoderlib.models.ops.cqt import OCTAVES, ConstantQ
from vocoderlib.models.ops.spectral import full_precision


class CqtDiscriminator(Stack):
    def __init__(self, resolution: tuple[int, int], channels: int, sample_rate: int, skip_maps: int) -> None:
        dilated = [conv2d(channels, channels, (3, 9), 2, dilation) for dilation in (1, 2, 4)]
        convs = [conv2d(2, channels, (3, 9)), *map(normed, [*dilated, conv2d(channels, channels, (3, 3))])]
        super().__init__(convs, score_conv(channels), 0.1, skip_maps)
        self.cqt = ConstantQ(sample_rate, *resolution)
        self.conv_pres = nn.ModuleList(conv2d(2, 2, (3, 9)) for _ in range(OCTAVES))

    def forward(self, audio: Tensor) -> list[FeatureMaps]:
        with full_precision(audio):
            octaves = self.cqt(audio)
        filtered = [layer(octave) for layer, octave in zip(self.conv_pres, octaves, strict=True)]
        return [self.layers(torch.cat(filtered, -1))]
