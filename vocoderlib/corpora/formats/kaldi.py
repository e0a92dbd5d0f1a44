"""Kaldi data folders: wav.scp, with `segments` and `utt2spk` if they lie beside it."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from posixpath import dirname

import pyarrow as pa

from vocoderlib.corpora.formats import CorpusFormat, RecognisedBy
from vocoderlib.corpora.manifest import Manifest, Row, batched, is_command, refused_command, rejection
from vocoderlib.corpora.text import numbered_lines
from vocoderlib.utils.locations import exists, is_folder


def _recognises_file(manifest: Manifest) -> bool:
    return manifest.name.endswith(".scp")


def _recognises_folder(manifest: Manifest) -> bool:
    return exists(f"{manifest.location}/wav.scp")


def _read(manifest: Manifest) -> Iterator[pa.Table]:
    if manifest.is_folder:
        manifest = replace(manifest, location=f"{manifest.location}/wav.scp")
    folder = dirname(manifest.location)
    speakers = _by_utterance(f"{folder}/utt2spk")
    texts = _by_utterance(f"{folder}/text") if manifest.with_fields else {}

    def labels(key: str) -> Row:
        if not manifest.with_fields:
            return {"speaker": speakers.get(key)}
        own = {name: values[key] for name, values in (("text", texts), ("speaker", speakers)) if key in values}
        return {"speaker": speakers.get(key), "fields": {"id": key} | own}

    recordings = _recordings(manifest)
    if not exists(f"{folder}/segments"):
        yield from manifest.tables(row | labels(key) for key, row in recordings)
        return
    by_id: dict[str, Row] = {}
    for key, row in recordings:
        twice = rejection("bad_row", f"wav.scp gives the recording '{key}' twice. Remove one")
        by_id[key] = twice if key in by_id and by_id[key].get("path") != row.get("path") else row
    yield from replace(manifest, location=f"{folder}/segments").tables(
        {**_segment(value.split(), by_id), "line": line, **labels(key)}
        for line, key, value in _entries(f"{folder}/segments")
    )


def _by_utterance(location: str) -> dict[str, str]:
    if not exists(location) or is_folder(location):
        return {}
    return {key: value for _, key, value in _entries(location)}


def _entries(location: str) -> Iterator[tuple[int, str, str]]:
    for number, line in numbered_lines(location):
        key, *value = line.split(maxsplit=1) or ["#"]
        if not key.startswith("#"):
            yield number, key, "".join(value).strip()


def _recordings(manifest: Manifest) -> Iterator[tuple[str, Row]]:
    for batch in batched(_entries(manifest.location)):
        paths = manifest.resolve(pa.array([value.strip('"') for _, _, value in batch])).to_pylist()
        for (line, key, value), path in zip(batch, paths, strict=True):
            if is_command(value):
                yield key, refused_command(value, line=line)
            elif not value or re.search(r"\.ark:\d+$", value):
                yield key, rejection("bad_row", "expected an id, then the path of an audio file", line=line)
            else:
                yield key, {"line": line, "path": path}


def _segment(cells: list[str], recordings: dict[str, Row]) -> Row:
    try:
        start, end = (float(cell.replace(",", ".")) for cell in cells[1:3])
        if not (0 <= start < math.inf and (start <= end < math.inf or end == -1)):
            raise ValueError
        channel = {"channel": int(cells[3]) % 2**16} if len(cells) > 3 else {}
    except ValueError:
        return rejection("bad_row", "expected an utterance, a recording, then its start and a later end in seconds")
    if cells[0] not in recordings:
        return rejection("bad_row", f"wav.scp has no recording '{cells[0]}'. Add it, or remove this line")
    return {**recordings[cells[0]], "offset": start, "duration": None if end == -1 else end - start, **channel}


FORMAT = CorpusFormat(
    read=_read, recognised_by=RecognisedBy.NAME, recognises_file=_recognises_file, recognises_folder=_recognises_folder
)
