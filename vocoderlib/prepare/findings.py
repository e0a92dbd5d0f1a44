"""Applying the rules to measured clips, and writing out what they find."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from vocoderlib.audio import MISSING
from vocoderlib.config.data import Checks
from vocoderlib.prepare.rule import Clips, Rule
from vocoderlib.prepare.rules import RULES
from vocoderlib.store.measurements import index_schema
from vocoderlib.utils.columns import LABEL, Mask, labelled, lookup_rows, numbers, repeated, with_columns
from vocoderlib.workdir import Workdir

log = logging.getLogger(__name__)
FINDINGS = pa.schema({"row": pa.int64(), "severity": LABEL, "code": LABEL, "message": LABEL})
"""`row` is the clip's place in its table. A message ends with its remedy."""
LOCATION_COLUMNS = ["corpus", "manifest", "line", "path", "member"]
_LEVELS = pa.schema({
    "code": pa.string(), "excluded": pa.bool_(), "duration": pa.float64(), "seconds": pa.float64(),
    "peak": pa.float32(), "swing": pa.float32(),
})  # fmt: skip
_BATCH_ROWS = 2**16  # bounds the memory that messages take as Python strings


def attach(clips: pa.Table, keys: NDArray[np.uint64], measurements: pa.Table) -> pa.Table:
    """Give each clip its measurements. One that has none, and no fault as a row, had no file."""
    measured = lookup_rows(keys, measurements.select(index_schema().names))
    has_no_file = pc.and_(measured["key"].is_null(), clips["code"].is_null())
    columns = {name: measured[name] for name in measured.column_names}
    columns["key"] = keys
    columns["code"] = pc.if_else(has_no_file, "missing", pc.coalesce(clips["code"], measured["code"]))
    columns["message"] = pc.if_else(has_no_file, MISSING, pc.coalesce(clips["message"], measured["message"]))
    return with_columns(clips, **columns)


def apply_rules(clips: Clips) -> pa.Table:
    """Give the findings, and clear `clips.accepted` for each clip that is rejected or filtered.

    Such a clip has that one finding, and no warnings. Warnings come last; otherwise the order is that of the clips.
    """
    tables = [_failures_to_decode(clips)]
    for rule in RULES:
        if rule.test is None or (rule.needs == "model" and not clips.has_model):
            continue
        found = rule.test(clips) & clips.accepted
        is_dropped = clips.drops(rule.code)
        for applied, chosen in ((rule, found & ~is_dropped), (as_filter(rule), found & is_dropped)):
            rows = np.flatnonzero(chosen)
            for start in range(0, len(rows), _BATCH_ROWS):
                tables.append(_findings_of(applied, clips, rows[start : start + _BATCH_ROWS]))
            if applied.severity != "warning":
                clips.accepted[rows] = False

    findings = pa.concat_tables(tables)
    rows = numbers(findings, "row")
    is_warning = labelled(findings, "severity", "warning")
    is_kept = ~is_warning | clips.accepted[rows]
    order = np.lexsort((rows, is_warning))
    return findings.take(order[is_kept[order]])


def find_rejections(rows: list[dict[str, Any]], checks: Checks) -> list[str | None]:
    """Return the finding by which `apply_rules` would reject each decoded clip, from what a `LevelMeter` measured."""
    clips = Clips(pa.Table.from_pylist(rows, _LEVELS), checks, {}, None)
    messages: list[str | None] = [None] * len(rows)
    for rule in RULES:
        if rule.test and rule.severity == "error" and rule.needs == "audio":
            for row in np.flatnonzero(rule.test(clips)).tolist():
                messages[row] = messages[row] or f"{rule.text(clips, row)} [{rule.code}]"
    return messages


def log_downmix(subject: str, clip_count: int) -> None:
    if clip_count:
        log.info(
            "%s: %s clips with several channels are downmixed to mono. Set `channel` to take one channel instead.",
            subject,
            f"{clip_count:,}",
        )


def log_downmixed_corpora(clips: pa.Table) -> None:
    corpora = clips["corpus"].filter(numbers(clips, "channels") > 1).cast(pa.string())
    for entry in pc.value_counts(corpora).to_pylist():
        log_downmix(f"Corpus '{entry['values']}'", entry["counts"])


def as_filter(rule: Rule) -> Rule:
    """A warning, for a corpus that drops the clips that have it."""
    if rule.severity != "warning":
        return rule
    return replace(rule, severity="filtered", remedy=f"Take `{rule.code}` out of `drop` to keep such clips")


def _failures_to_decode(clips: Clips) -> pa.Table:
    rows = np.flatnonzero(~clips.accepted)
    failed = clips.table.select(["code", "message"]).take(rows)
    columns = [rows, repeated("error", len(rows)), failed["code"].cast(LABEL), failed["message"].cast(LABEL)]
    return pa.table(columns, schema=FINDINGS)


def _findings_of(rule: Rule, clips: Clips, rows: NDArray[np.int64]) -> pa.Table:
    messages = pa.array([rule.text(clips, row) for row in rows.tolist()], pa.string())
    return finding_rows(rule, rows, messages.dictionary_encode())


def finding_rows(rule: Rule, rows: NDArray[np.int64], messages: pa.Array) -> pa.Table:
    columns = [rows, repeated(rule.severity, len(rows)), repeated(rule.code, len(rows)), messages]
    return pa.table(columns, schema=FINDINGS)


def described(findings: pa.Table, clips: pa.Table) -> pa.Table:
    """Findings with the corpus, manifest, line and file of each. A row that names no file is given its manifest's."""
    where = clips.select(LOCATION_COLUMNS).take(findings["row"])
    path = pc.coalesce(where["path"], where["manifest"].cast(pa.large_string()))
    return with_columns(
        where, path=path, severity=findings["severity"], code=findings["code"], message=findings["message"]
    )


def as_line(finding: dict[str, Any]) -> str:
    """`manifest:line: file: message [code]`."""
    parts = []
    if finding["line"] is not None:
        parts.append(f"{finding['manifest']}:{finding['line']}")
    if finding["path"] != finding["manifest"] or not parts:
        member = f" ({finding['member']})" if finding["member"] else ""
        parts.append(finding["path"] + member)
    parts.append(f"{finding['message']} [{finding['code']}]")
    return ": ".join(parts)


def write_findings_csv(workdir: Workdir, findings: pa.Table, clips: pa.Table) -> None:
    starts = range(0, max(len(findings), 1), _BATCH_ROWS)  # with no findings, the header is still written
    with workdir.create_writer(workdir.root) as writer, writer.open(workdir.findings.name) as file:
        write_csv(file, (described(findings.slice(start, _BATCH_ROWS), clips) for start in starts))


def write_csv(file: IO[bytes], batches: Iterable[pa.Table]) -> None:
    for index, batch in enumerate(batches):
        names = [field.name for field in batch.schema if not pa.types.is_primitive(field.type)]
        texts = {name: _without_formulas(batch[name]) for name in names}
        options = pyarrow.csv.WriteOptions(include_header=index == 0)
        pyarrow.csv.write_csv(with_columns(batch, **texts), file, options)


def _without_formulas(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A leading quote keeps a spreadsheet from running a name as a formula."""
    return pc.replace_substring_regex(column.cast(pa.string()), r"^([=+\-@\t\r])", r"'\1")


def clips_having(findings: pa.Table, column: str, label: str, count: int) -> Mask:
    """Which of `count` clips have a finding with this severity or code."""
    having = np.zeros(count, bool)
    having[numbers(findings, "row")[labelled(findings, column, label)]] = True
    return having
