"""The part of a page that is about the corpora. Its size does not grow with theirs."""

from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow as pa

from vocoderlib.config.filters import DROPPABLE
from vocoderlib.prepare.findings import LOCATION_COLUMNS, as_filter
from vocoderlib.prepare.rule import Rule
from vocoderlib.prepare.rules import RULES
from vocoderlib.prepare.summary import summary_rows
from vocoderlib.records.validation import FindingCount, Severity, Summary
from vocoderlib.reports.clip_table import Rows, clip_table, without_remedy
from vocoderlib.reports.fault_players import fault_players
from vocoderlib.reports.histograms import histograms
from vocoderlib.reports.measures import MEASURES, measured_values
from vocoderlib.store.measurements import SHARD_COLUMNS, with_every_measurement
from vocoderlib.utils.columns import labelled, numbers
from vocoderlib.utils.text import length_text

_RANKING = [rule.play.measurement for rule in RULES if rule.play]
_MOST_NAMED_CORPORA = 5
COLUMNS = list(dict.fromkeys([*SHARD_COLUMNS, *LOCATION_COLUMNS, *(each.column for each in MEASURES), *_RANKING]))
"""Those of the clips' columns that `data_section` reads."""


def data_section(clips: pa.Table, findings: pa.Table, summary: Summary) -> dict[str, Any]:
    """It can be stored as JSON."""
    clips = with_every_measurement(clips)
    measured = measured_values(clips)
    codes = dict.fromkeys(code for entry in summary.values() for code in entry.codes)
    by_code = {code: findings.filter(labelled(findings, "code", code)) for code in codes}
    worst_first = {code: _worst_first(code, numbers(found, "row"), clips) for code, found in by_code.items()}
    return {
        "corpora": summary_rows(summary),
        "findings": _finding_rows(summary, by_code),
        "players": fault_players(clips, worst_first),
        "histograms": histograms(clips, measured, list(summary)),
        "headings": [measure.heading for measure in measured],
        "clips": clip_table(clips, findings, worst_first, measured),
        "clip_count": len(clips),
        "code_counts": {code: len(found) for code, found in by_code.items()},
    }


def _rule(code: str) -> Rule | None:
    """None for a fault in reading or decoding."""
    return next((rule for rule in RULES if rule.code == code), None)


def _worst_first(code: str, rows: Rows, clips: pa.Table) -> Rows:
    rule = _rule(code)
    if not (rule and (worst := rule.play)):
        return rows
    values = numbers(clips, worst.measurement)[rows]
    return rows[np.argsort(values if worst.smallest else -np.abs(values), kind="stable")]


def _finding_rows(summary: Summary, by_code: dict[str, pa.Table]) -> list[dict[str, Any]]:
    """A finding that one corpus drops and another keeps has a row for each."""
    by_kind: dict[tuple[Severity, str], dict[str, FindingCount]] = defaultdict(dict)
    for corpus, entry in summary.items():
        for code, count in entry.codes.items():
            by_kind[count.severity, code][corpus] = count
    rows = []
    for (severity, code), counts in sorted(by_kind.items()):
        corpora = [f"{count.clips:,} in {corpus}" for corpus, count in counts.items()]
        if len(corpora) > _MOST_NAMED_CORPORA:
            corpora[_MOST_NAMED_CORPORA:] = [f"and {len(corpora) - _MOST_NAMED_CORPORA:,} more"]
        row = {
            "code": code,
            "severity": severity,
            "clips": sum(count.clips for count in counts.values()),
            "audio": length_text(sum(count.seconds for count in counts.values())),
            "corpora": ", ".join(corpora) if len(summary) > 1 else "",
            "remedy": _remedy(code, severity, by_code[code]),
            "is_droppable": code in DROPPABLE,
        }
        rows.append(row)
    return rows


def _remedy(code: str, severity: Severity, findings: pa.Table) -> str:
    if rule := _rule(code):
        return (as_filter(rule) if severity == "filtered" else rule).remedy
    return without_remedy(findings["message"][0].as_py())[1]
