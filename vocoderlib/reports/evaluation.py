"""The part of a page that shows scores, and plays the clips."""

from typing import Any

from vocoderlib.audio.players import SECONDS
from vocoderlib.config.metrics import METRICS, Metric
from vocoderlib.evaluation.score_table import CEILING, marked_score_rows
from vocoderlib.evaluation.wording import clip_label, left_out_by_reason, verdicts

_CAPTION_METRICS: list[Metric] = ["mos", "pesq", "mel"]
_MOST_LISTED = 200


def evaluation_section(result: dict[str, Any]) -> dict[str, Any] | None:
    if not result:
        return None
    listening = result["listening"] if "listening" in result else list(map(_from_worst, result["worst"]))
    return {
        "rows": marked_score_rows(result["scores"]),
        "meanings": _meanings(result["scores"]),
        "verdicts": verdicts(result.get("differences", [])),
        "notes": result.get("notes", []),
        "left_out": left_out_by_reason(result.get("left_out", []), _MOST_LISTED),
        "clips": list(map(_clip, listening)),
        "seconds": SECONDS,
        "scored": sum({entry["corpus"]: entry["clips"] for entry in result["scores"]}.values()),
    }


def _meanings(scores: list[dict[str, Any]]) -> dict[str, str]:
    scored = {metric for entry in scores for metric in entry["metrics"]}
    meanings = {about.title: about.meaning for metric, about in METRICS.items() if metric in scored}
    return meanings | {"x real time": "Seconds of audio made in one second, on the machine that scored it."}


def _from_worst(clip: dict[str, Any]) -> dict[str, Any]:
    """Version 0.1.0 kept only the model's audio and the recording."""
    takes = [
        {"model": "model", "metrics": {"mel": clip["mel"]}, **clip["generated"]},
        {"model": CEILING, "metrics": {}, **clip["reference"]},
    ]
    return {"corpus": "", "clip": clip["name"], "start": None, "takes": takes}


def _clip(clip: dict[str, Any]) -> dict[str, Any]:
    takes = [take | {"scores": _scores_text(take["metrics"])} for take in clip["takes"]]
    return {
        "corpus": clip["corpus"],
        "name": clip_label(clip),
        "original": next(take for take in takes if take["model"] == CEILING),
        "takes": [take for take in takes if take["model"] != CEILING],
    }


def _scores_text(scores: dict[str, float | None]) -> str:
    shown = [metric for metric in _CAPTION_METRICS if scores.get(metric) is not None]
    return ", ".join(f"{METRICS[metric].title} {scores[metric]:.2f}" for metric in shown)
