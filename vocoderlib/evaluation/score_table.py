"""Evaluation scores as a table."""

from typing import Any

from vocoderlib.config.metrics import METRICS, Metric

FLOOR = "griffin-lim"
CEILING = "recordings"
TAKEN_NAMES = (FLOOR, CEILING, "corpus", "metric")
"""The table has columns of these names, so no model may."""
ByModel = dict[str, dict[str, Any]]


def score_rows(scores: list[dict[str, Any]]) -> list[dict[str, str]]:
    """A row for each corpus and metric, and a column for each model."""
    return [row for row, _ in marked_score_rows(scores)]


def marked_score_rows(scores: list[dict[str, Any]]) -> list[tuple[dict[str, str], str | None]]:
    """Each row, with the model that has its best value."""
    rows = []
    for corpus in dict.fromkeys(entry["corpus"] for entry in scores):
        by_model = {entry["model"]: entry for entry in scores if entry["corpus"] == corpus}
        rows += _corpus_rows(corpus, by_model)
    return rows


def _corpus_rows(corpus: str, by_model: ByModel) -> list[tuple[dict[str, str], str | None]]:
    """Only the first row names the corpus."""
    rows = []
    for metric, about in METRICS.items():
        if any(metric in entry["metrics"] for entry in by_model.values()):
            arrow = "↑" if about.higher_is_better else "↓"
            cells = {model: _cell(entry["metrics"].get(metric)) for model, entry in by_model.items()}
            rows.append(({"corpus": "", "metric": f"{about.title} {arrow}"} | cells, _best(metric, by_model)))
    speeds = {model: entry["times_real_time"] for model, entry in by_model.items()}
    cells = {model: "-" if speed is None else f"{speed:,.1f}" for model, speed in speeds.items()}
    rows.append(({"corpus": "", "metric": "x real time ↑"} | cells, None))
    clips = next(iter(by_model.values()))["clips"]
    first_row, _ = rows[0]
    first_row["corpus"] = f"{corpus} (1 clip)" if clips == 1 else f"{corpus} ({clips} clips)"
    return rows


def _best(metric: Metric, by_model: ByModel) -> str | None:
    """None where there is a tie, or nothing to compare. The recordings do not compete."""
    rivals = {model: entry for model, entry in by_model.items() if model != CEILING and metric in entry["metrics"]}
    if METRICS[metric].depends_on_rate and len({entry.get("sample_rate") for entry in rivals.values()}) > 1:
        return None
    means = {model: entry["metrics"][metric]["mean"] for model, entry in rivals.items()}
    values = sorted((mean for mean in means.values() if mean is not None), reverse=METRICS[metric].higher_is_better)
    if len(values) < 2 or values[0] == values[1]:
        return None
    return next(model for model, mean in means.items() if mean == values[0])


def _cell(score: dict[str, Any] | None) -> str:
    """Such as `3.120 ±0.045 (2 unscored)`."""
    if not score:
        return "-"
    text = "-" if score["mean"] is None else with_margin(score["mean"], score["margin"])
    if score["unscored"]:
        text += f" ({score['unscored']} unscored)"
    return text


def with_margin(mean: float, margin: float | None) -> str:
    decimals = _decimals(mean)
    return f"{mean:.{decimals}f}" if margin is None else f"{mean:.{decimals}f} ±{margin:.{decimals}f}"


def _decimals(value: float) -> int:
    if abs(value) >= 100:
        return 0
    return 1 if abs(value) >= 10 else 3
