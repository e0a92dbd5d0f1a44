"""An evaluation's verdicts, and the clips that it left out, in sentences."""

from typing import Any

from vocoderlib.config.metrics import METRICS
from vocoderlib.evaluation.score_table import FLOOR, with_margin

_REASONS = {
    "unreadable": "that cannot be read",
    "rejected": "that `check` rejects",
    "trained_on": "that a model was trained on",
    "no_output": "that a folder has no usable file for",
}


def verdicts(differences: list[dict[str, Any]]) -> dict[str, list[str]]:
    """Under a heading for each pair of models and corpus, a sentence for each metric.

    Griffin-Lim is the rival only of a model that has no other.
    """
    between_models = [entry for entry in differences if entry["against"] != FLOOR]
    sentences: dict[str, list[str]] = {}
    for entry in between_models or differences:
        heading = f"{entry['model']} against {entry['against']}, on {entry['corpus']}"
        sentences.setdefault(heading, []).append(f"{METRICS[entry['metric']].title}: {_verdict(entry)}.")
    return sentences


def _verdict(entry: dict[str, Any]) -> str:
    if entry["margin"] is None:
        return "cannot tell from one clip"
    amount = with_margin(abs(entry["mean"]), entry["margin"])
    if entry["verdict"] == "cannot tell":
        return f"cannot tell, as they differ by {amount}"
    better = entry["model"] if entry["verdict"] == "better" else entry["against"]
    return f"{better} is better, by {amount}"


def clip_label(entry: dict[str, Any]) -> str:
    return entry["clip"] if entry["start"] is None else f"{entry['clip']} at {entry['start']:.2f} s"


def left_out_by_reason(left_out: list[dict[str, Any]], most: int) -> dict[str, list[str]]:
    """Under a heading for each reason, a line for each of its first `most` clips."""
    listed = {}
    for reason, words in _REASONS.items():
        if entries := [entry for entry in left_out if entry["reason"] == reason]:
            lines = [f"{clip_label(entry)}: {entry['message']}" for entry in entries[:most]]
            if len(entries) > most:
                lines.append(f"and {len(entries) - most:,} more, which --json lists")
            clips = "1 clip" if len(entries) == 1 else f"{len(entries):,} clips"
            listed[f"Left out {clips} {words}"] = lines
    return listed


def as_paragraphs(lines_by_heading: dict[str, list[str]]) -> list[str]:
    return ["\n  ".join([f"{heading}:", *lines]) for heading, lines in lines_by_heading.items()]
