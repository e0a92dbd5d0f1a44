"""Where a run stands. Its field names are stored in checkpoints, so they never change."""

from dataclasses import asdict, dataclass, field
from typing import Any, Self

from vocoderlib.utils.files import fingerprint


@dataclass(frozen=True)
class Phase:
    """A run of steps with one dataset and one config."""

    first_step: int
    dataset_version: int
    shares: dict[str, float]
    """Each corpus's share of the examples."""
    settings: dict[str, Any]
    """Those that differ from the phase before, by dotted name."""
    last_step: int
    assumed: bool = False
    """Version 0.1.0 recorded no phases, so its steps are put down to the last settings known."""

    def to_json(self) -> dict[str, Any]:
        stored = asdict(self)
        if not self.assumed:
            del stored["assumed"]
        return stored


@dataclass(frozen=True)
class Export:
    """Names the weights of an exported model."""

    step: int
    identity: str


@dataclass(frozen=True)
class TrainState:
    """Saved in each checkpoint, under `progress`. The same on every rank, but for `history`."""

    step: int = 0
    seconds: float = 0.0
    dataset_version: int = 0
    next_example: int = 0
    examples: dict[str, int] = field(default_factory=dict)
    """How many have been drawn from each corpus."""
    refresh_start: int = 0
    refresh_end: int = 0
    """The steps of the last refresh, which new training audio starts, lie between these two."""
    catch_up_steps: int = 0
    """For this many steps after the warm-up, new discriminators learn without the generator heeding them."""
    skipped_updates: int = 0
    recent_bad_steps: list[int] = field(default_factory=list)
    recent_checkpoints: list[int] = field(default_factory=list)
    rollbacks: int = 0
    validated_step: int = -1
    validation_set: str = ""
    """A digest of what `best_loss` was measured on."""
    best_step: int | None = None
    best_loss: float | None = None
    initial_loss: float | None = None
    """The validation loss at step 0."""
    validations_since_best: int = 0
    history: list[dict[str, float]] = field(default_factory=list)
    """Each epoch's mean losses and its validation."""
    steps_in_budget: int = 0
    """The last step taken within `max_epochs` and `max_minutes`. Refreshes can go beyond it."""
    decisions_known: int = 0
    """How many models had been promoted or held back when these weights were trained."""
    exported_as: Export | None = None
    """The kept model that training went on from."""
    config: dict[str, Any] = field(default_factory=dict)
    """The settings of the last step."""
    phases: list[Phase] = field(default_factory=list)
    sources: dict[str, list[str]] = field(default_factory=dict)
    """Every path that each corpus has had."""
    started_from: dict[str, Any] = field(default_factory=dict)
    """The `source` of `init_from`, and its own lineage if that is known."""
    stopped_under: str = ""
    """If a callback ended training at this step, a digest of the settings that it did so under. Else not stored."""
    milestones: list[int] = field(default_factory=list)
    """The steps saved for `training.keep_every_steps`. They stay when that setting changes."""
    examples_before: dict[str, int] = field(default_factory=dict)
    """What `examples` was when the planned shares last changed."""

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        values = dict(stored)
        values["phases"] = [Phase(**phase) for phase in stored.get("phases", ())]
        values["exported_as"] = Export(**stored["exported_as"]) if stored.get("exported_as") else None
        return cls(**values)

    def to_json(self) -> dict[str, Any]:
        stored = asdict(self)
        stored["phases"] = [phase.to_json() for phase in self.phases]
        stored["exported_as"] = stored["exported_as"] or {}
        for name in ("stopped_under", "milestones", "examples_before"):
            if not stored[name]:
                del stored[name]
        return stored

    @property
    def drawn_shares(self) -> dict[str, float]:
        """Each corpus's share of the examples that were drawn since the planned shares last changed."""
        counts = {name: count - self.examples_before.get(name, 0) for name, count in self.examples.items()}
        total = sum(counts.values())
        return {name: count / total for name, count in counts.items() if count}

    @property
    def identity(self) -> str:
        """Tells one state of the weights from any other, at the same step too."""
        if self.exported_as and self.exported_as.step == self.step:
            return self.exported_as.identity  # the same weights, saved again
        return fingerprint(self.step, self.seconds)
