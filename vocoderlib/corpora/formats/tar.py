"""WebDataset tars: audio files, each with an optional JSON file of the same name."""

import json
import logging
from collections.abc import Iterator
from posixpath import dirname

import pyarrow as pa

from vocoderlib.corpora.folders import speaker_of
from vocoderlib.corpora.formats import CorpusFormat, RecognisedBy
from vocoderlib.corpora.manifest import Manifest, Row
from vocoderlib.corpora.records import field_names, own_fields
from vocoderlib.corpora.tars import TAR_SUFFIXES, members, sample_key
from vocoderlib.utils.locations import exists, is_audio

log = logging.getLogger(__name__)


def _recognises(manifest: Manifest) -> bool:
    return manifest.name.endswith(TAR_SUFFIXES)


def _read(manifest: Manifest) -> Iterator[pa.Table]:
    field = manifest.source.audio_field

    def is_wanted(name: str) -> bool:
        return is_audio(name) and (not field or f".{field}" in name)

    sidecars: dict[str, bytes] = {}
    # The row that tells of a broken tar names no member.
    rows = [row for row in members(manifest.location, sidecars) if "member" not in row or is_wanted(row["member"])]
    for row in rows:
        if name := row.get("member"):
            record = _sidecar_record(sidecars.get(sample_key(name)))
            speaker_fields = field_names(record, manifest).get("speaker", [])
            row["speaker"] = (str(record[speaker_fields[0]]) if speaker_fields else None) or speaker_of(name)
            if manifest.with_fields and record:
                row["fields"] = own_fields([record], manifest)[0]
    if manifest.name == "audio_0.tar":
        _point_to_tarred_manifest(dirname(manifest.location))
    return manifest.tables(rows)


def _point_to_tarred_manifest(folder: str) -> None:
    if exists(f"{folder}/tarred_audio_manifest.json"):
        log.warning(
            "%s: taking each member of its tars whole. For the segments and speakers that "
            "tarred_audio_manifest.json lists, give the folder as the path.",
            folder,
        )


def _sidecar_record(content: bytes | None) -> Row:
    try:
        record = json.loads(content or b"{}")
    except (ValueError, RecursionError):
        return {}
    return record if isinstance(record, dict) else {}


FORMAT = CorpusFormat(read=_read, recognised_by=RecognisedBy.NAME, recognises_file=_recognises)
