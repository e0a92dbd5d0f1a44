"""Expanding globs and shard ranges as a shell does: through linked folders, and past hidden files."""

import glob
import logging
import os
from collections.abc import Iterator
from fnmatch import fnmatchcase

from vocoderlib.corpora.folders import is_hidden, shown_names, walk, warn_if_dangling
from vocoderlib.errors import DataError
from vocoderlib.outputs.listing import holds_only_generated_audio
from vocoderlib.utils.locations import exists, is_audio, is_folder, is_url, reaching
from vocoderlib.utils.shard_ranges import expand_ranges, without_ranges

log = logging.getLogger(__name__)
_MOST_NAMED = 10


def expand_path(path: str) -> list[str]:
    """The files and folders that one of a corpus's paths stands for. Each shard of a range must be there."""
    shards = expand_ranges(path)
    if shards == [path]:
        if not (found := expand_glob(path)):
            raise DataError(f"{path}: there is no such file or folder. Check the path.")
        return found
    # Braces after a wildcard may be part of the files' names. Square brackets would match single digits.
    has_square_range = without_ranges(path).count("[") < path.count("[")
    if "*" in path and not has_square_range and (found := expand_glob(path)):
        return found
    found, absent = [], []
    for shard in shards:
        matches = expand_glob(shard)
        found += matches
        if not matches:
            absent.append(shard)
        if len(absent) > _MOST_NAMED:
            absent[-1] = "and more"
            break
    if absent:
        raise DataError(
            f"{path} stands for {len(shards):,} paths, and there is no such file or folder as {', '.join(absent)}. "
            "Copy what is missing, or narrow the range."
        )
    return list(dict.fromkeys(found))


def expand_glob(location: str) -> list[str]:
    """As much of the location as exists is taken as it is, brackets and all. Only the rest is a pattern."""
    if exists(location):
        return [location]
    parts = location.rstrip("/").split("/")
    patterns = [index for index, part in enumerate(parts) if glob.has_magic(part)]
    first = next((index for index in patterns if not exists("/".join(parts[: index + 1]))), None)
    if first is None:
        return []
    root, pattern = "/".join(parts[:first]), parts[first:]
    if not is_url(location) and not is_folder(root or "/"):
        return []
    names = _remote_matches(root, pattern) if is_url(location) else _local_matches(root, pattern)
    wants_hidden = is_hidden("/".join(pattern))
    paths = [f"{root}/{name}" for name in (sorted(set(names)) if wants_hidden else shown_names(root, set(names)))]
    generated = {path for path in paths if not is_url(path) and not is_audio(path) and holds_only_generated_audio(path)}
    for path in sorted(generated):
        log.info("%s: skipped, as it holds only audio that vocoderlib generated", path)
    return [path for path in paths if path not in generated]


def _remote_matches(root: str, pattern: list[str]) -> Iterator[str]:
    with reaching(root) as fs:
        found = fs.glob("/".join([glob.escape(root), *pattern]))
        prefix = fs._strip_protocol(root).rstrip("/")
    return (path[len(prefix) :].lstrip("/") for path in found if path != prefix)


def _local_matches(folder: str, pattern: list[str]) -> Iterator[str]:
    """Paths relative to the folder. The glob module would pass over a folder that it cannot read, and loop in links."""
    first, rest = pattern[0], pattern[1:]
    if first == "**":
        for prefix, files in walk(folder):
            names = _local_matches(f"{folder}/{prefix}".rstrip("/"), rest) if rest else files
            yield from (prefix + name for name in names)
        return
    if glob.has_magic(first):
        names = [name for name in os.listdir(folder or "/") if fnmatchcase(name, first)]
    else:
        names = [first] if os.path.islink(f"{folder}/{first}") or exists(f"{folder}/{first}") else []
    if not rest:
        yield from names
        return
    for name in names:
        path = f"{folder}/{name}"
        if not warn_if_dangling(path) and os.path.isdir(path):
            yield from (f"{name}/{below}" for below in _local_matches(path, rest))
