"""Mels that an acoustic model predicted, which follow their audio only roughly: are they of the config's kind?"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from vocoderlib.audio.stream import Samples
from vocoderlib.config.conventions import CONVENTIONS
from vocoderlib.config.mel import MelSpec
from vocoderlib.mels.compression import in_nats, statistics_of
from vocoderlib.mels.filters import Floats
from vocoderlib.mels.named import NamedMel, usual_specs
from vocoderlib.mels.solver.evidence import Evidence
from vocoderlib.mels.solver.frames_and_filters import variants
from vocoderlib.mels.solver.naming import complexity
from vocoderlib.mels.solver.pairs import Pair
from vocoderlib.mels.solver.rounding import rounded
from vocoderlib.mels.solver.solve import solve
from vocoderlib.mels.spectrogram import Analyser, evenly_spaced

_FRAMES_A_CLIP = 48
_HEARD_DB = 100  # below the loudest band
_SILENT_DB = 80  # below the loudest frame
_FRAME_TOLERANCE = 3
_PAIRS_SOLVED = 3
_USUAL_PEAK = 0.95
# Errors are mean differences, as shares of the mels' deviation.
_SAME = 0.03
_FOLLOWS = 0.5
_CLEARLY_BETTER = 0.8
_OTHER_SCALING = 0.3  # an acoustic model's own bias and smoothing stay below this
_SHAPES: list[list[dict[str, Any]]] = [
    [{"fmax": fmax, "scale": scale} for fmax in (None, 7600, 8000, 11025, 12000, 16000) for scale in ("slaney", "htk")],
    [{"fmin": fmin} for fmin in (0, 20, 40, 55, 80, 95, 125)],
    [{"padding": padding} for padding in ("reflect", "centered")],
]
_PLAIN = {"mean": 0, "deviation": 1, "clip": None, "top_db": None}


@dataclass(frozen=True)
class OtherKind:
    found: NamedMel
    is_exact: bool


def difference(audio: Samples, mel: Samples, spec: MelSpec) -> float:
    """Between a mel and its audio's own, on some frames, as a share of that one's deviation."""
    frames = evenly_spaced(0, min(mel.shape[1], spec.frame_count(len(audio))), _FRAMES_A_CLIP)
    if not len(frames):
        return 0.0
    statistics = statistics_of(spec)
    own = in_nats(Analyser(audio, frames).mel(spec), spec, statistics)
    given = in_nats(mel[:, frames], spec, statistics)
    # No model predicts just how silent digital silence is.
    own, given = (values.clip(min=own.max() - _HEARD_DB / spec.decibels_per_nat) for values in (own, given))
    return float(np.abs(given - own).mean() / max(own.std(), 0.5))


def other_kind(pairs: list[Pair], spec: MelSpec) -> OtherKind | None:
    """The settings that these mels have, if they fit clearly better than `spec`. None too if nothing fits."""
    own = _Sample.of(pairs, spec)
    own_error = own.error(spec) if own else np.inf
    if own_error < _SAME:
        return None
    diagnosis = solve(pairs[:_PAIRS_SOLVED])
    if diagnosis.found:
        return OtherKind(diagnosis.found, is_exact=True)

    starts = [(_Sample.of(pairs, start), start) for start in dict.fromkeys(usual_specs([spec.sample_rate]))]
    guesses = [(sample, start) for sample, start in [(own, spec), *starts] if sample]
    if not guesses:
        return None
    error, best = _nearest(guesses)
    normalized = _Sample.of(pairs, spec, peak=_USUAL_PEAK)
    if normalized and normalized.error(spec) < min(0.6 * own_error, error, _FOLLOWS):
        return OtherKind(replace(_named(spec), peak=_USUAL_PEAK), is_exact=False)
    return OtherKind(_named(best), is_exact=False) if error < min(_CLEARLY_BETTER * own_error, _FOLLOWS) else None


class _Sample:
    """Frames of some pairs, without those of digital silence: no model predicts just how silent that is."""

    def __init__(self, pairs: list[Pair], spec: MelSpec, peak: float | None) -> None:
        self._evidence = evidence = Evidence(pairs, spec, peak)
        levels = evidence.energies(spec.plain().but(epsilon=0)).sum(0)
        self._has_sound = levels >= levels.max() * 10 ** (-_SILENT_DB / 20)
        self._is_trusted = evidence.is_trusted
        self.given = evidence.given[:, self._has_sound]

    @classmethod
    def of(cls, pairs: list[Pair], spec: MelSpec, peak: float | None = None) -> Self | None:
        """None unless most of the mels have the shape that this spec gives."""
        fitting = []
        for pair in pairs:
            frames = spec.frame_count(round(pair.seconds * spec.sample_rate))
            turned = pair.with_bands_first(spec.bands, square_is_transposed=False)
            if len(turned.mel) == spec.bands and abs(turned.mel.shape[1] - frames) <= _FRAME_TOLERANCE:
                fitting.append(turned.at(spec.sample_rate))
        return cls(fitting, spec, peak) if 2 * len(fitting) > len(pairs) else None

    def made(self, spec: MelSpec) -> Floats:
        return self._evidence.made(spec)[:, self._has_sound]

    def distance(self, one: Floats, other: Floats) -> float:
        return float(np.abs(one - other)[self._is_trusted].mean() / max(self.given[self._is_trusted].std(), 1e-9))

    def error(self, spec: MelSpec) -> float:
        return self.distance(self.made(spec), self.given)

    def shape_error(self, spec: MelSpec) -> float:
        """Blind to each band's mean and deviation."""
        made, given = (values - values.mean(1, keepdims=True) for values in (self.made(spec), self.given))
        norms = np.linalg.norm(made, axis=1) * np.linalg.norm(given, axis=1) + 1e-12
        return float(1 - ((made * given).sum(1) / norms)[self._is_trusted].mean())

    def with_statistics(self, spec: MelSpec, by_band: bool) -> MelSpec:
        """Those that give the audio's own mels the mean and the deviation of the given ones."""
        made, axis = self.made(spec), 1 if by_band else None
        deviation = made.std(axis).clip(1e-3) / self.given.std(axis).clip(1e-3)
        mean = made.mean(axis) - deviation * self.given.mean(axis)
        round_all = np.vectorize(rounded)
        return spec.but(mean=round_all(mean, 3).tolist(), deviation=round_all(deviation, 3).tolist())


