"""Lhotse Shar: numbered shards, each a file of cuts and a tar of their audio."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from posixpath import basename, dirname, splitext
from typing import Any

import pyarrow as pa

from vocoderlib.corpora.cuts import cut_pieces, cut_rows, sole_speaker
from vocoderlib.corpora.formats import CorpusFormat, RecognisedBy
from vocoderlib.corpora.globs import expand_glob
from vocoderlib.corpora.manifest import Manifest, Row, rejection
from vocoderlib.corpora.tars import members
from vocoderlib.errors import DataError
from vocoderlib.utils.locations import exists

_CUTS_FILE = re.compile(r"cuts\.(\d+)\.jsonl(\.gz)?$")


def _recognises_file(manifest: Manifest) -> bool:
    """A cuts file, with a tar of the same number beside it."""
    shard = _CUTS_FILE.search(manifest.name)
    return shard is not None and bool(expand_glob(f"{dirname(manifest.location)}/*.{shard[1]}.tar"))


def _recognises_folder(manifest: Manifest) -> bool:
    return bool(_cuts_files(manifest.location))


def _cuts_files(folder: str) -> list[str]:
    return [path for path in expand_glob(f"{folder}/cuts.*.jsonl*") if _CUTS_FILE.search(path)]


def _read(manifest: Manifest) -> Iterator[pa.Table]:
    """`manifest` is a Shar folder, or one cuts file of it."""
    field = manifest.source.audio_field or "recording"
    whole_folder = not _CUTS_FILE.search(manifest.location)
    folder = manifest.location if whole_folder else dirname(manifest.location)
    cuts_files = _cuts_files(folder) if whole_folder else [manifest.location]
    pairs = {f"{folder}/{field}.{basename(cuts).split('.')[1]}.tar": cuts for cuts in cuts_files}
    unpaired = [f"{tar} is missing" for tar in pairs if not exists(tar)]
    if whole_folder:
        unpaired += [f"{tar} has no cuts file" for tar in expand_glob(f"{folder}/{field}.*.tar") if tar not in pairs]
    if unpaired:
        raise DataError(f"{folder}: the Shar shards do not pair up: {'; '.join(unpaired[:10])}. Copy them all again.")
    for tar, cuts in pairs.items():
        shard = replace(manifest, location=cuts)
        audio = {splitext(row.get("member", ""))[0]: row for row in members(tar) if not _is_metadata(row)}
        yield from shard.tables(cut_rows(shard, partial(_in_shard, shard, tar, audio)))
        if audio.pop("", None) is None and audio:
            raise DataError(
                f"{tar} holds {next(iter(audio))}, which {cuts} does not list: they are not one shard's files."
            )


def _is_metadata(row: Row) -> bool:
    return str(row.get("member")).endswith((".json", ".nometa", ".nodata"))


def _in_shard(shard: Manifest, tar: str, audio: dict[str, Row], cut: Any) -> Iterator[Row]:
    if (row := audio.pop(cut.id, None)) is None:
        yield rejection("missing", f"it holds no audio for the cut {cut.id}. Copy the shard again", path=tar)
        return
    for piece in cut_pieces(shard, cut):
        yield row | {
            "offset": piece.start - cut.start if piece is not cut else None,
            "duration": None if piece is cut and shard.source.audio_field else piece.duration,
            "speaker": sole_speaker(piece),
            "recording": f"{dirname(tar)}/{cut.recording_id}" if getattr(cut, "recording_id", None) else None,
        }


FORMAT = CorpusFormat(
    read=_read, recognised_by=RecognisedBy.NAME, recognises_file=_recognises_file, recognises_folder=_recognises_folder
)
