"""The output writer. It replaces or deletes a file only if the sidecar shows that nothing is lost by that.

That is so if the file is unchanged since it was written, and every input that it came from is an input of this run.
"""

import logging
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property, partial
from itertools import count
from pathlib import Path
from typing import IO, Literal, NamedTuple, Self

from vocoderlib.errors import ConfigError
from vocoderlib.outputs.copying import replace_files
from vocoderlib.outputs.reserved import validate_not_reserved
from vocoderlib.outputs.sidecar import Entry, Kind, Sidecar, compute_checksum
from vocoderlib.utils.files import atomic_file, remove_partial_files, sync_folders_of, sync_to_disk
from vocoderlib.utils.locations import exists, is_folder, is_url, signature

log = logging.getLogger(__name__)
OnConflict = Literal["refuse", "replace", "set_aside"]
"""`replace` is --force. `set_aside` renames the file, for a run that is under way and must not stop."""
Adopt = Callable[[str], Collection[str] | None]
"""Takes the location of a file that the sidecar lacks. Returns its inputs if a release without sidecars wrote it."""
UNRECORDED_CAUSE = "vocoderlib did not write what is there"
_MAX_NAMED_FILES = 5


class Conflict(NamedTuple):
    location: str
    cause: str
    """It follows "would be overwritten, and"."""


