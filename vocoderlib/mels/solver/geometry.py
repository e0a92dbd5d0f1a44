"""A mel's frames and filters as real numbers, and their fitting by least squares."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.fft import rfft

from vocoderlib.audio.stream import Samples
from vocoderlib.config.mel import MelSpec
from vocoderlib.mels.filters import Floats, band_edges, triangles
from vocoderlib.mels.solver.likeness import Likeness, error_of, unexplained
from vocoderlib.mels.spectrogram import Frames, left_padding

LONGEST_WINDOW = 2**14
_OVERSAMPLING = 16
_SIZE_STEP = 1.0025
_BINS_TO_SCAN = 80  # further up, a step moves a bin by over a fifth of the space between two


@dataclass(frozen=True)
class Geometry:
    hop: float
    centre: float
    """Of the first frame's window, in samples."""
    period: float
    """Of the Hann window: its length, or one less if it is symmetric."""
    fmin: float = 0.0
    fmax: float = 0.0
    scale: str = "slaney"
    filter_rate: int | None = None
    exponent: float = 1.0
    preemphasis: float = 0.0
    n_fft: int | None = None
    """Until it is known, the spectrum is sampled finely."""

    @classmethod
    def of(cls, spec: MelSpec) -> Self:
        centre = spec.n_fft / 2 - left_padding(spec)
        return cls(
            spec.hop, centre, spec.window_samples, spec.fmin, spec.top_frequency, spec.scale, spec.filter_rate,
            spec.exponent, spec.preemphasis, spec.n_fft,
        )  # fmt: skip

    def resampled(self, ratio: float) -> Self:
        size = self.n_fft and round(self.n_fft * ratio)
        return replace(self, hop=self.hop * ratio, centre=self.centre * ratio, period=self.period * ratio, n_fft=size)

    @property
    def size(self) -> int:
        return self.n_fft or power_of_two(1.5 * self.period)


def power_of_two(at_least: float) -> int:
    return int(2 ** math.ceil(math.log2(at_least)))


class Spectra:
    """Power spectra, (frames, bins), for windows that need not start on a sample."""

    def __init__(self, audio: Samples, frames: Frames) -> None:
        self._audio, self._frames = np.pad(audio, LONGEST_WINDOW + 2), frames
        self._cached = lru_cache(4)(self._power)

    def power(self, shape: Geometry, size: int | None = None) -> NDArray[np.float32]:
        return self._cached(shape.hop, shape.centre, shape.period, shape.preemphasis, size or shape.size)

    def _power(self, hop: float, centre: float, period: float, preemphasis: float, size: int) -> NDArray[np.float32]:
        length = min(math.ceil(period), size)
        starts = LONGEST_WINDOW + 2 + centre + self._frames * hop - period / 2
        firsts = np.ceil(starts).astype(np.int64).clip(1, len(self._audio) - length)
        phases = np.arange(length, dtype=np.float32) + (firsts - starts).astype(np.float32)[:, None]
        windows = np.square(np.sin(phases.clip(0, period) * np.float32(np.pi / period)))
        stretches = sliding_window_view(self._audio, length + 1)[firsts - 1]
        frames = stretches[:, 1:] - np.float32(preemphasis) * stretches[:, :-1]
        spectrum = rfft(frames * windows, size)
        return np.asarray(np.square(spectrum.real) + np.square(spectrum.imag))