def _nearest(guesses: list[tuple[_Sample, MelSpec]]) -> tuple[float, MelSpec]:
    """A known convention if one fits; else the usual ranges and logarithms; else statistics that are fitted."""
    sample, shape = min(guesses, key=lambda guess: guess[0].shape_error(guess[1]))
    shape = shape.but(**_PLAIN)
    for choices in _SHAPES * 2:
        other = min(variants(shape, choices), key=sample.shape_error)
        shape = other if sample.shape_error(other) < 0.97 * sample.shape_error(shape) else shape

    logs = [{"log": log, "area_normalized": area} for log in ("ln", "log10", "db", "log1p") for area in (True, False)]
    errors = [(on.error(spec), spec) for on, spec in guesses]
    errors += [(1.05 * sample.error(spec), spec) for spec in variants(shape, logs)]
    error, best = min(errors, key=lambda found: found[0])
    for by_band in (False, True):
        scaled = sample.with_statistics(shape, by_band)
        is_comparable = (best.sample_rate, best.hop, best.bands) == (shape.sample_rate, shape.hop, shape.bands)
        if is_comparable and sample.distance(sample.made(scaled), sample.made(best)) < _OTHER_SCALING:
            continue
        if (own := 1.15 * sample.error(scaled)) < error:
            error, best = own, scaled
    return error, best


def _named(spec: MelSpec) -> NamedMel:
    return min((NamedMel(name, spec) for name in CONVENTIONS), key=complexity)
