"""Finding the file that a list means by a bare name or id."""

import logging
import re
from collections import defaultdict
from posixpath import basename, commonpath, dirname, splitext

from vocoderlib.corpora.folders import list_files, speaker_of
from vocoderlib.utils.locations import is_audio, is_folder, reaching

log = logging.getLogger(__name__)


class AmbiguousNameError(Exception):
    """Several files have the name. The text is the row's message."""


class AudioNames:
    """The audio files at `root`, by name and by stem. Paths are relative to `root`."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._near = _near_files(root)
        self._below: dict[str, list[str]] = {}
        """By stem."""
        self._by_speaker: dict[str, dict[str, list[str]]] = {}
        """For a stem that several files have: by each folder above them."""
        self._folder_names: set[str] = set()
        self._common_folder = ""

    def look_in_subfolders(self) -> None:
        """Index every audio file below the root, in one walk."""
        if not self._root or not is_folder(self._root):
            return
        try:
            paths = [path for path in list_files(self._root) if is_audio(path) and _is_text(path)]
        except PermissionError as error:  # no name can then be known to be unique
            log.warning("%s cannot be read, so no files are sought in the subfolders of %s", error.filename, self._root)
            return
        for path in paths:
            self._below.setdefault(_stem(path.rpartition("/")[2]), []).append(path)
        folders = {path.rpartition("/")[0] for path in paths}
        self._folder_names = {name for folder in folders for name in folder.split("/")}
        self._common_folder = commonpath(list(folders)) if folders else ""

    def __contains__(self, name: str) -> bool:
        return name in self._near or _stem(name) in self._below

    def find(self, name: str, speaker: str = "") -> tuple[str, str | None]:
        """The path for a name, and the speaker that its subfolder tells. An unknown name gets its likeliest path."""
        if path := self._near.get(name):
            return path, None
        paths = self._candidates(_stem(name), speaker) if self._below else []
        if is_audio(name):
            paths = [path for path in paths if path.rpartition("/")[2] == name]
        if len(paths) == 1:
            return paths[0], self._speaker(paths[0])
        if paths:
            raise AmbiguousNameError(
                f"'{name}' could be {paths[0]} or {paths[1]}. "
                "Write its path, or set `audio_dir` to a folder that holds only one of them"
            )
        return name if is_audio(name) else _with_suffix(name), None

    def _candidates(self, stem: str, speaker: str) -> list[str]:
        """A speaker that has a folder is sought only there."""
        paths = self._below.get(stem, [])
        if not speaker or speaker not in self._folder_names:
            return paths
        if len(paths) <= 1:
            return [path for path in paths if speaker in path.split("/")]
        if stem not in self._by_speaker:
            self._by_speaker[stem] = defaultdict(list)
            for path in paths:
                for folder in set(dirname(path).split("/")):
                    self._by_speaker[stem][folder].append(path)
        return self._by_speaker[stem].get(speaker, [])

    def _speaker(self, path: str) -> str | None:
        speaker = speaker_of(path)
        if speaker is None or speaker == self._common_folder:
            return None
        return speaker.removeprefix(f"{self._common_folder}/")


def _near_files(root: str) -> dict[str, str]:
    """LJSpeech gives bare ids of files in wavs/, and Common Voice bare names of files in clips/."""
    found = {}
    for folder in ("clips/", "wavs/", ""):
        if is_folder(location := f"{root}/{folder}"):
            with reaching(location) as fs:
                paths = fs.ls(location, detail=False)
            for name in sorted(filter(is_audio, map(basename, paths))):
                found[name] = found[splitext(name)[0]] = folder + name
    return found


def _stem(name: str) -> str:
    """An id may hold dots, so only an audio suffix is taken off."""
    return name.rpartition(".")[0] if is_audio(name) else name


def _is_text(path: str) -> bool:
    return path.isascii() or path.encode(errors="replace").decode() == path


def _with_suffix(name: str) -> str:
    if re.search(r"\.[A-Za-z]\w{1,3}$|\|$", name):
        return name
    return f"{name}.wav" if "/" in name or "\\" in name else f"wavs/{name}.wav"
