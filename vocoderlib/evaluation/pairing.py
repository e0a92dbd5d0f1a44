"""Which file in a folder of outputs was made from which clip."""

import re
from collections import Counter
from collections.abc import Iterable
from posixpath import basename, commonprefix, splitext

from vocoderlib.evaluation.clips import Clip


def pair_files(clips: list[Clip], files: list[str]) -> dict[Clip, str]:
    """By stem. A suffix that all the files share, such as `_generated`, is ignored if more clips are paired so."""
    stems = {file: splitext(file)[0] for file in files}
    shared = commonprefix([basename(stem)[::-1] for stem in stems.values()])[::-1]
    suffixes = ["", *(shared[separator.start() :] for separator in re.finditer(r"[-_. ]", shared))]
    pairings = (
        _pair_stems(clips, {file: stem.removesuffix(suffix) for file, stem in stems.items()}) for suffix in suffixes
    )
    return max(pairings, key=len)


def _pair_stems(clips: list[Clip], stems: dict[str, str]) -> dict[Clip, str]:
    """A segment has a file of its own, which `synth` calls `stem~number`, or else is part of its recording's."""
    recordings = {clip: splitext(clip.name)[0] for clip in clips}
    own = {clip: f"{name}~{clip.number}" if clip.number else name for clip, name in recordings.items()}
    files = pair_by_ending({*own.values(), *recordings.values()}, stems)
    pairs = {}
    for clip in clips:
        if own[clip] in files:
            pairs[clip] = files[own[clip]]
        elif clip.start is not None and recordings[clip] in files:
            pairs[clip] = files[recordings[clip]]
    return pairs


def pair_by_ending(paths: Iterable[str], stems: dict[str, str]) -> dict[str, str]:
    """For each path, the file whose stem ends as it does, in an ending that no other path or stem has."""
    path_parts = {path: path.split("/") for path in paths}
    file_parts = {file: stem.split("/") for file, stem in stems.items()}
    pairs = {}
    for depth in range(1, max(map(len, file_parts.values()), default=0) + 1):
        files = _by_unique_ending(file_parts, depth)
        for ending, path in _by_unique_ending(path_parts, depth).items():
            if ending in files:
                pairs[path] = files[ending]

    # Of `1` and `sub/1`, the first has no ending of its own, but it is all that remains once the second is paired.
    taken = set(pairs.values())
    spare_files = {file: parts for file, parts in file_parts.items() if file not in taken}
    spare_paths = {path: parts for path, parts in path_parts.items() if path not in pairs}
    for depth in sorted(set(map(len, spare_files.values())), reverse=True):
        files = _by_unique_ending(spare_files, depth)
        for ending, path in _by_unique_ending(spare_paths, depth).items():
            if ending in files and stems[files[ending]] == ending:
                pairs[path] = files[ending]
                del spare_paths[path], spare_files[files[ending]]
    return pairs


def _by_unique_ending(parts: dict[str, list[str]], depth: int) -> dict[str, str]:
    endings = {name: "/".join(own[-depth:]) for name, own in parts.items()}
    counts = Counter(endings.values())
    return {ending: name for name, ending in endings.items() if counts[ending] == 1}
