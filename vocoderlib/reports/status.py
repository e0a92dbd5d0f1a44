"""How a run stands and what is left of it, for one work folder or a folder of them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from vocoderlib.config.settings import Config
from vocoderlib.errors import ConfigError, VocoderError
from vocoderlib.outputs.reserved import is_workdir
from vocoderlib.records.train_state import TrainState
from vocoderlib.training.history import dotted
from vocoderlib.training.schedule import Schedule
from vocoderlib.utils.files import read_json
from vocoderlib.workdir import Workdir, stored_settings

Status = dict[str, Any]


def run_status(workdir: Workdir) -> Status:
    """What is not known is None. The figures are the trainer's while it runs, and otherwise the last checkpoint's."""
    status = workdir.status()
    state = workdir.train_state()
    figures = _saved_figures(workdir, state)
    if status["state"] == "running":
        figures |= {name: value for name, value in workdir.live_figures().items() if value is not None}
    last_step, speed = figures["last_step"], figures["steps_per_second"]
    has_estimate = last_step and speed and status["state"] != "failed"
    planned, drawn = figures["planned_shares"], figures["drawn_shares"]
    return status | {
        "last_step": last_step,
        "seconds_left": round(max(last_step - status["step"], 0) / speed) if has_estimate else None,
        "steps_per_second": speed,
        "val_loss": figures["val_loss"],
        "shares": {
            name: {"planned": share, "drawn": drawn.get(name, 0.0) if drawn else None}
            for name, share in planned.items()
        },
    }


def _if_usable(read_config: Callable[[], Config]) -> Config | None:
    """A folder may have none yet, or name a generator that this process does not know."""
    try:
        return read_config()
    except ConfigError:
        return None


def _saved_figures(workdir: Workdir, state: TrainState) -> dict[str, Any]:
    last_step = None
    shares = state.phases[-1].shares if state.phases else {}
    if (dataset := workdir.dataset_record()) and (config := _if_usable(workdir.config)):
        schedule = Schedule(config, dataset)
        last_step = state.step if schedule.is_done(state) else schedule.last_step(schedule.take_dataset(state))
        if not shares and dataset.corpora.keys() == config.corpora.keys():
            shares = schedule.shares
    return {
        "last_step": last_step,
        "steps_per_second": state.step / state.seconds if state.seconds else None,
        "val_loss": state.history[-1].get("val_loss") if state.history else None,
        "planned_shares": shares,
        "drawn_shares": state.drawn_shares,
    }


def work_folders_in(folder: Path) -> list[Workdir]:
    """Those in it, or one level further down, as the demo's is."""
    found = []
    for child in sorted(folder.glob("*/")):
        found += [child] if is_workdir(child) else sorted(filter(is_workdir, child.glob("*/")))
    return list(map(Workdir, found))


def compared_runs(workdirs: list[Workdir]) -> list[Status]:
    """Each one's status, with its `workdir`, its kept model's `scores`, and the `settings` that set it apart."""
    runs = list(map(_summary, workdirs))
    every_runs = [run["settings"] for run in runs if run["settings"]]
    return [run | {"settings": _telling_settings(run["settings"], every_runs)} for run in runs]


def _summary(workdir: Workdir) -> Status:
    try:
        config = _if_usable(workdir.recorded_config)
        settings = dotted(stored_settings(config) if config else read_json(workdir.config_file))
        found = run_status(workdir) | {"scores": _kept_scores(workdir), "settings": settings}
    except (VocoderError, OSError) as error:  # one folder must not hide the others
        found = {"state": "unreadable", "message": str(error), "scores": {}, "settings": {}}
    return {"workdir": str(workdir.root), **found}


def _kept_scores(workdir: Workdir) -> dict[str, float]:
    """Means over all held-out clips. The kept model is the first that is scored."""
    scores = read_json(workdir.evaluation_file).get("scores", [])
    entries = [entry for entry in scores if entry["model"] == scores[0]["model"]]
    means = {}
    for metric in entries[0]["metrics"] if entries else ():
        parts = [(entry["metrics"][metric], entry["clips"]) for entry in entries]
        scored = [(score["mean"], clips - score["unscored"]) for score, clips in parts if score["mean"] is not None]
        if scored:
            means[metric] = sum(mean * clips for mean, clips in scored) / sum(clips for _, clips in scored)
    return means


def _telling_settings(own: dict[str, Any], every_runs: list[dict[str, Any]]) -> dict[str, Any]:
    """A preset's name stands for all that follows from it, so the rest of `model` is compared within a preset."""
    alike = [other for other in every_runs if other.get("model.preset") == own.get("model.preset")]
    telling = {}
    for key, value in own.items():
        peers = alike if key.startswith("model.") and key != "model.preset" else every_runs
        is_idle_default = not value and any(key not in other for other in peers)  # of a corpus that others lack
        if not is_idle_default and any(other.get(key) != value for other in peers):
            telling[key] = value
    return telling
