"""A constant-Q transform by octaves (Schörkhuber and Klapuri, 2010), as BigVGAN-v2's discriminator uses it."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vocoderlib.models.ops.spectral import Resampler

OCTAVES = 9
_LOWEST_HZ = 32.7


class ConstantQ(nn.Module):
    """Audio to an (batch, 2, frames, bins) map for each octave, lowest first. It works at twice the audio's rate."""

    kernels: Tensor
    lowpass: Tensor
    scales: Tensor

    def __init__(self, sample_rate: int, hop: int, bins: int) -> None:
        from scipy.signal import firwin2

        super().__init__()
        self.hop, self.upsampler, rate = hop, Resampler(1, 2), 2 * sample_rate
        lowest = _LOWEST_HZ
        while lowest * 2**OCTAVES > rate / 2:  # below 17 kHz the top octave would pass the Nyquist frequency
            lowest /= 2
        frequencies = lowest * 2 ** (torch.arange(OCTAVES * bins, dtype=torch.float64) / bins)
        lengths = (rate / frequencies / (2 ** (1 / bins) - 1)).ceil()
        size = 2 ** math.ceil(math.log2(lengths[-bins]))
        kernels = torch.zeros(bins, size, dtype=torch.complex128)
        for kernel, frequency, length in zip(
            kernels, frequencies[-bins:], lengths[-bins:].long().tolist(), strict=True
        ):
            window, times = torch.hann_window(length, dtype=torch.float64), torch.arange(-length // 2, length // 2)
            start = (size - length) // 2
            kernel[start : start + length] = window / window.sum() * (-2j * math.pi * frequency / rate * times).exp()
        lowpass = firwin2(256, [0, 0.5 / 1.001, 0.5 * 1.001, 1], [1, 1, 0, 0])
        self.register_buffer("kernels", torch.cat([kernels.real, kernels.imag]).T.float(), persistent=False)
        self.register_buffer("lowpass", torch.from_numpy(lowpass).float()[None, None], persistent=False)
        self.register_buffer("scales", lengths.sqrt().float().view(OCTAVES, bins), persistent=False)

    def forward(self, audio: Tensor) -> list[Tensor]:
        signal, size, octaves = self.upsampler(audio), len(self.kernels), []
        for octave in range(OCTAVES):
            if octave:
                signal = F.conv1d(signal[:, None], self.lowpass, stride=2, padding=127)[:, 0]
            frames = F.pad(signal, (size // 2, size // 2)).unfold(1, size, self.hop >> octave)
            octaves.append((frames @ self.kernels).unflatten(2, (2, -1)).transpose(1, 2) * self.scales[-1 - octave])
        return octaves[::-1]
