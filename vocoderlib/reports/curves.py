"""The curves of a run. Their cost does not grow with its length."""

import math
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from vocoderlib.reports.axes import Axis, axis_for, linear_axis
from vocoderlib.reports.page import render
from vocoderlib.training.metrics_file import Means, Row

_POINTS = 300
_ROWS_A_POINT = 16
_MOST_LINES = 10
_LOGARITHMIC_FROM = 20
_MOST_DOTTED = 30
_PICTURE_ROW_PIXELS = 340


class _Panel(NamedTuple):
    title: str
    note: str
    prefix: str
    """Its lines are the columns that start with this and end with `suffix`, and are named by what lies between."""
    suffix: str = ""
    starts_at_zero: bool = False


_VALIDATION = _Panel(
    "Validation mel error",
    "On held-out clips, after each epoch. Lower is closer, which may not sound better.",
    "val_loss",
)
_OF_STEPS = (
    _Panel("Generator losses", "The terms that the generator lowers. Adversarial ones need not fall.", "g_loss_"),
    _Panel("Discriminator losses", "Near 0, a discriminator tells every output from a recording.", "d_loss_"),
    _Panel("Gradient norms", "Before clipping. A steady climb is a sign of divergence.", "grad_norm_", "_pre_clip"),
    _Panel("Learning rate", "The size of each update.", "lr", starts_at_zero=True),
    _Panel("Steps a second", "A drop may be slow storage, or another job.", "steps_per_second", starts_at_zero=True),
)


def curves(history: list[Row], metrics_file: Path) -> list[dict[str, Any]]:
    """Those that have any points yet."""
    rows = sampled_rows(metrics_file)
    steps = linear_axis(0, max((row["step"] for row in (*history, *rows)), default=0) or 1)
    charts = [_chart(_VALIDATION, history, steps), *(_chart(panel, rows, steps) for panel in _OF_STEPS)]
    return [chart for chart in charts if chart]


def curves_picture(charts: list[dict[str, Any]]) -> bytes:
    """As an SVG image, for pages that take no HTML."""
    return render("curves.svg.jinja", curves=charts, height=_PICTURE_ROW_PIXELS * math.ceil(len(charts) / 2))


def sampled_rows(path: Path) -> list[Row]:
    """metrics.csv in equal parts, with the means of each part's first rows. It can be hundreds of megabytes."""
    if not path.is_file():
        return []
    with path.open("rb") as file:
        columns = file.readline().decode(errors="replace").strip().split(",")
        first, size = file.tell(), file.seek(0, 2)
        bounds = [first + (size - first) * part // _POINTS for part in range(_POINTS + 1)]
        rows = []
        means = Means()
        for start, end in pairwise(dict.fromkeys(bounds)):
            file.seek(start - 1)
            file.readline()  # a row belongs to the part in which it starts
            for line in islice(iter(file.readline, b""), _ROWS_A_POINT):
                if file.tell() - len(line) >= end:
                    break
                means.add(_parsed(columns, line))
            rows.append(means.take())
    return [row for row in rows if "step" in row]


def _parsed(columns: list[str], line: bytes) -> Row:
    """Empty for a line that is being written, or that a crash tore."""
    try:
        row = {name: float(cell) for name, cell in zip(columns, line[:-1].split(b","), strict=True) if cell}
    except ValueError:
        return {}
    return row if line.endswith(b"\n") else {}


def _chart(panel: _Panel, rows: list[Row], steps: Axis) -> dict[str, Any] | None:
    names = dict.fromkeys(name for row in rows for name in row)
    lines: dict[str, list[tuple[float, float]]] = {}
    for name in names:
        if name.startswith(panel.prefix) and name.endswith(panel.suffix) and len(lines) < _MOST_LINES:
            label = name.removeprefix(panel.prefix).removesuffix(panel.suffix).removeprefix("/")
            lines[label] = [(row["step"], row[name]) for row in rows if math.isfinite(row.get(name, math.nan))]
    if len(lines) == 2 and "" in lines:  # one corpus is the whole
        del lines[""]
    lines = {label: points for label, points in lines.items() if points}
    if not lines:
        return None
    values = [value for points in lines.values() for _, value in points]
    axis = axis_for(0 if panel.starts_at_zero else min(values), max(values), _LOGARITHMIC_FROM)
    return {
        "title": panel.title,
        "note": panel.note,
        "x": steps,
        "y": axis,
        "lines": [
            {
                "label": label or ("all, by share" if len(lines) > 1 else ""),
                "points": " ".join(f"{steps.place(step)},{100 - axis.place(value):.2f}" for step, value in points),
                "last": f"{points[-1][1]:.3g}",
                "is_dotted": len(points) <= _MOST_DOTTED,
            }
            for label, points in lines.items()
        ],
    }
