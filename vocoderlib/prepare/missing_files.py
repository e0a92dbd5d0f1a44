"""Which setting would find a corpus's files, when most of them are missing."""

import os
from collections import deque
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from vocoderlib.config.data import Source
from vocoderlib.corpora import read_corpus
from vocoderlib.errors import DataError
from vocoderlib.utils.columns import labelled, numbers
from vocoderlib.utils.locations import is_audio, is_url

_SOUGHT_FILES = 5
_MOST_ENTRIES_SEARCHED = 300_000


def missing_files_hint(clips: pa.Table, source: Source) -> str:
    """Where most of one source's files are missing, the setting that would find them; else nothing."""
    missing = np.flatnonzero(labelled(clips, "code", "missing") & np.asarray(clips["path"].is_valid()))
    files = len(clips) - np.count_nonzero(labelled(clips, "code", "command_source"))
    if len(missing) <= files / 2:
        return ""
    stride = max(1, len(missing) // _SOUGHT_FILES)
    sample = clips.take(missing[::stride][:_SOUGHT_FILES])
    paths = sample["path"].to_pylist()
    manifest = sample["manifest"][0].as_py()
    if is_url(paths[0]) or is_url(manifest) or numbers(sample, "position").any():
        return ""

    base = source.audio_dir or os.path.dirname(manifest)
    folders = _nearby_folders(Path(manifest).parent, Path(base))
    parts = paths[0].split("/")
    ancestors = ["/".join(parts[:count]) for count in range(1, len(parts))]
    for prefix in dict.fromkeys([base, *ancestors]):
        folder = _folder_in_place_of(prefix, paths, folders)
        if folder is None:
            continue
        if prefix == base or (not prefix and paths[0].startswith(base + "/")):
            return f"Most files are missing. `audio_dir: {folder}` (--audio-dir) would find them."
        as_written = prefix.removeprefix(base + "/") or "/"
        return f"Most files are missing. `remap: {{'{as_written}': {folder}}}` (--remap) would find them."
    if (
        folder := _folder_above_stems(clips.select(["path", "manifest"]).take(missing), source, Path(base))
    ) is not None:
        return f"Most files are missing. `audio_dir: {folder}` (--audio-dir) would find them."
    return ""


def _folder_above_stems(missing: pa.Table, source: Source, base: Path) -> Path | None:
    """For a list of bare ids, a folder nearby whose subfolders hold their files. Reading the list again confirms it."""
    stems = {Path(path).stem for path in missing["path"][:10_000].to_pylist()}
    manifest = missing["manifest"][0].as_py()
    first = _first_file_named(stems, [base, *base.parents[:2]])
    # The list's files are seldom all in one folder, so widen the choice for as long as that finds more.
    best, most = None, len(missing) // 2
    for folder in first.parents[:4] if first else ():
        try:
            clips = read_corpus(source.model_copy(update={"path": [manifest], "audio_dir": str(folder)}))
        except (DataError, OSError):
            continue
        sample = clips["path"].filter(clips["code"].is_null()).to_pylist()
        stride = max(1, len(sample) // 200)
        found = stride * sum(map(os.path.isfile, sample[::stride]))
        if found > most:
            best, most = folder, found
        if found >= 0.95 * len(clips) or folder in base.parents:
            break
    return best


def _first_file_named(stems: set[str], starts: list[Path]) -> Path | None:
    """A bounded search below each of these folders in turn."""
    seen, entries_left = set(), _MOST_ENTRIES_SEARCHED
    for start in starts:
        waiting = deque([start] if start != start.parent else [])
        while waiting and entries_left > 0:
            if (folder := waiting.popleft()) in seen:
                continue
            seen.add(folder)
            entries = _entries(folder)
            entries_left -= len(entries)
            for entry in entries:
                if is_audio(entry.name) and entry.name.rpartition(".")[0] in stems:
                    return Path(entry)
            waiting += [Path(entry) for entry in entries if entry.is_dir(follow_symlinks=False)]
    return None


def _folder_in_place_of(prefix: str, paths: list[str], folders: list[Path]) -> Path | None:
    """The first folder that holds most of the paths below `prefix`."""
    endings = [path.removeprefix(prefix + "/") for path in paths if path.startswith(prefix + "/")]
    for folder in folders:
        found = sum(os.path.isfile(f"{folder}/{ending}") for ending in endings)
        if found > len(endings) / 2:
            return folder
    return None


def _nearby_folders(*starts: Path) -> list[Path]:
    """The folders above these, the current one, and those up to two levels below them and their parents."""
    above = [folder for start in starts for folder in (start, *start.parents[:4])]
    below = [child for start in starts for folder in (start, start.parent) for child in _subfolders(folder)]
    further_below = [child for folder in below[:50] for child in _subfolders(folder)]
    return list(dict.fromkeys([*above, Path.cwd(), *below, *further_below]))


def _subfolders(folder: Path) -> list[Path]:
    return [Path(entry) for entry in _entries(folder) if not is_audio(entry.name) and os.path.isdir(entry)][:100]


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    """A bounded look at what is not hidden, as the folder may hold millions of files."""
    try:
        with os.scandir(folder) as entries:
            return [entry for entry in islice(entries, 5000) if not entry.name.startswith(".")]
    except OSError:
        return []
