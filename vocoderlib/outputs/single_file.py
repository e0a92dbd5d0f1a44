"""An output that is one file at a path that the user chose, such as a report."""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from vocoderlib.errors import ConfigError
from vocoderlib.outputs.sidecar import Kind
from vocoderlib.outputs.writer import Adopt, OutputWriter
from vocoderlib.utils.files import fingerprint
from vocoderlib.utils.locations import is_audio, is_url


def compute_input_digest(location: str, *details: object) -> str:
    """Identify an input by its path, with links to directories resolved. `details` locate it within that file."""
    if not is_url(location):
        path = os.path.abspath(os.path.expanduser(location))
        # A link to a file is not resolved: in a content-addressed cache, its target changes with every edit.
        directory, name = (path, "") if os.path.isdir(path) else os.path.split(path)
        location = os.path.join(os.path.realpath(directory), name)
    return fingerprint(location, *details)


class OutputFile:
    """Constructing it refuses a path that cannot be written without a loss, so do that before any work."""

    def __init__(
        self, path: Path, kind: Kind, locations: Collection[str], force: bool, adopt: Adopt, remedy: str
    ) -> None:
        """`locations` are the paths that the command was given."""
        if is_audio(path.name) and path.exists():
            raise ConfigError(f"{path} is a recording, and would be overwritten. {remedy}.")
        self.path, self._remedy = path, remedy
        self._inputs = sorted(set(map(compute_input_digest, locations)))
        self._writer = OutputWriter(path.parent, kind, self._inputs, "replace" if force else "refuse", adopt)
        self.validate(locations)

    def validate(self, sources: Iterable[str | None]) -> None:
        self._writer.validate([self.path.name], sources, self._remedy)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with self._writer, self._writer.open(self.path.name, self._inputs) as file:
            yield file