class Fitter:
    def __init__(self, audio: Samples, sample_rate: int, bands: int, likeness: Likeness) -> None:
        self._rate, self._bands, self._likeness = sample_rate, bands, likeness
        self._spectra = Spectra(audio, likeness.frames)

    def _edges(self, shape: Geometry) -> Floats:
        """In cycles a sample."""
        return band_edges(shape.fmin, shape.fmax, self._bands, shape.scale) / (shape.filter_rate or self._rate)

    def _residuals(self, shape: Geometry) -> Floats:
        edges = self._edges(shape)
        power = self._spectra.power(shape)[:, : int(edges[-1] * shape.size) + 1]
        filters = triangles(np.arange(power.shape[1]) / shape.size, edges)
        return self._likeness.residuals(filters @ _raised(power, shape.exponent).T)

    def error(self, shape: Geometry) -> float:
        return error_of(self._residuals(shape))

    def error_of_worst_bands(self, shape: Geometry) -> float:
        """A wrong scale can fit most bands exactly."""
        return float(np.log10(np.quantile(unexplained(self._residuals(shape)), 0.9)))

    def refined(self, shape: Geometry, iterations: int) -> Geometry:
        """By Gauss and Newton's method, in which the bands that fit best weigh most."""
        residuals = self._residuals(shape)
        for _ in range(iterations):
            steps = self._steps(shape)
            weights = (unexplained(residuals) + np.quantile(unexplained(residuals), 0.2))[:, None] ** -0.5
            slopes = [self._residuals(_moved(shape, {name: step})) - residuals for name, step in steps.items()]
            jacobian = np.stack([(slope * weights).ravel() for slope in slopes], 1)
            counts = np.linalg.lstsq(jacobian.T @ jacobian, -jacobian.T @ (residuals * weights).ravel())[0]
            before = error_of(residuals)
            for share in (1, 0.4, 0.1):
                moves = {name: share * count * step for (name, step), count in zip(steps.items(), counts, strict=True)}
                candidate = _bounded(_moved(shape, moves), shape)
                if error_of(left := self._residuals(candidate)) < before:
                    shape, residuals = candidate, left
                    break
            if before - error_of(residuals) < 0.01:
                break
        return shape

    def _steps(self, shape: Geometry) -> dict[str, float]:
        """Those by which slopes are measured. The first three leave the spectra as they are."""
        small = shape.period / 4000
        steps = {"fmin": 0.05, "fmax": -1e-5 * shape.fmax, "exponent": 1e-3, "centre": small, "period": -small}
        steps["hop"] = small / self._likeness.frames[-1]
        return steps | ({"preemphasis": -1e-3} if shape.preemphasis else {})

    def with_best_size(self, shape: Geometry, scans: bool) -> Geometry:
        """The transform's size shows in where the bins fall within the narrowest filters."""
        length = round(shape.period)
        smallest = power_of_two(0.98 * length)
        sizes = [smallest, 2 * smallest, 4 * smallest, length, length + 1, length - 1]
        if scans:
            scanned = self._scanned_size(shape)
            sizes += [scanned, scanned - 1, scanned + 1]
        shapes = [replace(shape, n_fft=size, period=min(shape.period, size)) for size in dict.fromkeys(sizes)]
        return min(shapes, key=self.error)

    def _scanned_size(self, shape: Geometry) -> int:
        """From the lowest bands alone, whose bins are read off one finely sampled spectrum."""
        fine_size = _OVERSAMPLING * power_of_two(shape.period)
        edges = self._edges(shape)
        bands = max(int(np.searchsorted(edges, _BINS_TO_SCAN / 2 / shape.period)), self._bands // 8, 4)
        edges = edges[: bands + 2]
        top = min(edges[-1], 0.499)
        fine = self._spectra.power(shape, fine_size)[:, : int(top * fine_size) + 2].T.copy()

        def error(size: int) -> float:
            frequencies = np.arange(int(top * size) + 1) / size
            share, below = np.modf(frequencies * fine_size)
            lower, upper = fine[below.astype(np.int64)], fine[below.astype(np.int64) + 1]
            power = lower + share.astype(np.float32)[:, None] * (upper - lower)
            return self._likeness.error(triangles(frequencies, edges) @ _raised(power, shape.exponent))

        count = math.log(4.2) / math.log(_SIZE_STEP)
        sizes = np.unique((0.98 * shape.period * _SIZE_STEP ** np.arange(count)).astype(np.int64)).tolist()
        near = min(sizes, key=error)
        return min(range(int(near / _SIZE_STEP), int(near * _SIZE_STEP) + 2), key=error)


def _raised(power: NDArray[np.float32], exponent: float) -> NDArray[np.float32]:
    """Magnitudes to this power. NumPy has no vector code for `**`."""
    return np.asarray(np.exp(np.log(power + np.float32(1e-30)) * np.float32(exponent / 2)))


def _moved(shape: Geometry, moves: Mapping[str, float]) -> Geometry:
    return Geometry(**vars(shape) | {name: getattr(shape, name) + float(move) for name, move in moves.items()})


def _bounded(shape: Geometry, before: Geometry) -> Geometry:
    """One step stays near where it began, and within what a mel can be."""

    def within(value: float, low: float, high: float) -> float:
        return min(max(value, low), high)

    fmax = within(shape.fmax, 0.8 * before.fmax, 1.2 * before.fmax)
    return replace(
        shape,
        hop=within(shape.hop, 0.95 * before.hop, 1.05 * before.hop),
        period=within(shape.period, max(before.period / 1.5, 16), min(1.5 * before.period, LONGEST_WINDOW)),
        fmin=within(shape.fmin, 0, fmax / 2),
        fmax=fmax,
        exponent=within(shape.exponent, 0.8, 2.2),
        preemphasis=within(shape.preemphasis, 0, 1),
    )
