"""The layers that discriminators are made of."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vocoderlib.models.layers import conv2d, normed

FeatureMaps = list[Tensor]


class Stack(nn.Module):
    """Convolutions, each followed by a leaky ReLU; then, if there is one, the convolution that scores."""

    def __init__(self, convs: Iterable[nn.Module], conv_post: nn.Module | None, slope: float, skip_maps: int) -> None:
        super().__init__()
        self.convs = nn.ModuleList(convs)
        self.conv_post = conv_post
        self.slope = slope
        self.skip_maps = skip_maps

    def layers(self, signal: Tensor) -> FeatureMaps:
        if signal.ndim == 4:
            signal = signal.contiguous(memory_format=torch.channels_last)
        maps = []
        for layer in self.convs:
            signal = F.leaky_relu(layer(signal), self.slope)
            maps.append(signal)
        maps = maps[min(self.skip_maps, len(maps) - 1) :]
        if self.conv_post is not None:
            maps.append(self.conv_post(signal))
        return maps


def spectrogram_convs(inputs: int, channels: int, mode: str = "zeros") -> list[nn.Module]:
    shapes = [(inputs, (3, 9), 1), *[(channels, (3, 9), 2)] * 3, (channels, (3, 3), 1)]
    return [normed(conv2d(width, channels, kernel, stride, mode=mode)) for width, kernel, stride in shapes]


def score_conv(channels: int, mode: str = "zeros") -> nn.Module:
    return normed(conv2d(channels, 1, (3, 3), mode=mode))
