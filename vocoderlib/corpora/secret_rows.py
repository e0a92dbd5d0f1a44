"""Rows whose address holds a secret are rejected as they are read, so that it reaches no log, report or manifest."""

import pyarrow as pa
import pyarrow.compute as pc

from vocoderlib.corpora.manifest import Row, rejection
from vocoderlib.utils.redaction import holds_secret, redacted

_TEXT_COLUMNS = ("path", "mel", "recording", "speaker", "member", "message")


def refused_secret(address: str | None) -> Row:
    message = (
        "an address in this row holds a password or a token, which would reach logs and reports. "
        "Take it out, and give it to fsspec through the environment"
    )
    return rejection("secret_in_address", message, path=address and redacted(address))


def without_secrets(table: pa.Table) -> pa.Table:
    suspect_columns = [name for name in _TEXT_COLUMNS if _may_hold_secret(table[name])]
    if not suspect_columns:
        return table
    rows = table.to_pylist()
    for row in rows:
        if holds_secret(row["path"] or "") or holds_secret(row["mel"] or ""):
            row |= refused_secret(row["path"])
        row |= {name: redacted(row[name]) for name in suspect_columns if row[name]}
    return pa.Table.from_pylist(rows, table.schema)


def _may_hold_secret(column: pa.ChunkedArray) -> bool:
    return column.null_count < len(column) and bool(pc.any(pc.match_substring_regex(column, "://.*[@=]")).as_py())
