"""A mel as a convention and the changes to it, which is how a config states one."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from vocoderlib.config.conventions import CONVENTIONS, convention, usual_rate
from vocoderlib.config.mel import MelSpec

_NUMBERS_A_LINE = 8


def named_spec(name: str, sample_rate: int) -> MelSpec:
    return MelSpec(**convention(name, sample_rate))


def usual_specs(rates: Sequence[int]) -> list[MelSpec]:
    """Every convention at each of these rates, and at its own."""
    specs = []
    for name in CONVENTIONS:
        own_rates = dict.fromkeys([*rates, usual_rate(name) or rates[0]])
        specs += [named_spec(name, rate) for rate in own_rates]
    return specs


def changes_from(named: MelSpec, spec: MelSpec) -> dict[str, Any]:
    """The settings that make `named` into `spec`."""
    own = dict(spec)
    if spec.top_frequency == spec.design_rate / 2:
        own["fmax"] = named.fmax if named.fmax == spec.top_frequency else None
    if spec.window_samples == spec.n_fft:
        own["window_length"] = named.window_length if named.window_length == spec.n_fft else None
    if spec.offset:  # which stands in its place
        own["floor"] = named.floor
    return {name: value for name, value in own.items() if value != getattr(named, name)}


@dataclass(frozen=True)
class NamedMel:
    name: str
    spec: MelSpec
    peak: float | None = None
    """To which the system scales each clip first."""

    @property
    def changes(self) -> dict[str, Any]:
        return changes_from(named_spec(self.name, self.spec.sample_rate), self.spec)

    @property
    def has_fitted_mean(self) -> bool:
        """Which a wrong rate or level would also explain."""
        return "mean" in self.changes and self.spec.mean != 0

    def model_settings(self) -> dict[str, Any]:
        """With the level: a vocoder that is trained on louder audio than the system's sounds worse."""
        level = {"normalize": "peak", "peak": self.peak} if self.peak else {"normalize": "none"}
        return level | {"mel": {"convention": self.name} | self.changes}

    def config(self) -> dict[str, Any]:
        return {"sample_rate": self.spec.sample_rate, "model": self.model_settings()}

    def model_lines(self) -> list[str]:
        """YAML, to stand under `model:`."""
        settings = self.model_settings()
        mel = [f"    {name}: {_yaml(value)}" for name, value in settings.pop("mel").items()]
        return [*(f"  {name}: {_yaml(value)}" for name, value in settings.items()), "  mel:", *mel]

    def yaml(self) -> str:
        return "\n".join([f"sample_rate: {self.spec.sample_rate}", "model:", *self.model_lines()])

    def description(self) -> str:
        if not self.changes:
            return f"the '{self.name}' convention"
        return f"the '{self.name}' convention with another {_listed(list(self.changes))}"


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _yaml(value: object) -> str:
    if isinstance(value, list | tuple):
        lines = [value[first : first + _NUMBERS_A_LINE] for first in range(0, len(value), _NUMBERS_A_LINE)]
        return "[" + ",\n      ".join(", ".join(map(_yaml, line)) for line in lines) + "]"
    if isinstance(value, float):
        text = repr(value).removesuffix(".0")
        return text.replace("e", ".0e") if "." not in text else text  # YAML 1.1 takes 1e-05 for text
    return value if isinstance(value, str) else json.dumps(value)
