"""Lhotse's cuts, which the `lhotse` and `shar` formats both read."""

from collections.abc import Callable, Iterator
from typing import Any

from vocoderlib.corpora.json_records import json_chunks
from vocoderlib.corpora.manifest import Manifest, Row, rejection
from vocoderlib.errors import DataError, missing_extra
from vocoderlib.utils.locations import is_transient


def cut_rows(manifest: Manifest, locate: Callable[[Any], Iterator[Row]]) -> Iterator[Row]:
    """The rows that `locate` makes of each cut, or a rejection for a cut that cannot be used."""
    try:
        from lhotse.serialization import deserialize_item
    except ImportError:
        raise DataError(missing_extra(f"{manifest.location}: reading Lhotse manifests", "lhotse")) from None

    for lines, records, problems in json_chunks(manifest.location):
        for index, (line, record) in enumerate(zip(lines, records, strict=True)):
            try:
                if index in problems:
                    raise ValueError(problems[index])
                item = deserialize_item(record)
                cut = item.to_cut() if hasattr(item, "sources") else item
                rows = list(locate(cut))
                if manifest.with_fields:
                    pieces = cut_pieces(manifest, cut)
                    rows = [row | {"fields": _own_fields(piece)} for row, piece in zip(rows, pieces, strict=False)]
            except Exception as error:  # Lhotse tells of bad input by assertions and by whatever breaks
                if isinstance(error, OSError) and is_transient(error):
                    raise
                rows = [rejection("bad_row", f"it is no usable Lhotse cut or recording: {str(error)[:300]}")]
            channel = {} if manifest.source.channel is None else {"channel": manifest.source.channel}
            yield from (row | channel | {"line": line} for row in rows)


def cut_pieces(manifest: Manifest, cut: Any) -> list[Any]:
    """The cut itself, or with `trim_to_supervisions` a cut for each supervision."""
    if not manifest.source.trim_to_supervisions:
        return [cut]
    if not (pieces := list(cut.trim_to_supervisions(keep_overlapping=False))):
        raise ValueError("it has no supervisions to trim to")
    return pieces


def _own_fields(cut: Any) -> Row:
    """The cut's custom fields, the text of its supervisions in order, and what else those agree on."""
    supervisions = sorted(cut.supervisions, key=lambda supervision: supervision.start)
    labels = [
        {"speaker": each.speaker, "language": each.language, "gender": each.gender} | _plain_custom(each)
        for each in supervisions
    ]
    fields = _plain_custom(cut)
    if texts := [each.text for each in supervisions if each.text is not None]:
        fields["text"] = " ".join(texts)
    for name, value in labels[0].items() if labels else ():
        if value is not None and all(other.get(name) == value for other in labels):
            fields[name] = value
    return fields


def _plain_custom(item: Any) -> Row:
    """Without recordings and arrays, which Lhotse loads from elsewhere."""
    custom = getattr(item, "custom", None) or {}
    return {name: value for name, value in custom.items() if isinstance(value, str | int | float | list | dict)}


def sole_speaker(cut: Any) -> str | None:
    speakers = {supervision.speaker for supervision in cut.supervisions}
    if len(speakers) != 1 or None in speakers:
        return None
    return str(speakers.pop())
