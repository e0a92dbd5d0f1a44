"""Clips from records with named fields, whichever format held them."""

from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from vocoderlib.corpora.aliases import FIELD_AND_RANK, first_present, simple_name
from vocoderlib.corpora.manifest import Manifest, Row, refused_command
from vocoderlib.corpora.numbers import parse_numbers
from vocoderlib.corpora.times import TimeReader

_MAX_CHANNELS = 10**7


def field_names(names: Iterable[str], manifest: Manifest) -> dict[str, list[str]]:
    """For each field, the names among these that stand for it, best first."""
    own_path = manifest.source.audio_field
    matches = []
    for name in names:
        simple = simple_name(name)
        field, rank = FIELD_AND_RANK.get(simple, (None, 0))
        if own_path and simple == simple_name(own_path):
            matches.append((0, name, "path"))
        elif field and not (own_path and field == "path"):
            matches.append((rank, name, field))
    found: dict[str, list[str]] = {}
    for _, name, field in sorted(matches):
        found.setdefault(field, []).append(name)
    return found


def own_fields(records: list[Row], manifest: Manifest) -> list[Row]:
    """Each record without the fields that say where its audio is and how long."""
    fields = field_names(set().union(*records), manifest)
    times = {name for field in ("offset", "duration", "end", "frames") for name in fields.get(field, [])}
    kept = []
    for record in records:
        path_name = next((name for name in fields.get("path", []) if record.get(name) is not None), None)
        kept.append({name: value for name, value in record.items() if name and name != path_name and name not in times})
    return kept


def records_table(
    manifest: Manifest,
    lines: Sequence[int],
    records: list[Row],
    *,
    problems: dict[int, str] | None = None,
    decimal_comma: bool = False,
    **given: Any,
) -> pa.Table:
    """One row a record. `problems` holds, by index, why a record could not be parsed; `given` sets whole columns."""
    count, problems = len(records), problems or {}
    fields = field_names(set().union(*records), manifest)
    fields = {field: names for field, names in fields.items() if field not in given}
    columns: dict[str, Any] = {}
    rejected: dict[int, Row] = {}
    if "path" not in given:
        paths = first_present(records, fields["path"]) if "path" in fields else [None] * count
        if dict in set(map(type, paths)):
            records = [_with_nested_times(record, path) for record, path in zip(records, paths, strict=True)]
            fields = field_names(set().union(*records), manifest) | {"path": fields["path"]}
        columns["path"] = _paths(manifest, _texts(paths), problems, rejected)

    files = columns.get("path", pa.nulls(count))
    columns |= TimeReader(manifest, lines, records, fields, files, problems, decimal_comma).columns()
    if "channel" in fields and manifest.source.channel is None:
        columns["channel"] = _channels(first_present(records, fields["channel"]), problems, decimal_comma)
    if "speaker" in fields:
        columns["speaker"] = _texts(first_present(records, fields["speaker"]))
    if "mel" in fields:
        columns["mel"] = manifest.resolve(_texts(first_present(records, fields["mel"])))
    if manifest.with_fields and "fields" not in given:
        columns["fields"] = own_fields(records, manifest)

    rejected |= {index: {"code": "bad_row", "message": message} for index, message in problems.items()}
    if rejected:
        for name in ("code", "message"):
            columns[name] = [rejected[index][name] if index in rejected else None for index in range(count)]
    return manifest.table(count, line=lines, **columns | given)


def _with_nested_times(record: Row, audio: Any) -> Row:
    """SpeechBrain writes a segment as {"file": ..., "start": ..., "stop": ...}, and counts samples."""
    if not isinstance(audio, dict) or "file" not in audio:
        return record
    return record | {f"{name}_sample": audio[name] for name in ("start", "stop") if name in audio}


def _paths(manifest: Manifest, paths: pa.Array, problems: dict[int, str], rejected: dict[int, Row]) -> pa.Array:
    """Resolved, and null for a command."""
    for index in _where(pc.is_null(paths)):
        problems.setdefault(
            index, f"it names no audio file. Give it `{manifest.source.audio_field or 'audio_filepath'}`"
        )
    for index in _where(pc.match_substring_regex(paths, "[\ufffd\\x00]")):
        problems[index] = "its path holds bytes that are not UTF-8 text. Save the manifest as UTF-8"
    is_command = pc.match_substring_regex(paths, r"^pipe:|\|$|::.*://|://.*::")
    for index in _where(is_command):
        rejected[index] = refused_command(paths[index].as_py())
    return manifest.resolve(pc.if_else(is_command, None, paths) if rejected else paths)


def _channels(values: list[Any], problems: dict[int, str], decimal_comma: bool) -> pa.Array:
    numbers = parse_numbers(values, decimal_comma)
    in_range = pc.and_(pc.greater_equal(numbers, 0), pc.less(numbers, _MAX_CHANNELS))
    sound = pc.and_(in_range, pc.equal(pc.floor(numbers), numbers))
    for index in _where(pc.invert(sound)):
        problems.setdefault(
            index, f"its channel is {str(values[index])[:40]!r}. Give a whole number from 0, or set `channel`"
        )
    return pc.if_else(sound, numbers, None)


def _where(mask: pa.Array) -> list[int]:
    indices: list[int] = pc.indices_nonzero(mask).to_pylist()
    return indices


def _texts(values: list[Any]) -> pa.Array:
    try:
        texts = pa.array(values, pa.int64() if type(values[0]) is int else pa.string()).cast(pa.string())
    except (pa.ArrowException, UnicodeError, OverflowError):
        texts = pa.array(map(_text, values), pa.string())
    texts = pc.utf8_trim_whitespace(texts)
    return pc.if_else(pc.equal(texts, ""), None, texts)


def _text(value: Any) -> str | None:
    if isinstance(value, dict):  # Hugging Face writes audio as {"path": ...}, and SpeechBrain as {"file": ...}
        value = value.get("path", value.get("file"))
    return None if value is None or isinstance(value, list) else str(value).encode(errors="replace").decode()
