"""Histograms of the clips' measurements, with a strip for each corpus. Every clip is in a bar that can be seen."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vocoderlib.reports.axes import axis_for
from vocoderlib.reports.measures import Measure, Values
from vocoderlib.utils.columns import Mask, labelled

_BINS = 40
_MOST_STRIPS = 10
_MOST_RATES = 12  # each has its own bar and label
_LOGARITHMIC_FROM = 50


def histograms(clips: pa.Table, measured: dict[Measure, Values], corpora: list[str]) -> list[dict[str, Any]]:
    strips = _strips(clips, corpora)
    return [_histogram(measure, values, strips) for measure, values in measured.items()]


def _strips(clips: pa.Table, corpora: list[str]) -> dict[str, Mask]:
    named = corpora if len(corpora) <= _MOST_STRIPS else corpora[: _MOST_STRIPS - 1]
    strips = {name: labelled(clips, "corpus", name) for name in named}
    if others := len(corpora) - len(named):
        strips[f"{others:,} others"] = ~np.any(list(strips.values()), axis=0)
    return strips


def _histogram(measure: Measure, values: Values, strips: dict[str, Mask]) -> dict[str, Any]:
    is_known = ~np.isnan(values)
    known = values[is_known]
    rates = np.unique(known) if measure.column == "source_rate" else np.empty(0)
    if 0 < len(rates) <= _MOST_RATES:
        bins = np.searchsorted(rates, known)
        labels = [f"{rate:g}" for rate in rates]
        ticks = [(100 * (place + 0.5) / len(labels), label) for place, label in enumerate(labels)]
    else:
        axis = axis_for(float(known.min()), float(known.max()), _LOGARITHMIC_FROM)
        edges = (np.geomspace if axis.is_logarithmic else np.linspace)(axis.low, axis.high, _BINS + 1)
        bins = np.digitize(known, edges[1:-1])
        labels = [f"{edges[place]:{measure.format}} to {edges[place + 1]:{measure.format}}" for place in range(_BINS)]
        ticks = axis.ticks
    return {
        "title": measure.heading,
        "note": measure.meaning,
        "ticks": ticks,
        "strips": [
            {"name": name, "bars": _bars(bins[rows[is_known]], labels, measure.unit)} for name, rows in strips.items()
        ],
    }


def _bars(bins: NDArray[np.intp], labels: list[str], unit: str) -> list[dict[str, Any]]:
    """Places and sizes are percentages of the strip."""
    counts = np.bincount(bins, minlength=len(labels)).tolist()
    width = min(90 / len(labels), 6)
    return [
        {
            "left": round(100 * (place + 0.5) / len(labels) - width / 2, 2),
            "width": round(width, 2),
            "height": round(100 * count / max(counts), 1),
            "text": f"{labels[place]} {unit}".strip() + (": 1 clip" if count == 1 else f": {count:,} clips"),
        }
        for place, count in enumerate(counts)
        if count
    ]
