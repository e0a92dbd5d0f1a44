"""The clips that can be scored: a corpus's own, or those that a work folder holds out."""

from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal

import pyarrow as pa
import soxr

from vocoderlib.audio.decode import read_audio
from vocoderlib.audio.stream import Samples
from vocoderlib.corpora.manifest import clip_names
from vocoderlib.data.dataset import Dataset
from vocoderlib.inference.model import Model

CLIP_SECONDS = 10
Reason = Literal["unreadable", "rejected", "trained_on", "no_output"]


@dataclass(frozen=True, eq=False, slots=True)
class Clip(ABC):
    corpus: str
    name: str
    """Its file, and its name within that if the file is a container."""
    start: float | None
    """Where it starts in that file, in seconds. None for a whole file."""
    seconds: float | None
    number: int | None
    """Its place among its corpus's clips of the same name, from 1, if there are several and their order is known."""
    row: int

    @abstractmethod
    def read(self, sample_rate: int) -> Samples:
        """The part that is scored, which is its first CLIP_SECONDS."""

    def paired_mel(self, model: Model) -> Samples | None:
        """The mel that came with it, if that is of the model's kind."""
        return None

    def to_json(self) -> dict[str, Any]:
        return {"corpus": self.corpus, "clip": self.name, "start": self.start}

    def left_out(self, reason: Reason, message: str) -> dict[str, Any]:
        return self.to_json() | {"reason": reason, "message": message}


@dataclass(frozen=True, eq=False, slots=True)
class CorpusClip(Clip):
    table: pa.Table

    def read(self, sample_rate: int) -> Samples:
        (row,) = self.table.slice(self.row, 1).to_pylist()
        seconds = CLIP_SECONDS if self.start is None else min(self.seconds or CLIP_SECONDS, CLIP_SECONDS)
        return read_audio(row | {"offset": self.start or 0.0, "duration": seconds}, sample_rate)


@dataclass(frozen=True, eq=False, slots=True)
class HeldOutClip(Clip):
    dataset: Dataset

    def read(self, sample_rate: int) -> Samples:
        audio, _ = self.dataset.read_clip(self.row, CLIP_SECONDS)
        own_rate = self.dataset.config.sample_rate
        return audio if sample_rate == own_rate else soxr.resample(audio, own_rate, sample_rate)

    def paired_mel(self, model: Model) -> Samples | None:
        fits = model.recipe.takes_mel and model.mel_spec.resolved() == self.dataset.config.model.mel.resolved()
        return self.dataset.read_clip(self.row, CLIP_SECONDS)[1] if fits else None


@dataclass(frozen=True, eq=False, slots=True)
class LoadedClip(Clip):
    """A clip in memory, for models that share its `sample_rate` and the kind of its `mel`."""

    audio: Samples
    sample_rate: int
    mel: Samples | None

    def read(self, sample_rate: int) -> Samples:
        return (
            self.audio if sample_rate == self.sample_rate else soxr.resample(self.audio, self.sample_rate, sample_rate)
        )

    def paired_mel(self, model: Model) -> Samples | None:
        return self.mel if model.recipe.takes_mel else None


@dataclass
class Selection:
    """The clips to score, those that were passed over, and what else the reader of the scores should know."""

    clips: list[Clip] = field(default_factory=list)
    left_out: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def corpus_clips(corpus: str, table: pa.Table) -> list[Clip]:
    """One for each row. A row that names no file is called by its manifest and line."""
    names = clip_names(table).to_pylist()
    for row, name in enumerate(names):
        names[row] = name or f"{table['manifest'][row].as_py()}:{table['line'][row].as_py()}"
    places = zip(names, table["offset"].to_pylist(), table["duration"].to_pylist(), _numbers(names), strict=True)
    return [CorpusClip(corpus, *place, row, table) for row, place in enumerate(places)]


def held_out_clips(dataset: Dataset, most: int | None = None) -> list[Clip]:
    """At most so many of each corpus. They lie in a shuffled order."""
    clips: list[Clip] = []
    for corpus, rows in dataset.rows("val").items():
        names = [dataset.name(row) for row in rows]
        counts = Counter(names)
        for row, name in zip(rows[:most], names, strict=False):
            start = dataset.source_seconds(row, 0)
            is_whole_file = not start and counts[name] == 1
            seconds = float(dataset.lengths[row] / dataset.config.sample_rate)
            clips.append(HeldOutClip(corpus, name, None if is_whole_file else start, seconds, None, row, dataset))
    return clips


def _numbers(names: list[str]) -> list[int | None]:
    counts, seen = Counter(names), Counter[str]()
    numbers = []
    for name in names:
        seen[name] += 1
        numbers.append(seen[name] if counts[name] > 1 else None)
    return numbers
