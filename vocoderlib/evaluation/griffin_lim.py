"""Audio from a mel with no training: the floor that a vocoder has to beat."""

import math

import numpy as np
import torch

from vocoderlib.audio.stream import Samples
from vocoderlib.models.ops.spectral import MelSpectrogram

_MOMENTUM = 0.99


def griffin_lim(mel: MelSpectrogram, audio: Samples, steps: int = 32) -> Samples:
    """From this mel of the audio, through its pseudo-inverse, with momentum (Perraudin et al., 2013)."""
    length, device = len(audio), mel.filters.device
    padded = torch.from_numpy(np.pad(audio, (0, -length % mel.spec.hop + mel.spec.n_fft)))[None].to(device)
    summed = (mel.expand(mel(padded)).mT @ torch.linalg.pinv(mel.emphasised_filters())).clamp(min=0)
    magnitude = summed ** (1 / mel.spec.exponent)
    angles = torch.rand(magnitude.shape, generator=torch.Generator().manual_seed(0)).to(device) * 2 * math.pi
    spectrum, previous = torch.polar(magnitude, angles), torch.zeros(())
    for _ in range(steps):
        rebuilt = mel.stft(mel.stft.inverse(spectrum.real, spectrum.imag))
        spectrum = magnitude * (rebuilt - _MOMENTUM / (1 + _MOMENTUM) * previous).sgn()
        previous = rebuilt
    return mel.stft.inverse(spectrum.real, spectrum.imag)[0, :length].cpu().numpy()
