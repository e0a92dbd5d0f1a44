"""The table of clips: the worst of each finding, and the extremes of each measurement."""

import math
from collections import defaultdict
from posixpath import basename
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vocoderlib.prepare.findings import LOCATION_COLUMNS
from vocoderlib.reports.measures import Measure, Values
from vocoderlib.utils.columns import numbers
from vocoderlib.utils.redaction import redacted

Rows = NDArray[np.int64]
_MOST_CLIPS = 1000
_MOST_FOR_FINDINGS = 800
_EXTREMES = 10  # at each end of each measurement
_LONGEST_TEXT = 400
_SEVERITIES = ["error", "warning", "filtered"]  # what the user chose to leave out is the least news


def clip_table(
    clips: pa.Table, findings: pa.Table, worst_first: dict[str, Rows], measured: dict[Measure, Values]
) -> list[dict[str, Any]]:
    """`worst_first` has the rows of the clips that have each finding."""
    rows = _chosen_rows(len(clips), worst_first, measured)
    found = defaultdict(list)
    for finding in findings.filter(np.isin(numbers(findings, "row"), rows)).to_pylist():
        what, _ = without_remedy(finding["message"])
        found[finding["row"]].append({"code": finding["code"], "severity": finding["severity"], "text": _cut(what)})

    def severity(row: int) -> int:
        return min((_SEVERITIES.index(finding["severity"]) for finding in found[row]), default=len(_SEVERITIES))

    rows.sort(key=severity)
    places = clips.select([*LOCATION_COLUMNS, "offset"]).take(np.array(rows, np.int64)).to_pylist()
    return [
        {
            "row": row,
            **named(place),
            "findings": found[row],
            "cells": [_cell(measure, values[row]) for measure, values in measured.items()],
        }
        for row, place in zip(rows, places, strict=True)
    ]


def _chosen_rows(count: int, worst_first: dict[str, Rows], measured: dict[Measure, Values]) -> list[int]:
    """The worst clip of each finding comes before the second worst of any."""
    quota = _MOST_CLIPS if count <= _MOST_CLIPS else _MOST_FOR_FINDINGS // max(len(worst_first), 1)
    ranked = [(rank, row) for rows in worst_first.values() for rank, row in enumerate(rows[:quota].tolist())]
    chosen = [row for _, row in sorted(ranked)]
    if count <= _MOST_CLIPS:
        return list(dict.fromkeys([*chosen, *range(count)]))
    for values in measured.values():
        for signed in (values, -values):  # NaN sorts last in both
            extremes = np.argpartition(signed, _EXTREMES)[:_EXTREMES]
            chosen += extremes[~np.isnan(values[extremes])].tolist()
    return list(dict.fromkeys(chosen))


def named(clip: dict[str, Any]) -> dict[str, str]:
    """Its corpus, its short name, and where to find it."""
    path = clip["path"] or clip["manifest"]
    name = basename(clip["member"] or path)
    if clip["offset"]:
        name += f" at {clip['offset']:g} s"
    places = [] if path == clip["manifest"] and clip["line"] is not None else [path]
    if clip["line"] is not None:
        places.append(f"{clip['manifest']}:{clip['line']}")
    return {"corpus": clip["corpus"], "name": _cut(name), "place": _cut(", in ".join(places))}


def without_remedy(message: str) -> tuple[str, str]:
    """What is wrong, and the remedy, which is a message's last sentence."""
    what, _, remedy = message.rpartition(". ")
    return (what, remedy) if what else (message, "")


def _cut(text: str) -> str:
    text = redacted(text)
    return text if len(text) <= _LONGEST_TEXT else f"{text[: _LONGEST_TEXT // 2]} … {text[-_LONGEST_TEXT // 2 :]}"


def _cell(measure: Measure, value: float) -> str:
    return "" if math.isnan(value) else f"{value:{measure.format}}"
