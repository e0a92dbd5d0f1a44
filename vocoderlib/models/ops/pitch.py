"""Pitch from a spectrum, by matching it against combs of harmonics."""

import math

import torch
from torch import Tensor, nn

LOWEST_HZ = 55.0
_OCTAVES, _STEPS = 4, 48
CANDIDATES = _OCTAVES * _STEPS
_HIGHEST_HARMONIC_HZ = 2500  # a mel blurs the harmonics above


class PitchCombs(nn.Module):
    """Spectra are (batch, frames, bins). Pitch is in octaves above LOWEST_HZ."""

    octaves: Tensor
    combs: Tensor

    def __init__(self, hertz: Tensor) -> None:
        super().__init__()
        octaves, hertz = torch.arange(CANDIDATES) / _STEPS, hertz[hertz < _HIGHEST_HARMONIC_HZ, None]
        harmonic = hertz / (LOWEST_HZ * 2**octaves)
        # Peaks on the harmonics and troughs between, fading with frequency (after Camacho and Harris, 2008).
        combs = (
            (2 * math.pi * harmonic).cos()
            * ((harmonic > 0.25) * 0.5 + (harmonic > 0.75) * 0.5)
            / hertz.clamp(min=30).sqrt()
        )
        self.register_buffer("octaves", octaves, persistent=False)
        self.register_buffer("combs", combs / combs.clamp(min=0).norm(dim=0), persistent=False)

    def match(self, spectrum: Tensor) -> Tensor:
        return spectrum[..., : len(self.combs)] @ self.combs

    def salience(self, magnitude: Tensor) -> Tensor:
        roots = magnitude[..., : len(self.combs)].sqrt()
        return self.match(roots / (roots.square().sum(-1, keepdim=True).sqrt() + 1e-4))

    def peak(self, logits: Tensor) -> Tensor:
        """The mean over the best candidate and its neighbours, so that a rival an octave away does not pull it."""
        far = (self.octaves - logits.argmax(-1, keepdim=True) / _STEPS).abs() > 3.5 / _STEPS
        return (logits.masked_fill(far, -1e4).softmax(-1) * self.octaves).sum(-1, keepdim=True)

    def loss(self, logits: Tensor, magnitude: Tensor) -> Tensor:
        """Cross-entropy against the pitch that the true spectrum shows, where it shows one clearly."""
        salience = self.salience(magnitude)
        target = (-0.5 * ((self.octaves - self.peak(60 * salience)) * _STEPS / 0.8).square()).softmax(-1)
        clarity = ((salience.amax(-1) - 0.1) / 0.3).clamp(0, 1)
        return (-(target * logits.log_softmax(-1)).sum(-1) * clarity).mean()
