"""dataset/validation.json, which the validate stage writes."""

from dataclasses import dataclass, field
from typing import Any, Literal, Self

Severity = Literal["error", "filtered", "warning"]
"""An error rejects a clip, a filter leaves it out by the user's choice, and a warning keeps it."""


@dataclass(frozen=True)
class FindingCount:
    severity: Severity
    clips: int
    seconds: float


@dataclass
class CorpusSummary:
    """`rows` is `accepted` + `filtered` + `rejected`."""

    rows: int = 0
    accepted: int = 0
    filtered: int = 0
    rejected: int = 0
    seconds_read: float = 0.0
    seconds: float = 0.0
    """Of the accepted clips."""
    codes: dict[str, FindingCount] = field(default_factory=dict)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        codes = {code: FindingCount(**count) for code, count in stored["codes"].items()}
        values: dict[str, Any] = stored | {"codes": codes}
        return cls(**values)

    def add(self, code: str, count: FindingCount) -> None:
        self.codes[code] = count
        if count.severity == "warning":
            return
        if count.severity == "error":
            self.rejected += count.clips
        else:
            self.filtered += count.clips
        self.accepted -= count.clips
        self.seconds = max(self.seconds - count.seconds, 0.0)


Summary = dict[str, CorpusSummary]
"""By corpus."""


@dataclass(frozen=True)
class ValidationRecord:
    inputs: str
    """A digest of all that the stage read. While it stays the same, the stage does nothing."""
    mel_file: str | None
    """The name of the file of paired mels, if there are any."""
    summary: Summary
    failures: list[str]
    """Why a corpus cannot be trained on. Any one stops the run."""
    first_errors: list[str]
    """The first few rejections, for the log."""
    most_seconds: dict[str, float] = field(default_factory=dict)
    """The most audio that each corpus has had."""
    examples: list[str] = field(default_factory=list)
    """One finding of each warning and filter, for the log."""
    release: str = ""
    """A digest of the code that read and judged the clips."""
    same_files: bool = False
    """An earlier release made the dataset, and the corpora's files are as they were then."""

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        summary = {name: CorpusSummary.from_json(entry) for name, entry in stored["summary"].items()}
        values: dict[str, Any] = stored | {"summary": summary}
        return cls(**values)
