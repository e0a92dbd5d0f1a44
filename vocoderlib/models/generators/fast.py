"""The `fast` generator: a source and a filter, steered by a small ConvNeXt.

It learns quickly because little is left to learn. The mel's pseudo-inverse is a first guess at the spectrum, combs
of harmonics are a first guess at the pitch, and the phase comes from a pulse train at that pitch, mixed with noise.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vocoderlib.config.generators.base import register_generator
from vocoderlib.config.generators.fast import FastSettings
from vocoderlib.config.mel import MelSpec
from vocoderlib.data.batch import Batch
from vocoderlib.mels.filters import band_centres
from vocoderlib.models.generator import Generator, Output, StreamState
from vocoderlib.models.layers import ConvNeXt, same_conv
from vocoderlib.models.ops.pitch import CANDIDATES, LOWEST_HZ, PitchCombs
from vocoderlib.models.ops.products import Linear, linear
from vocoderlib.models.ops.spectral import MelSpectrogram, Stft, full_precision

_NOISE_FRAMES = 128
_CONTROLS = 5


class Plan(NamedTuple):
    """(batch, frames, bins), but for the levels and the pitch."""

    log_levels: Tensor
    pitch_logits: Tensor
    hertz: Tensor
    log_magnitude: Tensor
    gain: Tensor
    pulse_share: Tensor
    phase_shift: Tensor


def _even_noise(stft: Stft) -> Tensor:
    """The spectra of a loop of noise that is equally strong in every bin of every frame, so that it adds no flutter."""
    hop, loop = stft.hop, torch.randn(1, _NOISE_FRAMES * stft.hop)
    for _ in range(30):
        spectra = stft(loop.repeat(1, 3))
        loop = stft.inverse(spectra.sgn().real, spectra.sgn().imag)[:, _NOISE_FRAMES * hop : 2 * _NOISE_FRAMES * hop]
        loop = loop / loop.std()
    return torch.stack([spectra.real, spectra.imag])[:, 0, _NOISE_FRAMES : 2 * _NOISE_FRAMES].clone()


def _bin_hertz(spec: MelSpec) -> Tensor:
    return torch.arange(spec.n_fft // 2 + 1) * spec.sample_rate / spec.n_fft


def _interpolation(old: Tensor, new: Tensor) -> Tensor:
    """(new, old): the weights that take values at some frequencies to others."""
    columns = [np.interp(new.numpy(), old.numpy(), unit) for unit in np.eye(len(old))]
    return torch.from_numpy(np.stack(columns, 1)).float()


@register_generator(FastSettings)
class Fast(Generator):
    is_replayable = True
    is_local = True
    hertz: Tensor
    filters: Tensor
    areas: Tensor
    spread: Tensor
    covered_spread: Tensor
    inverse: Tensor
    noise: Tensor

    def __init__(self, mel: MelSpec, channels: int, layers: int, post_filter: bool) -> None:
        super().__init__()
        self.mel = MelSpectrogram(mel)
        self.post_filter = post_filter
        filters = self.mel.emphasised_filters()
        hertz = _bin_hertz(mel)
        areas = filters.sum(0).clamp(min=1e-9)
        # `spread` turns a value for each band into one for each bin. Bins that no band covers follow the nearest band.
        spread = filters / filters.amax(0).clamp(min=1e-9)
        uncovered = filters.sum(1) == 0
        is_below = hertz <= mel.fmin * mel.sample_rate / mel.design_rate
        spread[:, 0] += uncovered & is_below
        spread[:, -1] += uncovered & ~is_below
        self.register_buffer("filters", filters, persistent=False)
        self.register_buffer("hertz", hertz, persistent=False)
        self.register_buffer("areas", areas, persistent=False)
        self.register_buffer("spread", (spread / spread.sum(1, keepdim=True)).T, persistent=False)
        self.register_buffer("covered_spread", self.spread * ~uncovered, persistent=False)
        self.register_buffer("inverse", torch.linalg.pinv(filters / areas, rtol=1e-3), persistent=False)
        self.register_buffer("noise", _even_noise(self.mel.stft))
        self.combs = PitchCombs(hertz)
        self.backbone = ConvNeXt(mel.bands, channels, 3 * channels, layers)
        self.pitch_smoother = same_conv(CANDIDATES, CANDIDATES, 5, groups=CANDIDATES)
        self.sizes = [CANDIDATES, 1, len(filters), _CONTROLS * mel.bands]
        self.head = Linear(channels, sum(self.sizes))
        for parameter in (*self.head.parameters(), *self.pitch_smoother.parameters()):
            nn.init.zeros_(parameter)

    def _levels(self, mel: Tensor) -> Tensor:
        """Each band's mean magnitude, (batch, frames, bands), whatever the kind of mel."""
        return self._as_magnitude(self.mel.expand(mel.float()).mT / self.areas, 1e-4)

    def _wanted_levels(self, mel: Tensor) -> Tensor:
        """Those that the audio should have."""
        return self._levels(mel)

    def _as_magnitude(self, summed: Tensor, least: float) -> Tensor:
        return summed.clamp(min=least**2).sqrt() if self.mel.spec.spectrum == "power" else summed.clamp(min=least)

    def _as_summed(self, magnitude: Tensor) -> Tensor:
        return magnitude.square() if self.mel.spec.spectrum == "power" else magnitude

    def mel_features(self, mel: Tensor) -> Tensor:
        return self._backbone_input(self._wanted_levels(mel).log())

    def _backbone_input(self, log_levels: Tensor) -> Tensor:
        return log_levels.mT / 2 + 1

    def _excess(self, magnitude: Tensor, log_levels: Tensor) -> Tensor:
        """For each bin, the log of the factor by which the bands around it are stronger than the mel's."""
        levels = self._as_magnitude(linear(self._as_summed(magnitude), self.filters.T) / self.areas, 1e-9)
        return linear((levels.log() - log_levels) * (self.areas > 1e-9), self.covered_spread.T)

    def _plan(self, mel: Tensor) -> Plan:
        levels = self._wanted_levels(mel)
        log_levels = levels.log()
        outputs = self.head(self.backbone(self._backbone_input(log_levels))).float()
        with full_precision(mel):
            logits, tuning, detail, controls = outputs.split(self.sizes, -1)
            depth, sharpness, voicing, phase_shift, gain = (
                linear(control, self.spread.T) for control in controls.chunk(_CONTROLS, -1)
            )

            # Two first guesses at the spectrum: the bands interpolated, and the filters' pseudo-inverse.
            smooth = log_levels @ self.spread
            sharp = torch.maximum(self._as_magnitude(self._as_summed(levels) @ self.inverse, 1e-9), 0.1 * smooth.exp())
            ripple = sharp.log() - smooth

            # The pitch: combs of harmonics, corrected by the network.
            salience = 10 * self.combs.salience(sharp)
            logits = logits + salience + 3 * self.pitch_smoother((salience + self.combs.match(ripple)).mT).mT
            octaves = self.combs.peak(logits) + 0.01 * tuning.clamp(-10, 10)
            hertz = LOWEST_HZ * (math.log(2) * octaves).exp()

            # The spectrum: the envelope, the ripple, harmonics at that pitch, and the network's own detail.
            guess = smooth + ripple * (0.7 + sharpness)
            guess = guess + depth * (2 * math.pi * self.hertz / hertz).cos()
            guess = (guess + detail).clamp(-20, 10)

            # Correct each band's level back to the mel's.
            log_magnitude = guess - self._excess(guess.exp(), log_levels)

            pulse_share = (2 + 3 * voicing + 2 * depth.detach() - self.hertz / 2000).sigmoid()
        return Plan(log_levels, logits, hertz, log_magnitude, 0.3 * gain, pulse_share, phase_shift)

    def _pulses(self, hertz: Tensor, anchor: tuple[int, Tensor] | None) -> tuple[Tensor, Tensor]:
        """Equal harmonics up to near the Nyquist frequency, in closed form; and the cycles done at each frame."""
        spec = self.mel.spec
        steps = F.interpolate(hertz.detach().mT, scale_factor=spec.hop, mode="linear")[:, 0] / spec.sample_rate
        if spec.extra_frames:
            steps = steps[:, spec.hop // 2 : spec.hop // 2 - spec.hop]
        cycles = steps.double().cumsum(-1)
        if anchor:
            cycles = cycles + (anchor[1] - cycles[:, anchor[0] * spec.hop])[:, None]
        half_angle = math.pi * (cycles - cycles.round()).float().abs().clamp(min=1e-6)
        harmonics = 0.45 / steps
        whole = harmonics.floor()
        # The top harmonic fades in, or a rounding of the pitch could switch it on with a click.
        top = 2 * (harmonics - whole) * ((2 * whole + 2) * half_angle).cos()
        pulses = ((2 * whole + 1) * half_angle).sin() / half_angle.sin() - 1 + top
        return pulses * (2 * harmonics).rsqrt(), cycles[:, :: spec.hop]

    def _render(
        self, plan: Plan, first_frame: Tensor | int, anchor: tuple[int, Tensor] | None
    ) -> tuple[Tensor, Tensor]:
        """`anchor` is a frame, and the cycles that the pulse train must have done there."""
        stft = self.mel.stft
        frames = torch.arange(plan.hertz.shape[1], device=plan.hertz.device)
        pulses, cycles = self._pulses(plan.hertz, anchor)
        real, imaginary = stft.parts(pulses)
        noise = self.noise[:, (first_frame + frames) % _NOISE_FRAMES]
        cosine, sine = plan.phase_shift.cos(), plan.phase_shift.sin()
        source = (
            torch.lerp(noise[0], real * cosine - imaginary * sine, plan.pulse_share),
            torch.lerp(noise[1], real * sine + imaginary * cosine, plan.pulse_share),
        )
        magnitude = (plan.log_magnitude + plan.gain).clamp(max=10).exp()
        audio = self._filtered(*source, magnitude, 1e-3)
        if self.post_filter:  # overlapping frames disagree, so the first filter falls short of its aim
            audio = self._filtered(*stft.parts(audio), magnitude, 1e-3 * magnitude.square())
        return audio, cycles

    def _filtered(self, real: Tensor, imaginary: Tensor, magnitude: Tensor, floor: Tensor | float) -> Tensor:
        """The zero-phase filter that gives this spectrum that magnitude."""
        gain = magnitude * (real.square() + imaginary.square() + floor).rsqrt()
        return self.mel.stft.inverse(real * gain, imaginary * gain)

    def forward(self, mel: Tensor) -> Tensor:
        audio, _ = self._render(self._plan(mel), 0, None)
        return audio

    def synthesize(self, mel: Tensor, signals: Mapping[str, Tensor], state: StreamState) -> Tensor:
        """The pulse train takes up the phase that the window before had at the first frame that is kept."""
        anchor = None
        if state.carried:
            earlier_start, earlier_cycles = state.carried
            kept = state.first_kept_frame
            anchor = (kept - state.first_frame, earlier_cycles[:, kept - earlier_start])
        audio, cycles = self._render(self._plan(mel), state.first_frame, anchor)
        state.carried = (state.first_frame, cycles)
        return audio

    def carried_over(self, state: dict[str, Tensor], old: MelSpec) -> dict[str, Tensor]:
        """The head has an output for each bin, and several for each band. Each follows its frequency."""
        new, carried = self.mel.spec, dict(state)
        if any(old.resolved()[name] != new.resolved()[name] for name in ("n_fft", "hop", "window_length")):
            del carried["noise"]
        by_bin = _interpolation(_bin_hertz(old), _bin_hertz(new))
        by_band = _interpolation(torch.from_numpy(band_centres(old)), torch.from_numpy(band_centres(new)))
        mapping = torch.block_diag(torch.eye(CANDIDATES + 1), by_bin, *[by_band] * _CONTROLS)
        if not torch.equal(mapping, torch.eye(len(mapping))):
            carried |= {name: mapping @ state[name] for name in ("head.weight", "head.bias")}
        return carried

    def training_pass(self, batch: Batch) -> Output:
        if not self.training:
            return super().training_pass(batch)
        assert batch.mel is not None
        plan = self._plan(batch.mel)
        noise_start = torch.randint(_NOISE_FRAMES, (1,), device=batch.mel.device)
        audio, _ = self._render(plan, noise_start, None)
        with full_precision(batch.mel):
            wanted = self.mel.stft.magnitude(batch.audio, 1e-9)
            # This term weighs the strong bins, which are the ones heard.
            strong = ((plan.log_magnitude / 2).exp() - wanted.sqrt()).square().mean() / (wanted.mean() + 1e-3)
            magnitude = F.l1_loss(plan.log_magnitude, wanted.log()) + 10 * strong
            return Output(audio, {"magnitude": magnitude, "pitch": self.combs.loss(plan.pitch_logits, wanted)})
