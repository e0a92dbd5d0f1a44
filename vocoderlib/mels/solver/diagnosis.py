"""What `mel-check` found, and what it could not be sure of."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vocoderlib.config.mel import MelSpec
from vocoderlib.mels.compression import in_nats, statistics_of
from vocoderlib.mels.named import NamedMel
from vocoderlib.mels.solver.evidence import Evidence
from vocoderlib.mels.solver.pairs import Pair

_EXACT = 1e-3


@dataclass(frozen=True)
class Diagnosis:
    found: NamedMel | None = None
    """None unless it matches."""
    error: float | None = None
    """Of the nearest settings, as a share of the mel's deviation. None if none came near."""
    notes: list[str] = field(default_factory=list)

    @property
    def matches(self) -> bool:
        return self.found is not None

    def to_json(self) -> dict[str, Any]:
        config = self.found.config() if self.found else None
        return {"matches": self.matches, "error": self.error, "config": config, "notes": self.notes}

    def __str__(self) -> str:
        if not self.found:
            return "\n".join(["No settings give this mel.", *self.notes])
        verdict = [f"This is {self.found.description()}.", f"The mean difference is {self.error:.3%} of its deviation."]
        return "\n".join([*(f"# {line}" for line in [*verdict, *self.notes]), self.found.yaml()])


def scaled_by_own_clip(pairs: list[Pair], spec: MelSpec | None) -> str | None:
    """One pair fits such a mel perfectly, with statistics that hold for no other clip."""
    lost = "That loses the level, which no vocoder can restore. Scale all clips alike"
    if all(abs(pair.mel.mean()) < 2e-5 * pair.mel.std() for pair in pairs):
        doubt = "; if they are, add a second pair" if len(pairs) == 1 else ""
        return f"Its mean is 0, so each clip seems to be scaled by its own statistics. {lost}{doubt}."
    peaks = [float(pair.mel.max()) for pair in pairs]
    is_bounded = spec is not None and (not spec.is_scaled or spec.bounds[1] <= min(peaks) + 1e-4)
    if not is_bounded and all(abs(peak - round(peak)) < 1e-5 for peak in peaks):
        return f"Its largest value is {round(peaks[0])}, as with librosa's `ref=np.max`. {lost}, as `ref=1.0` does."
    return None


def caveats(pairs: list[Pair], evidence: Evidence, found: NamedMel) -> list[str]:
    spec, notes = found.spec, []
    if spec.log == "db" and spec.spectrum == "power" and not spec.is_scaled:
        notes.append("Its values are decibels of power, as librosa's `power_to_db` gives.")
    if found.peak:
        level = "one peak" if found.has_fitted_mean else f"a peak of {found.peak:g}"
        notes.append(f"Each clip was first scaled to {level}, as `model.normalize: peak` does in training.")
    elif len(pairs) == 1 and found.has_fitted_mean:
        notes.append("The statistics come from one pair. If your system changes each clip's level, add a second.")
    if isinstance(spec.mean, list) and (unseen := int((~evidence.is_seen).sum())):
        notes.append(
            f"{unseen} bands stay at their floor, so their deviation is a guess. Add a pair with sound in them."
        )
    if other_rates := {pair.recorded_rate for pair in pairs} - {spec.sample_rate}:
        notes.append(f"The audio was resampled from {min(other_rates)} Hz.")
    elif evidence.error(spec) > _EXACT:
        notes.append("That is close, but more than rounding explains. Check these settings against your system's.")
    if spec.clip and spec.clip[1] is None:
        notes.append("No value reaches a ceiling, so none is set. If your system has one, add it to `clip`.")
    lowest = min(in_nats(pair.mel.min(1, keepdims=True), spec, statistics_of(spec)).min() for pair in pairs)
    has_floor = spec.offset or spec.bounds[0] >= min(pair.mel.min() for pair in pairs) - 1e-4
    if spec.top_db and (evidence.peaks(spec).max() - lowest) * spec.decibels_per_nat < spec.top_db - 0.01:
        notes.append(f"No value lies {spec.top_db:g} dB below the top, so `top_db` is a guess. Add a longer clip.")
    if not has_floor and lowest > np.log(spec.floor) + 1e-2:
        notes.append(
            f"No value reaches the floor, so {spec.floor:g} is a guess. Quiet speech that ends in zeros shows it."
        )
    return notes
