"""Folders of audio files, with speakers taken from the layout."""

import errno
import logging
import os
import re
from collections.abc import Collection, Iterator

import pyarrow as pa

from vocoderlib.corpora.manifest import Manifest, Row, rejection
from vocoderlib.outputs.listing import find_outputs
from vocoderlib.utils.locations import AUDIO_SUFFIXES, exists, is_audio, is_url, reaching

log = logging.getLogger(__name__)
_NEVER_FOLDERS = (*AUDIO_SUFFIXES, ".txt", ".lab", ".json", ".npy", ".npz")
_FIRST_WORD = re.compile(r"[^_.-]*")
_VCTK_MICROPHONE = re.compile(r"_mic[12]\.\w+$")


def list_files(folder: str) -> list[str]:
    """Paths below the folder, relative and sorted."""
    if is_url(folder):
        with reaching(folder) as fs:
            root = fs.info(folder)["name"].rstrip("/")
            names = [path[len(root) + 1 :] for path in fs.find(folder)]
    else:
        names = [prefix + name for prefix, files in walk(folder) for name in files]
    return shown_names(folder, names)


def shown_names(folder: str, names: Collection[str]) -> list[str]:
    """Sorted, without hidden files and vocoderlib's own outputs. Audio that is left out is counted."""
    hidden = set(filter(is_hidden, names))
    outputs = set() if is_url(folder) else find_outputs(folder, set(names) - hidden)
    if count := sum(map(is_audio, hidden)):
        log.info("%s: skipped %s hidden or macOS side files", folder, f"{count:,}")
    if count := sum(map(is_audio, outputs)):
        log.info("%s: skipped %s audio files that vocoderlib generated", folder, f"{count:,}")
    return sorted(name for name in names if name not in hidden and name not in outputs)


def is_hidden(name: str) -> bool:
    return name.startswith(".") or "/." in name or "__MACOSX/" in name


def warn_if_dangling(path: str) -> bool:
    """A link to a disk that is not mounted may stand for a whole folder of audio."""
    if not os.path.islink(path):
        return False
    try:
        if exists(path):
            return False
    except OSError as error:
        if error.errno != errno.ELOOP:
            raise
    log.warning("%s is a link to %s, which is not there. Mend it, or remove it.", path, os.readlink(path))
    return True


def walk(root: str) -> Iterator[tuple[str, list[str]]]:
    """Each folder once, through links: its path from the root, ending in a slash, and the names of its files."""

    def fail(error: OSError) -> None:
        raise error

    seen = set()
    for folder, folders, files in os.walk(root or "/", onerror=fail, followlinks=True):
        status = os.stat(folder)
        if (status.st_dev, status.st_ino) in seen:
            folders.clear()
            continue
        seen.add((status.st_dev, status.st_ino))
        # Real folders first, so that a link never gives them another name.
        folders.sort(key=lambda name: (os.path.islink(f"{folder}/{name}"), name))
        # A dangling link that is named as audio becomes a `missing` finding. Looking at every file would be slow.
        for name in files:
            if not name.lower().endswith(_NEVER_FOLDERS):
                warn_if_dangling(f"{folder}/{name}")
        relative = folder[len(root) :].strip("/")
        yield (f"{relative}/" if relative else ""), files


def read_files(manifest: Manifest, names: list[str]) -> Iterator[pa.Table]:
    """A clip for each of these audio files below the manifest's folder."""
    root = manifest.location
    if manifest.one_of_many:  # the folder's own name counts in telling the speaker
        root, slash, folder = root.rpartition("/")
        names = [folder + slash + name for name in names]
    return manifest.tables(_row(root.rstrip("/"), name) for name in names)


def _row(root: str, name: str) -> Row:
    if not name.isascii() and (readable := name.encode(errors="replace").decode()) != name:
        return rejection("bad_row", "its name is not UTF-8 text. Rename it", path=f"{root}/{readable}")
    row = {"path": f"{root}/{name}", "speaker": speaker_of(name)}
    if "_mic" in name:
        row["recording"] = _VCTK_MICROPHONE.sub("", f"{root}/{name}")
    return row


def speaker_of(name: str) -> str | None:
    """VCTK, LibriTTS and LibriSpeech begin a file's name with its speaker's folder. Otherwise take its own folder."""
    *folders, file = name.split("/")
    if not folders:
        return None
    word = _FIRST_WORD.match(file)[0]  # type: ignore[index]
    return word if word in folders else "/".join(folders)
