"""The frames of several pairs, side by side, to try settings on."""

import math

import numpy as np
from numpy.typing import NDArray

from vocoderlib.config.mel import MelSpec
from vocoderlib.mels.compression import in_nats, statistics_of
from vocoderlib.mels.filters import Floats, band_centres
from vocoderlib.mels.solver.likeness import unclamped
from vocoderlib.mels.solver.pairs import Pair
from vocoderlib.mels.spectrogram import Analyser, evenly_spaced

_FRAMES = 200
_FEWEST_VALUES = 6
MATCH = 0.003
"""The most by which a match differs, on average, as a share of the mel's deviation."""
_TRUSTED_SHARE = 0.7  # of the Nyquist frequency, above which resamplers differ


class Evidence:
    """`spec` has the right frames. With `peak`, each clip was scaled to that before its mel was computed."""

    def __init__(self, pairs: list[Pair], spec: MelSpec, peak: float | None = None) -> None:
        edge = math.ceil(spec.n_fft / spec.hop)
        self._gains = [peak / pair.peak if peak else 1.0 for pair in pairs]
        self.mels = [pair.mel[:, : spec.frame_count(round(pair.seconds * pair.sample_rate)) or 1] for pair in pairs]
        self._analysers, given, chosen = [], [], []
        for pair, mel in zip(pairs, self.mels, strict=True):
            # Without the last frames, which systems pad and blank in ways of their own.
            end = max(min(mel.shape[1], len(pair.audio) // spec.hop) - edge, 1)
            # With those where a floor or a ceiling would show.
            extremes = [np.argsort((sign * mel[:, :end]).min(0))[:8] for sign in (1, -1)]
            frames = np.unique(np.concatenate([np.arange(min(edge, end)), evenly_spaced(0, end, _FRAMES), *extremes]))
            self._analysers.append(Analyser(pair.audio, frames))
            given.append(mel[:, frames])
            chosen.append(frames)
        self.given: Floats = np.concatenate(given, 1).astype(np.float64)
        self.is_inner: NDArray[np.bool_] = np.concatenate(chosen) >= edge
        """The frames that no padding reaches."""
        self.pair_of: NDArray[np.int64] = np.repeat(np.arange(len(pairs)), [len(frames) for frames in chosen])
        self._spreads = np.array([max(float(mel.std()), 1e-9) for mel in self.mels])

        by_pair = [unclamped(part) for part in given]  # each clip may have a floor of its own
        self.is_unclamped: NDArray[np.bool_] = np.concatenate(by_pair, 1)
        self.is_seen: NDArray[np.bool_] = (self.is_unclamped & self.is_inner).sum(1) >= _FEWEST_VALUES
        """The bands that rise above their floor often enough for statistics of their own."""

        resampled = [
            min(pair.recorded_rate, pair.sample_rate) for pair in pairs if pair.recorded_rate != pair.sample_rate
        ]
        self.is_trusted: NDArray[np.bool_] = band_centres(spec) < _TRUSTED_SHARE * min(resampled, default=math.inf) / 2
        """The bands that do not depend on which resampler was used."""

    def energies(self, spec: MelSpec) -> Floats:
        parts = [analyser.energies(spec, gain) for analyser, gain in zip(self._analysers, self._gains, strict=True)]
        return np.concatenate(parts, 1)

    def peaks(self, spec: MelSpec) -> Floats:
        """The largest value of each mel, in nats."""
        return np.array([in_nats(mel.max(1, keepdims=True), spec, statistics_of(spec)).max() for mel in self.mels])

    def made(self, spec: MelSpec) -> Floats:
        each = zip(self._analysers, self._gains, self.peaks(spec), strict=True)
        return np.concatenate([analyser.mel(spec, gain, peak) for analyser, gain, peak in each], 1)

    def errors(self, spec: MelSpec) -> Floats:
        """For each pair, the mean difference as a share of its mel's deviation."""
        differences = np.abs(self.made(spec) - self.given)
        # Statistics by band would hide a resampler's difference in themselves.
        differences = differences[self.is_seen if isinstance(spec.mean, list) else self.is_trusted]
        sums = np.bincount(self.pair_of, differences.mean(0))
        return np.asarray(sums / np.bincount(self.pair_of) / self._spreads)

    def error_at_edges(self, spec: MelSpec) -> float:
        return float(np.abs(self.made(spec) - self.given)[self.is_trusted][:, ~self.is_inner].mean())

    def error(self, spec: MelSpec) -> float:
        return float(self.errors(spec).max())


def is_as_good(error: float, best: float) -> bool:
    """Within what rounding to float32 explains."""
    return error <= 1.1 * best + 1e-5
