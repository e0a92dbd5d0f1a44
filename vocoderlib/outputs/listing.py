"""Telling vocoderlib's own outputs from the user's files, in a directory or among the matches of a glob."""

import os
from collections.abc import Collection, Iterator
from functools import cache

from vocoderlib.outputs.reserved import is_workdir, list_reserving_roots
from vocoderlib.outputs.sidecar import SIDECAR_NAME, Entry, Sidecar, compute_checksum
from vocoderlib.utils.locations import is_audio

_SAMPLE_DIRECTORIES = ("samples/", "logs/", "bad_batches/")


def find_outputs(root: str, names: Collection[str]) -> set[str]:
    """Return those of `names`, relative to `root`, that are generated audio or a work directory's own files.

    If `root` is itself an output directory with no other audio, then its outputs are what the caller asked for.
    """
    outputs = _find_run_files(root, names)
    directories = {name.rpartition("/")[0] for name in names}
    for directory in directories.copy():
        while directory and (directory := directory.rpartition("/")[0]) not in directories:
            directories.add(directory)
    for directory in directories - {""}:
        outputs |= {f"{directory}/{name}" for name in _list_generated_audio(f"{root}/{directory}")}
    local_outputs = _list_generated_audio(root)
    if any(is_audio(name) and name not in local_outputs and name not in outputs for name in names):
        outputs |= local_outputs
    return outputs.intersection(names)


def holds_only_generated_audio(directory: str) -> bool:
    if not (generated := _list_generated_audio(directory)):
        return False
    return generated.issuperset(_list_audio(directory))


def _list_generated_audio(directory: str) -> set[str]:
    """A file counts while it has the recorded size, which avoids reading every output at each listing."""
    if not os.path.exists(f"{directory}/{SIDECAR_NAME}"):
        return set()
    generated, missing = set(), []
    for name, versions in Sidecar(directory).read().items():
        if versions[-1].kind != "audio":
            continue
        if not os.path.isfile(path := f"{directory}/{name}"):
            missing.append(versions[-1])
        elif os.path.getsize(path) in {entry.size for entry in versions}:
            generated.add(name)
    return generated | _find_renamed(directory, missing, generated)


def _find_renamed(directory: str, missing: list[Entry], recorded_names: set[str]) -> set[str]:
    """Return the audio files below `directory` that have the content of one of the `missing` entries."""
    sizes, checksums = {entry.size for entry in missing}, {(entry.size, entry.checksum) for entry in missing}
    names = set(_list_audio(directory)) - recorded_names if missing else set()
    paths = {name: path for name in names if os.path.isfile(path := f"{directory}/{name}")}
    return {
        name for name, path in paths.items() if os.path.getsize(path) in sizes and compute_checksum(path) in checksums
    }


def _list_audio(directory: str) -> Iterator[str]:
    for parent, _, names in os.walk(directory):
        yield from (os.path.relpath(f"{parent}/{name}", directory) for name in names if is_audio(name))


def _find_run_files(root: str, names: Collection[str]) -> set[str]:
    """A corpus may lie in a reserved directory such as dataset/, so only the samples count among audio files."""
    is_workdir_cached = cache(is_workdir)
    outputs = set()
    for name in names:
        path = f"{root}/{name}"
        workdirs = list_reserving_roots(path)
        if "/bad_batches/" in path:
            workdirs.append(path.rpartition("/bad_batches/")[0])
        for workdir in workdirs:
            is_searched = root[len(workdir) :].strip("/") in ("", "samples", "logs")
            is_corpus_file = is_audio(name) or name.endswith(".tar")
            is_sample = path.startswith(_SAMPLE_DIRECTORIES, len(workdir) + 1)
            if is_searched and (is_sample or not is_corpus_file) and is_workdir_cached(workdir):
                outputs.add(name)
    return outputs
