"""The rest of a mel whose frames and filters are known, where a loader may also have changed each clip's level."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from vocoderlib.config.conventions import CONVENTIONS
from vocoderlib.config.mel import MelSpec
from vocoderlib.mels.named import NamedMel, named_spec
from vocoderlib.mels.solver.diagnosis import Diagnosis, caveats, scaled_by_own_clip
from vocoderlib.mels.solver.evidence import MATCH, Evidence, is_as_good
from vocoderlib.mels.solver.naming import complexity, nearest_name
from vocoderlib.mels.solver.pairs import Pair
from vocoderlib.mels.solver.scaling import fit_scaling

_CLOSE = 5e-4  # about what saving a mel as float16 does
_PEAKS = (0.95, 1.0)  # to which loaders scale each clip


def would_be_usual(found: NamedMel, pair: Pair, factor: float) -> bool:
    """Whether the mel would have a usual level, were its audio louder by `factor`, and perhaps scaled to a peak."""
    spec = found.spec
    named = [named_spec(name, 48000) for name in CONVENTIONS]
    usual = [0, *(other.mean / other.units_per_nat for other in named if isinstance(other.mean, float))]
    gains = np.array([1, *(peak / pair.peak for peak in _PEAKS)]) * factor
    means = np.median(spec.mean) / spec.units_per_nat + spec.exponent * np.log(gains)
    return bool(np.abs(np.subtract.outer(means, usual)).min() < 0.01)


def with_scaling(pairs: list[Pair], spec: MelSpec) -> Diagnosis:
    matches: list[tuple[float, Diagnosis]] = []
    least_error = math.inf
    for peak in (None, *_PEAKS):
        evidence = Evidence(pairs, spec, peak)
        if not (fitted := _fitted(evidence, spec)):
            continue
        least_error = min(least_error, error := evidence.error(fitted))
        if error > MATCH:
            continue
        # So far below its offset, a logarithm is a straight line.
        if fitted.log_offset != 1 and fitted.log_offset > evidence.energies(fitted).max():
            if peak:
                continue
            return Diagnosis(notes=["Its values are linear, and a vocoder needs their logarithm. Take that first."])
        named = replace(nearest_name(evidence, fitted), peak=peak)
        diagnosis = Diagnosis(named, evidence.error(named.spec), caveats(pairs, evidence, named))
        matches.append((complexity(named) + 4 * math.log10(error + _CLOSE) + 2 * bool(peak), diagnosis))
        may_be_level = named.has_fitted_mean and (peak or would_be_usual(named, pairs[0], 1))
        if error < _CLOSE and not may_be_level:
            break
    best = Diagnosis(error=least_error if least_error < math.inf else None)
    if matches:
        best = min(matches, key=lambda match: match[0])[1]
    if best.found and len(pairs) > 1:
        return best
    if reason := scaled_by_own_clip(pairs, best.found.spec if best.found else None):
        return Diagnosis(None, best.error, [reason])
    if not best.found and len(pairs) > 1:
        return replace(best, notes=[_disagreement(pairs, spec)])
    return best


def _disagreement(pairs: list[Pair], spec: MelSpec) -> str:
    longest = max(range(len(pairs)), key=lambda number: pairs[number].seconds)
    alone = with_scaling([pairs[longest]], spec)
    if not alone.found:
        return "No one scaling fits the pairs. Check each by itself."
    errors = Evidence(pairs, alone.found.spec, alone.found.peak).errors(alone.found.spec)
    others = ", ".join(str(number + 1) for number in np.flatnonzero(errors > MATCH))
    return (
        f"The settings that fit pair {longest + 1} do not fit pair {others}. That mel may be another file's, or of "
        "another system; or each clip may be scaled to a level of its own."
    )


def _fitted(evidence: Evidence, spec: MelSpec) -> MelSpec | None:
    """With filters of equal area or of equal height. Statistics by band fit both, unless a floor tells them apart."""
    fits = []
    for is_normalized in (spec.scale == "slaney", spec.scale != "slaney"):
        with suppress(ValueError):  # its values fall where the audio rises, or no band rises at all
            fits.append(fit_scaling(evidence, spec.but(area_normalized=is_normalized)))
            if not isinstance(fits[-1].mean, list) and evidence.error(fits[-1]) < MATCH:
                break
    errors = [evidence.error(fit) for fit in fits]
    good = [fit for fit, error in zip(fits, errors, strict=True) if is_as_good(error, 1.5 * min(errors) + 2e-5)]
    return min(good, key=lambda fit: isinstance(fit.mean, list), default=None)
