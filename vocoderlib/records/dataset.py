"""dataset/dataset.json, which the split stage writes."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Self


@dataclass(frozen=True)
class SplitExtent:
    """The clips of one split of one corpus. They lie together in the dataset's index."""

    first: int
    clips: int
    seconds: float
    """Without `pause_seconds`."""
    pause_seconds: float = 0.0
    """The long pauses in training clips, from which few segments are drawn."""

    @property
    def rows(self) -> range:
        return range(self.first, self.first + self.clips)


Extents = dict[str, dict[str, SplitExtent]]
"""By corpus, and then by split."""


@dataclass(frozen=True)
class DatasetVersion:
    version: int
    identity: str
    """A digest of every split's clips and levels."""
    made: str
    clips: dict[str, int]
    """The number of training clips, by corpus."""
    training: str | None = None
    """A digest of the training audio alone. Version 0.1.0 kept none."""
    by_upgrade: bool = False
    """It differs from the version before only in that a new release reads more of the same files."""


@dataclass(frozen=True)
class DatasetRecord:
    version: int
    sample_rate: int
    index: str
    """The name of the index file in dataset/."""
    mel_file: str | None
    """The name of the file of paired mels, if there are any."""
    corpora: Extents
    warnings: list[str]
    settings: str
    """A digest of the settings that shaped the dataset."""
    rules: str
    """A digest of the settings and the user's own lists that drew the split."""
    history: list[DatasetVersion]
    inputs: str
    """A digest of all that the stage read. While it stays the same, the stage does nothing."""
    most_seconds: dict[str, float] = field(default_factory=dict)
    """The most audio that each corpus has had, against which a loss is measured."""
    release: str = ""
    """A digest of the code that read and judged the clips."""

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        corpora = {
            name: {split: SplitExtent(**extent) for split, extent in splits.items()}
            for name, splits in stored["corpora"].items()
        }
        history = [DatasetVersion(**entry) for entry in stored["history"]]
        values: dict[str, Any] = stored | {"corpora": corpora, "history": history}
        return cls(**values)

    def extents(self, split: str) -> dict[str, SplitExtent]:
        """By corpus, for the corpora that have clips in this split."""
        return {name: splits[split] for name, splits in self.corpora.items() if splits[split].clips}

    def has_same_training_audio(self, version: int) -> bool:
        """Whether that version of the dataset had the training audio that this one has, but for what upgrades add."""
        if version == self.version:
            return True
        alike = [entry for entry in self.history if entry.version == version]
        for before, entry in pairwise(self.history):
            if before in alike and (entry.by_upgrade or (entry.training and entry.training == before.training)):
                alike.append(entry)
        digests = {entry.training for entry in alike if entry.training}
        latest = [entry for entry in self.history if entry.version == self.version]
        return any(entry in alike or entry.training in digests for entry in latest)
