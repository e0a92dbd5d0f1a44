"""Lhotse CutSets and RecordingSets."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any

import pyarrow as pa

from vocoderlib.audio.lhotse_sources import audio_sources
from vocoderlib.corpora.cuts import cut_pieces, cut_rows, sole_speaker
from vocoderlib.corpora.formats import CorpusFormat, RecognisedBy
from vocoderlib.corpora.json_records import looks_like_json
from vocoderlib.corpora.manifest import Manifest, Row, is_command, refused_command
from vocoderlib.corpora.secret_rows import refused_secret
from vocoderlib.utils.locations import signature
from vocoderlib.utils.redaction import holds_secret

_RECORDING_OR_CUT = re.compile(r'"sources"\s*:\s*\[\s*\{|"type"\s*:\s*"\w+Cut"')


def _recognises(manifest: Manifest) -> bool:
    return looks_like_json(manifest.opening) and bool(_RECORDING_OR_CUT.search(manifest.opening))


def _read(manifest: Manifest) -> Iterator[pa.Table]:
    resolve = lru_cache(maxsize=1024)(manifest.resolve_one)
    return manifest.tables(cut_rows(manifest, lambda cut: _located(manifest, cut, resolve)))


def _with_custom_audio(cut: Any, field: str) -> Any:
    """The same stretch of time, in the recording that a custom field holds."""
    if hasattr(cut, "tracks"):
        return replace(cut, tracks=[replace(track, cut=_with_custom_audio(track.cut, field)) for track in cut.tracks])
    if not hasattr(cut, "start") or type(cut).__name__ == "PaddingCut":
        return cut
    custom = cut.custom or {}
    if not hasattr(custom.get(field), "sources"):
        raise ValueError(f"it has no recording in the custom field '{field}'")
    whole = custom[field].to_cut()
    if custom.get(f"{field}_unaligned"):
        return whole
    return replace(
        whole, start=cut.start, duration=cut.duration, channel=custom.get(f"{field}_channel_selector", whole.channel)
    )


def _located(manifest: Manifest, whole: Any, resolve: Callable[[str], str]) -> Iterator[Row]:
    for piece in cut_pieces(manifest, whole):
        field = manifest.source.audio_field
        cut = _with_custom_audio(piece, field) if field and field != "recording" else piece
        if not cut.has_recording:
            raise ValueError("it has features but no recording")
        yield {"speaker": sole_speaker(piece)} | (_as_plain_file(cut, resolve) or _for_lhotse_to_load(cut, resolve))


def _as_plain_file(cut: Any, resolve: Callable[[str], str]) -> Row | None:
    """Most cuts are a stretch of one file, which is then decoded once for all of them."""
    recording = None if hasattr(cut, "tracks") else getattr(cut, "recording", None)
    if recording is None or recording.transforms:
        return None
    channels = cut.channel if isinstance(cut.channel, list) else [cut.channel]
    source = next((source for source in recording.sources if set(channels) <= set(source.channels)), None)
    if source is None or 1 < len(channels) < len(source.channels) or source.type not in ("file", "url", "command"):
        return None
    if source.type == "command" or is_command(source.source):
        return refused_command(source.source)
    return {
        "path": resolve(source.source),
        "offset": None if (cut.start, cut.duration) == (0, recording.duration) else cut.start,
        "duration": cut.duration,
        "channel": source.channels.index(channels[0]) if len(channels) < len(source.channels) else None,
        "recording": resolve(str(recording.sources[0].source)),
    }


def _for_lhotse_to_load(cut: Any, resolve: Callable[[str], str]) -> Row:
    description = cut.drop_supervisions().to_dict()
    paths = []
    for source in audio_sources(description):
        if source["type"] == "command" or is_command(str(source["source"])):
            return refused_command(source["source"])
        if source["type"] not in ("file", "url"):
            raise ValueError(f"its audio has the source type '{source['type']}'. For Shar, give the folder")
        source["source"] = resolve(source["source"])
        if holds_secret(source["source"]):
            return refused_secret(source["source"])
        paths.append(source["source"])
    if not paths:
        raise ValueError("it is padding, with no audio")
    try:
        signatures = [signature(path) for path in paths]
    except FileNotFoundError as error:
        return {"path": error.filename or paths[0]}  # to be reported as missing, like any file
    return {
        "path": paths[0],
        "recording": paths[0],
        "duration": cut.duration,
        "container": "cut",
        "member": cut.id,
        "size": round(2 * cut.duration * cut.sampling_rate),
        "cut": json.dumps({"cut": description, "files": signatures}),
    }


FORMAT = CorpusFormat(read=_read, recognised_by=RecognisedBy.CONTENT, recognises_file=_recognises)
