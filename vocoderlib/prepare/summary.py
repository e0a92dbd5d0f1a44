"""What each corpus kept and lost, and why."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from vocoderlib.records.validation import CorpusSummary, FindingCount, Summary
from vocoderlib.utils.columns import with_columns
from vocoderlib.utils.text import length_text


def summarise(clips: pa.Table, findings: pa.Table, names: list[str]) -> Summary:
    """Count each corpus's clips and seconds, before and after the findings."""
    seconds = pc.fill_null(pc.coalesce(clips["seconds"], clips["duration"]), 0.0)
    read = pa.table({"corpus": clips["corpus"].cast(pa.string()), "seconds": seconds})
    summary = {name: CorpusSummary() for name in names}
    for total in _totals(read, "corpus"):
        count, length = total["seconds_count"], total["seconds_sum"]
        summary[total["corpus"]] = CorpusSummary(rows=count, accepted=count, seconds_read=length, seconds=length)

    kinds = {name: findings[name].cast(pa.string()) for name in ("severity", "code")}
    found = with_columns(read.take(findings["row"]), **kinds)
    for total in _totals(found, "corpus", "severity", "code"):
        count = FindingCount(total["severity"], total["seconds_count"], total["seconds_sum"])
        summary[total["corpus"]].add(total["code"], count)
    return summary


def _totals(table: pa.Table, *keys: str) -> list[dict[str, Any]]:
    groups = table.group_by(list(keys), use_threads=False)
    totals: list[dict[str, Any]] = groups.aggregate([("seconds", "sum"), ("seconds", "count")]).to_pylist()
    return totals


def summary_rows(summary: Summary) -> list[dict[str, str]]:
    return [
        {
            "corpus": name,
            "clips read": f"{entry.rows:,}",
            "audio read": length_text(entry.seconds_read),
            "rejected": f"{entry.rejected:,}",
            "filtered": f"{entry.filtered:,}",
            "clips kept": f"{entry.accepted:,}",
            "audio kept": length_text(entry.seconds),
        }
        for name, entry in summary.items()
    ]


def code_rows(summary: Summary) -> list[dict[str, str]]:
    return [
        {
            "corpus": name,
            "finding": code,
            "severity": found.severity,
            "clips": f"{found.clips:,}",
            "audio": length_text(found.seconds),
        }
        for name, entry in summary.items()
        for code, found in entry.codes.items()
    ]
