"""JSON Lines as NeMo writes them, its tarred sets included, and JSON arrays."""

from collections.abc import Iterator

import pyarrow as pa

from vocoderlib.corpora.formats import CorpusFormat, RecognisedBy
from vocoderlib.corpora.json_records import json_chunks, looks_like_json
from vocoderlib.corpora.manifest import Manifest
from vocoderlib.corpora.records import records_table
from vocoderlib.corpora.tarred_sets import is_tarred, read_tarred


def _recognises(manifest: Manifest) -> bool:
    return looks_like_json(manifest.opening)


def _read(manifest: Manifest) -> Iterator[pa.Table]:
    if is_tarred(manifest):
        return read_tarred(manifest)
    return _read_plain(manifest)


def _read_plain(manifest: Manifest) -> Iterator[pa.Table]:
    for lines, records, problems in json_chunks(manifest.location):
        yield records_table(manifest, lines, records, problems=problems)


FORMAT = CorpusFormat(read=_read, recognised_by=RecognisedBy.SYNTAX, recognises_file=_recognises)
