"""All of a mel's settings up to the filters' sums."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from vocoderlib.config.mel import MelSpec
from vocoderlib.mels.solver.geometry import Fitter, Geometry, power_of_two
from vocoderlib.mels.solver.guesses import MOST_FRAMES, guess_range
from vocoderlib.mels.solver.likeness import Likeness, unclamped
from vocoderlib.mels.solver.pairs import Pair
from vocoderlib.mels.solver.rounding import digits_of, roundings
from vocoderlib.mels.spectrogram import Analyser, evenly_spaced

# Errors are log10 of the share of the variance that is unexplained.
FOLLOWS = -0.25
NEARLY_EXACT = -3.5
_EXACT = -7.0
_COST_OF_A_DIGIT = 0.04
_FRAMES = 112
_FEWEST_FRAMES = 8
_SCALES = ("slaney", "htk")
_DEFAULT_RATES = (16000, 22050)  # torchaudio's and librosa's, which code that forgets to give its own gets


class Search:
    """For a pair whose mel is (bands, frames), from a guess at its timing."""

    def __init__(self, pair: Pair, timing: Geometry) -> None:
        self._pair = pair
        edge = math.ceil(timing.period / timing.hop)
        inside = int((len(pair.audio) - timing.centre) / timing.hop)
        mel = pair.mel[:, : min(inside, MOST_FRAMES) - 1]
        inner = np.arange(edge, mel.shape[1] - edge)
        if len(inner) > _FEWEST_FRAMES:
            usable = unclamped(mel)[:, inner].sum(0)
            inner = inner[usable >= usable.max() / 3]
        self._fitter = None
        if len(inner) > _FEWEST_FRAMES:
            self._likeness = Likeness(mel, inner[evenly_spaced(0, len(inner), _FRAMES)])
            if len(self._likeness.bands):
                self._fitter = Fitter(pair.audio, pair.sample_rate, len(mel), self._likeness)

    def error(self, shape: Geometry) -> float:
        return self._fitter.error(shape) if self._fitter else 0.0

    def fit(self, start: Geometry) -> tuple[float, Geometry]:
        """`start` needs only the timing. With a range too, it is an earlier fit to be finished."""
        if not self._fitter:
            return 0.0, start
        pair, frames, fitter = self._pair, self._likeness.frames, self._fitter

        def on_scales(shape: Geometry, rates: list[int | None]) -> list[Geometry]:
            scales = [replace(shape, scale=scale, filter_rate=rate) for rate in rates for scale in _SCALES]
            return [fitter.refined(guess_range(pair, frames, other), 3) for other in scales]

        def with_best_emphasis(shape: Geometry) -> Geometry:
            other = fitter.refined(replace(shape, preemphasis=0 if shape.preemphasis else 0.95), 6)
            return min(shape, other, key=lambda one: fitter.error(one) + 0.05 * bool(one.preemphasis))

        def with_best_size(shape: Geometry, scans: bool) -> Geometry:
            sized = fitter.refined(fitter.with_best_size(shape, scans), 8)
            return min(shape, sized, key=fitter.error) if shape.n_fft else sized

        def with_best_scale(shape: Geometry) -> Geometry:
            if fitter.error_of_worst_bands(shape) < NEARLY_EXACT:
                return shape
            rates = [rate for rate in _DEFAULT_RATES if rate != pair.sample_rate]
            others = sorted(on_scales(replace(shape, n_fft=None), [None, *rates]), key=fitter.error)[:2]
            sized = [with_best_size(fitter.refined(other, 8), scans=False) for other in others]
            return min(shape, *sized, key=fitter.error)

        # The likeliest come first, since most mels are exact after a step or two.
        steps: list[Callable[[Geometry], Geometry]] = [
            partial(with_best_size, scans=False),
            with_best_emphasis,
            partial(with_best_size, scans=True),
            with_best_scale,
            with_best_emphasis,
            partial(with_best_size, scans=True),
        ]
        shape = fitter.refined(start if start.fmax else min(on_scales(start, [None]), key=fitter.error), 8)
        errors = [fitter.error(shape)]
        for step in steps:
            shape = step(shape)
            errors.append(fitter.error(shape))
            has_settled = len(errors) > 4 and errors[-4] - errors[-1] < 0.05
            is_exact = errors[-1] < _EXACT and fitter.error_of_worst_bands(shape) < NEARLY_EXACT
            if is_exact or errors[-1] > FOLLOWS or has_settled:
                break
        return errors[-1], shape

    def settings(self, shape: Geometry) -> MelSpec | None:
        """The whole and round numbers that fit best. None if no mel can have this geometry."""
        if not self._fitter:
            return None
        likeness, analyser = self._likeness, Analyser(self._pair.audio, self._likeness.frames)
        try:
            spec = _nearest_spec(shape, self._pair)
        except ValueError:
            return None

        @cache
        def cost(candidate: MelSpec) -> float:
            return likeness.error(analyser.energies(candidate)) + _COST_OF_A_DIGIT * _digits(candidate)

        def descended(spec: MelSpec, shape: Geometry, finish: Callable[[MelSpec], MelSpec]) -> MelSpec:
            for _ in range(2):
                for choices in _choices(shape, spec):
                    spec = min(variants(spec, choices), key=lambda candidate: cost(finish(candidate)))
                if cost(finish(spec)) < _EXACT - 1:
                    break
            return finish(spec)

        found = [descended(spec, shape, MelSpec.with_exact_bins)]
        if spec.n_fft % 2:  # torchaudio's filters then take each bin for a higher one
            stretch = spec.n_fft / (spec.n_fft - 1)
            stretched = replace(shape, fmin=shape.fmin * stretch, fmax=shape.fmax * stretch)
            found.append(descended(_nearest_spec(stretched, self._pair), stretched, lambda candidate: candidate))
        return min(found, key=cost)


def variants(spec: MelSpec, choices: list[dict[str, Any]]) -> list[MelSpec]:
    """The spec itself, and with each of these changes that is possible."""
    found = [spec]
    for changes in choices:
        with suppress(ValueError):
            found.append(spec.but(**changes))
    return found


def _nearest_spec(shape: Geometry, pair: Pair) -> MelSpec:
    hop, size = round(shape.hop), shape.size
    centres = {"centered": 0, "reflect": hop / 2, "none": size / 2}
    nyquist = (shape.filter_rate or pair.sample_rate) / 2
    fields: dict[str, Any] = {
        "padding": min(centres, key=lambda name: abs(centres[name] - shape.centre)),
        "spectrum": "power" if shape.exponent > 1.5 else "magnitude",
        "scale": shape.scale,
    }
    return MelSpec(
        sample_rate=pair.sample_rate, preemphasis=shape.preemphasis, n_fft=size, hop=hop,
        window_length=min(max(round(shape.period), hop), size), bands=len(pair.mel), fmin=shape.fmin,
        fmax=min(shape.fmax, nyquist), filter_rate=shape.filter_rate, **fields,
    )  # fmt: skip


def _choices(shape: Geometry, spec: MelSpec) -> Iterator[list[dict[str, Any]]]:
    """One group after another of the settings that are chosen together."""

    def whole_numbers(value: float) -> list[int]:
        near = [round(value) + step for step in (0, 1, -1)]
        others = [int(other) for other in (*roundings(value), power_of_two(0.98 * value))]
        return list(dict.fromkeys([*near, *(other for other in others if abs(other - value) < 0.02 * value)]))

    yield [{"preemphasis": value} for value in roundings(shape.preemphasis)[:5]]
    yield [{"fmin": value} for value in roundings(shape.fmin)]
    yield [{"fmax": value or None} for value in roundings(shape.fmax)]
    windows = [
        {"window_length": length, "window": window}
        for length in whole_numbers(shape.period)
        for window in ("periodic", "symmetric")
    ]
    yield windows + [
        window | {"n_fft": window["window_length"]} for window in windows if spec.n_fft < 1.02 * shape.period
    ]
    yield [{"n_fft": size} for size in (*whole_numbers(spec.n_fft), spec.n_fft // 2)]


def _digits(spec: MelSpec) -> int:
    """How much it takes to write these settings down."""
    numbers = [spec.n_fft, spec.fmin, spec.preemphasis]
    if spec.window_samples not in (spec.n_fft, 4 * spec.hop):
        numbers.append(spec.window_samples)
    if spec.top_frequency != spec.design_rate / 2:
        numbers.append(spec.top_frequency)
    return sum(digits_of(number) for number in numbers if number) + (spec.window == "symmetric")
