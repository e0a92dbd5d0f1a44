"""Putting a model's files in a folder or at an fsspec address, so that a failure leaves the old ones."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from vocoderlib.utils.files import partial_name, remove_partial_files, sync_to_disk
from vocoderlib.utils.locations import exists, is_url, reaching


def replace_files(sources: dict[str, Path], folder: str) -> None:
    """Copy each source to its name in the folder. No file is ever seen in part.

    All are copied aside first, and only then take their places, in order. If that fails, the old ones are put back.
    """
    folder = folder.rstrip("/")
    if not is_url(folder):
        os.makedirs(folder, exist_ok=True)
        for name in sources:  # others may be writing other files there
            remove_partial_files(Path(folder), name)
    staged = {name: f"{folder}/{partial_name(name)}" for name in sources}
    backups = {name: f"{folder}/{partial_name(name)}" for name in sources if exists(f"{folder}/{name}")}
    replaced = []
    try:
        for name, source in sources.items():
            with _failing_as(f"{folder}/{name}"):
                _upload(source, staged[name])
                if name in backups:
                    _back_up(f"{folder}/{name}", backups[name])
        for name in sources:
            replaced.append(name)  # first, because a move that reports a failure may have happened
            with _failing_as(f"{folder}/{name}"):
                _move(staged[name], f"{folder}/{name}")
        if not is_url(folder):
            sync_to_disk(folder)
    except BaseException:
        for name in reversed(replaced):
            if name in backups:
                _try(_move, backups[name], f"{folder}/{name}")
            else:
                _try(_remove, f"{folder}/{name}")
        raise
    finally:
        for leftover in (*staged.values(), *backups.values()):
            _try(_remove, leftover)


@contextmanager
def _failing_as(target: str) -> Iterator[None]:
    """An error names the file that the user knows, and not its stand-in."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, target) from None


def _try(action: Callable[..., None], *locations: str) -> None:
    with suppress(OSError):
        action(*locations)


def _upload(source: Path, target: str) -> None:
    if is_url(target):
        with reaching(target) as fs:
            if not fs.async_impl:  # an object store has no folders
                fs.makedirs(target.rpartition("/")[0], exist_ok=True)
            fs.put_file(str(source), target)
    else:
        shutil.copyfile(source, target)
        sync_to_disk(target)


def _back_up(source: str, target: str) -> None:
    if is_url(source):
        with reaching(source) as fs, suppress(NotImplementedError):  # SFTP and FTP cannot copy
            fs.cp_file(source, target)
        return
    try:
        os.link(source, target)
    except OSError:  # the file system has no hard links
        shutil.copyfile(source, target)


def _move(source: str, target: str) -> None:
    if not is_url(source):
        os.replace(source, target)
        return
    with reaching(target) as fs:
        # An object store cannot rename, but a copy within it appears whole or not at all.
        (fs.cp_file if fs.async_impl else fs.mv)(source, target)


def _remove(location: str) -> None:
    with reaching(location) as fs:
        fs.rm_file(location)
