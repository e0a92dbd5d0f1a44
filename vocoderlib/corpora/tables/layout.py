"""The first lines of a list, and the layout that is worked out from them."""

from dataclasses import dataclass

from vocoderlib.corpora.aliases import simple_name
from vocoderlib.corpora.audio_names import AudioNames
from vocoderlib.corpora.manifest import Manifest
from vocoderlib.corpora.tables.cells import trimmed_cells
from vocoderlib.errors import DataError
from vocoderlib.utils.locations import is_audio

Line = tuple[int, str]
"""Its number, and its text."""
TEXT_COLUMNS = {"text", "sentence", "transcript", "transcription", "normalizedtext"}
_TOP_LINES = 50


@dataclass(frozen=True)
class Layout:
    start: int
    """The index of the first row among the lines."""
    delimiter: str
    columns: list[str]
    """A name for each. One that could not be told is empty."""
    header: list[str] | None = None
    """As the file has it."""
    root: str = ""
    """What to put before each relative path."""


@dataclass(frozen=True)
class Head:
    """The first lines that are not blank, and the audio files that they may name."""

    manifest: Manifest
    lines: list[Line]
    files: AudioNames

    @property
    def top(self) -> list[str]:
        """The lines within which the rows must begin."""
        return [text for _, text in self.lines[:_TOP_LINES]]

    @property
    def path_name(self) -> str:
        return self.manifest.source.audio_field or "path"

    def top_cells(self, delimiter: str) -> list[list[str]]:
        return [trimmed_cells(line, delimiter) for line in self.top]

    def names_audio(self, cell: str) -> bool:
        return cell in self.files or (is_audio(cell) and "|" not in cell and "\t" not in cell)

    def error(self, index: int, message: str) -> DataError:
        return DataError(f"{self.manifest.location}:{self.lines[index][0]}: {message}")


def names_text(names: list[str]) -> bool:
    return not TEXT_COLUMNS.isdisjoint(map(simple_name, names))
