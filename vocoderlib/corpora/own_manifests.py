"""Clips written back as a NeMo manifest, with whatever else their rows held."""

import json
from collections.abc import Iterable, Iterator
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from vocoderlib.corpora.manifest import TIME_DECIMALS, Row
from vocoderlib.utils.columns import BATCH_ROWS


def manifest_entries(clips: pa.Table) -> Iterator[Row]:
    """The clips were read with their fields, and have a column `seconds`."""
    columns = clips.select(["path", "seconds", "offset", "channel", "member", "speaker", "mel", "fields"])
    has_speakers = pc.count_distinct(clips["speaker"]).as_py() > 1  # a lone one may be a folder's name, such as wavs
    for batch in columns.to_batches(BATCH_ROWS):
        for clip in batch.to_pylist():
            duration = clip["seconds"] and round(clip["seconds"], TIME_DECIMALS)
            where = {"audio_filepath": clip["path"], "duration": duration}
            where |= {name: clip[name] for name in ("offset", "channel", "member") if clip[name] is not None}
            if clip["mel"] is not None:
                where["mel_filepath"] = clip["mel"]
            own = {name: value for name, value in json.loads(clip["fields"] or "{}").items() if name not in where}
            if has_speakers and clip["speaker"] is not None:
                own.setdefault("speaker", clip["speaker"])
            yield where | own


def write_manifest(file: IO[bytes], entries: Iterable[Row]) -> None:
    file.writelines(
        json.dumps(entry, ensure_ascii=False).encode(errors="backslashreplace") + b"\n" for entry in entries
    )