class OutputWriter:
    """Writes the files of one `kind` below a directory, which may be an fsspec address for `copy_files`.

    Call `validate` before any work, and write inside a `with` block. A write that was not validated is checked itself.
    """

    def __init__(
        self,
        directory: str | Path,
        kind: Kind,
        inputs: Iterable[str] | None = None,
        on_conflict: OnConflict = "refuse",
        adopt: Adopt = lambda location: None,
        is_corrupt: Callable[[str], bool] = lambda location: False,
    ) -> None:
        """`inputs` are the digests of all of this run's inputs. With None, a file from any input may be replaced.

        `is_corrupt` takes the location of a changed file, and returns whether it is only a damaged copy of the new one.
        """
        self.directory, self.sidecar = str(directory).rstrip("/"), Sidecar(directory)
        self._kind, self._on_conflict, self._adopt, self._is_corrupt = kind, on_conflict, adopt, is_corrupt
        self._inputs = None if inputs is None else frozenset(inputs)
        self._replaceable: dict[str, str] = {}  # the signature that each file had when it was validated or written
        self._adopted: list[Entry] = []
        self._written: set[str] = set()
        self._removed: set[str] = set()

    @cached_property
    def _entries(self) -> dict[str, list[Entry]]:
        return self.sidecar.read()

    def locate(self, name: str) -> str:
        return f"{self.directory}/{name}"

    def list_files(self) -> dict[str, Entry]:
        """Return the newest entry of each recorded file of this kind that exists, by name."""
        newest = (versions[-1] for versions in self._entries.values())
        return {entry.name: entry for entry in newest if entry.kind == self._kind and exists(self.locate(entry.name))}

    def adopt(self, names: Iterable[str]) -> None:
        """Add those of `names` that an earlier release wrote. They are recorded when the `with` block starts."""
        for name in names:
            location = self.locate(name)
            if name not in self._entries and _is_file(location) and (inputs := self._adopt(location)) is not None:
                self._adopted.append(Entry(name, self._kind, *compute_checksum(location), tuple(inputs)))
                self._entries[name] = self._adopted[-1:]

    def find_conflicts(self, names: Iterable[str]) -> list[Conflict]:
        return [Conflict(self.locate(name), cause) for name in names if (cause := self._find_conflict(name))]

    def validate(
        self,
        names: Collection[str],
        sources: Iterable[str | None] = (),
        remedy: str = "Choose another output",
        obsolete: Collection[str] = (),
    ) -> None:
        """Refuse a run that would replace `names`, or delete `obsolete`, at a loss. It writes nothing.

        Not even --force allows an output over one of the run's `sources`, or among a work directory's own files.
        """
        if not is_url(self.directory):
            validate_not_reserved(map(self.locate, names))
            existing = {
                os.path.realpath(path) for path in map(self.locate, [*names, *obsolete]) if os.path.exists(path)
            }
            if existing and (clashes := existing.intersection(map(os.path.realpath, filter(None, sources)))):
                raise ConfigError(f"{min(clashes)} is an input, and would be overwritten. {remedy}.")
        if self._on_conflict == "refuse":
            raise_conflicts(self.find_conflicts(names), remedy)
            raise_conflicts(self.find_conflicts(sorted(obsolete)), remedy, action="deleted")

    def _find_conflict(self, name: str) -> str | None:
        location = self.locate(name)
        if not exists(location) and not os.path.islink(location):
            return None
        if not _is_file(location):
            return UNRECORDED_CAUSE
        size, file_signature = signature(location)
        if not size or self._replaceable.get(name) == file_signature:
            return None
        self.adopt([name])
        cause = self._compare_with_sidecar(name)
        if cause and not self._is_corrupt(location):
            return cause
        self._replaceable[name] = file_signature
        return None

    def _compare_with_sidecar(self, name: str) -> str | None:
        if name not in self._entries:
            return UNRECORDED_CAUSE
        _, checksum = compute_checksum(self.locate(name))
        if not (matches := [entry for entry in self._entries[name] if entry.checksum == checksum]):
            return "what is there has been changed since vocoderlib wrote it"
        entry = matches[-1]
        if entry.kind != self._kind or not (self._inputs is None or self._inputs.issuperset(entry.inputs)):
            return "what is there was made from another input (another path, segment, channel or format)"
        return None

    def _clear(self, name: str) -> None:
        """Make `name` safe to replace, or raise."""
        if self._on_conflict == "replace" or not (conflicts := self.find_conflicts([name])):
            return
        if self._on_conflict == "refuse":
            raise_conflicts(conflicts, "Choose another output", is_unchanged=False)
        location = self.locate(name)
        backup = next(path for path in (f"{location}.backup-{index}" for index in count(1)) if not exists(path))
        os.rename(location, backup)
        log.warning("%s was renamed to %s, because %s.", location, backup, conflicts[0].cause)

    def __enter__(self) -> Self:
        if self._adopted:
            with self.sidecar.append(self._adopted):
                self._adopted = []
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with suppress(OSError) if error_type else nullcontext():  # the first error is the one to report
            self.sync()
            if self.sidecar.exists():
                self.sidecar.compact(self._removed)

    def sync(self) -> None:
        """Make the writes so far durable."""
        if self._written and not is_url(self.directory):
            sync_to_disk(self.sidecar.location)
            sync_folders_of(Path(self.locate(name)) for name in list(self._written))

    @contextmanager
    def open(self, name: str, inputs: Iterable[str] = (), one_of_many: bool = False) -> Iterator[IO[bytes]]:
        """Write a file atomically. With `one_of_many`, its entry becomes durable at the next `sync`. Thread-safe."""
        with atomic_file(Path(self.locate(name)), True, True, partial(self._commit, name, inputs, one_of_many)) as file:
            yield file

    def _commit(self, name: str, inputs: Iterable[str], one_of_many: bool, staged: Path, target: Path) -> None:
        entry = Entry(name, self._kind, *compute_checksum(staged), tuple(inputs))
        self._clear(name)
        with self.sidecar.append([entry], durable=not one_of_many):
            staged.replace(target)
        self._note_written(name)

    def _note_written(self, name: str) -> None:
        self._written.add(name)
        self._removed.discard(name)
        if not is_url(self.directory):
            self._replaceable[name] = signature(self.locate(name))[1]

    def write_bytes(self, name: str, content: bytes, inputs: Iterable[str] = ()) -> None:
        """A recorded file that has this content already is left untouched."""
        path = Path(self.locate(name))
        if not (name in self._entries and path.is_file() and path.read_bytes() == content):
            with self.open(name, inputs) as file:
                file.write(content)

    def copy_files(self, sources: Mapping[str, Path], inputs: Mapping[str, Iterable[str]]) -> None:
        """Put all of `sources` in place, in order, or none of them. Both arguments are by name."""
        for name in sources:
            self._clear(name)
        entries = [
            Entry(name, self._kind, *compute_checksum(path), tuple(inputs[name])) for name, path in sources.items()
        ]
        with self.sidecar.append([*self._adopted, *entries]):
            replace_files(dict(sources), self.directory)
        for name in sources:
            self._note_written(name)

    def remove(self, name: str) -> None:
        """Delete a file. Unless conflicts are replaced, one that is not safe to delete stays, and is the user's."""
        if self._on_conflict == "replace" or not self._find_conflict(name):
            Path(self.locate(name)).unlink(missing_ok=True)
            with suppress(OSError):  # only empty directories go
                for parent in Path(name).parents[:-1]:
                    os.rmdir(self.locate(str(parent)))
        self._removed.add(name)

    def move(self, name: str, destination: "OutputWriter", new_name: str) -> None:
        """Rename a file, changed or not. Its entry stays, so that a copy restored from a backup is recognised."""
        source = Path(self.locate(name))
        destination._commit(new_name, (), False, source, Path(destination.locate(new_name)))

    def remove_partial_files(self, names: Iterable[str]) -> None:
        """Delete what killed writes left in the directories of `names`. The caller must be their only writer."""
        for directory in {Path(self.locate(name)).parent for name in names}:
            remove_partial_files(directory)


def _is_file(location: str) -> bool:
    return exists(location) and not is_folder(location) if is_url(location) else os.path.isfile(location)


def raise_conflicts(
    conflicts: list[Conflict], remedy: str, is_unchanged: bool = True, action: str = "overwritten"
) -> None:
    """Raise for those with the first one's cause, if there are any."""
    if not conflicts:
        return
    locations = [conflict.location.removeprefix("./") for conflict in conflicts if conflict.cause == conflicts[0].cause]
    named = ", ".join(locations[:_MAX_NAMED_FILES])
    if len(locations) > _MAX_NAMED_FILES:
        named += f" and {len(locations) - _MAX_NAMED_FILES:,} more"
    ending = " Nothing was changed." * is_unchanged
    raise ConfigError(f"{named} would be {action}, and {conflicts[0].cause}. {remedy}, or give --force.{ending}")
