"""EnCodec's STFT discriminator (Défossez et al., 2022), one window of it, as NeMo's low-rate codec has it."""

import torch
from torch import Tensor, nn

from vocoderlib.models.discriminators.stack import FeatureMaps, Stack, score_conv
from vocoderlib.models.layers import conv2d, normed
from vocoderlib.models.ops.spectral import Stft


class EncodecDiscriminator(nn.Module):
    """The whole complex spectrogram, through convolutions that are dilated in time."""

    def __init__(self, window: int, channels: int, skip_maps: int) -> None:
        super().__init__()
        self.stft = Stft(window, window // 4, "centered", torch.hann_window(window, periodic=False) / window**0.5)
        convs = [
            conv2d(2, channels, (3, 9), mode="reflect"),
            *(conv2d(channels, channels, (3, 9), 2, dilation, "reflect") for dilation in (1, 2, 4)),
            conv2d(channels, channels, (3, 3), mode="reflect"),
        ]
        self.stack = Stack([normed(layer) for layer in convs], score_conv(channels, "reflect"), 0.1, skip_maps)

    def forward(self, audio: Tensor) -> list[FeatureMaps]:
        return [self.stack.layers(torch.view_as_real(self.stft(audio)).permute(0, 3, 1, 2))]
