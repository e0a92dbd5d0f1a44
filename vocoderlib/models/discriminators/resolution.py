"""UnivNet's multi-resolution discriminator (MRD), one resolution of it."""

import torch
from torch import Tensor

from vocoderlib.models.discriminators.stack import FeatureMaps, Stack, score_conv, spectrogram_convs
from vocoderlib.models.ops.spectral import Stft


class ResolutionDiscriminator(Stack):
    def __init__(self, resolution: tuple[int, int, int], channels: int, slope: float, skip_maps: int) -> None:
        super().__init__(spectrogram_convs(1, channels), score_conv(channels), slope, skip_maps)
        n_fft, hop, window = resolution
        self.stft = Stft(n_fft, hop, "reflect", torch.ones(window))

    def forward(self, audio: Tensor) -> list[FeatureMaps]:
        return [self.layers(self.stft.magnitude(audio).mT[:, None])]
