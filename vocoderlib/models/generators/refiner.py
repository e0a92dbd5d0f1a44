"""The network of `fast-v2`'s stages. It looks at how the phase runs over time and frequency, and mends it."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from vocoderlib.config.mel import MelSpec
from vocoderlib.models.ops.spectral import full_precision
from vocoderlib.models.ops.spectrum import Spectrum
from vocoderlib.models.patches import PatchDecoder, PatchEncoder, Region

_FEATURES = 11
_OUTPUTS = 8
_NARROW_BINS = 8
_WIDE_BINS = 32
_NARROW_UNTIL_HZ = 4500  # harmonics stand apart below this, and need the finer patches
_MOMENTUM = 0.7


class Aim(NamedTuple):
    """What a spectrum is compared with. Both are (batch, frames, bins)."""

    log_magnitude: Tensor
    """As predicted."""
    excess: Tensor
    """The log of the factor by which the spectrum is now stronger than the mel says."""


def _regions(spec: MelSpec) -> list[Region]:
    bins = spec.n_fft // 2  # the one at the Nyquist frequency is not worth a patch
    narrow_bins = min(_NARROW_UNTIL_HZ * spec.n_fft / spec.sample_rate, bins / 2)
    narrow = Region(math.ceil(narrow_bins / _NARROW_BINS), _NARROW_BINS)
    return [narrow, Region(max(math.ceil((bins - narrow.bins) / _WIDE_BINS), 1), _WIDE_BINS)]


class Refiner(nn.Module):
    """One stage. Untrained, it takes a step of Griffin-Lim's momentum."""

    advance: Tensor

    def __init__(self, spec: MelSpec, channels: int, layers: int) -> None:
        super().__init__()
        bins = spec.n_fft // 2 + 1
        self.encoder = PatchEncoder(_FEATURES, _regions(spec), channels, layers)
        self.decoder = PatchDecoder(_OUTPUTS, _regions(spec), channels, bins)
        self.reach = self.encoder.reach + 1  # the features look one frame back
        # The angle by which each bin's own frequency turns in one hop.
        angles = 2 * math.pi * (torch.arange(bins) * spec.hop % spec.n_fft) / spec.n_fft
        self.register_buffer("advance", torch.stack([angles.cos(), angles.sin()]), persistent=False)

    def forward(self, now: Spectrum, before: Spectrum, aim: Aim) -> tuple[Spectrum, Tensor]:
        """A better spectrum, and the log of a gain for it. `before` is the spectrum of the step before."""
        with torch.no_grad(), full_precision(now.real):
            magnitude = now.magnitude()
            features = self._features(now, magnitude, before, aim)
        patches = self.encoder(features)[-1]
        momentum, trust, *weights = self.decoder(patches)
        own, from_below, from_above = (Spectrum(*weights[first : first + 2]) for first in (0, 2, 4))

        refined = now.beyond(before, _MOMENTUM + momentum)
        refined = refined + now * own + now.shifted(bins=1) * from_below + now.shifted(bins=-1) * from_above
        shortfall = (aim.log_magnitude - magnitude.log()).clamp(-2, 2)
        return refined, trust * shortfall

    def _features(self, now: Spectrum, magnitude: Tensor, before: Spectrum, aim: Aim) -> list[Tensor]:
        """None depends on the absolute phase, which a mel does not tell, or on the absolute level."""
        phase = now.scaled(1 / magnitude)
        undone = phase.conjugate()
        over_time = (phase.shifted(frames=1) * Spectrum(*self.advance)) * undone
        over_one_bin = phase.shifted(bins=1) * undone
        over_two_bins = phase.shifted(bins=2) * undone
        last_move = (before * undone).scaled(2 / (magnitude + before.magnitude()))
        frame_level = aim.log_magnitude.exp().mean(-1, keepdim=True).log()
        return [
            (aim.log_magnitude - frame_level) / 2 + 0.5,
            (magnitude.log() - aim.log_magnitude).clamp(-4, 4),
            3 * aim.excess.clamp(-1, 1),
            last_move.real - 1,
            last_move.imaginary,
            *(part for step in (over_time, over_one_bin, over_two_bins) for part in (step.real, step.imaginary)),
        ]
