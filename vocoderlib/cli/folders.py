"""Commands that look after work folders."""

import json
import os
from collections.abc import Callable
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path
from typing import Any

from vocoderlib.cli.console import say
from vocoderlib.cli.options import AsJson
from vocoderlib.errors import BusyError

_LISTED_METRICS = ("mos", "pesq", "stft")
_MOST_SETTINGS = 8
_LONGEST_VALUE = 60
_FORMATS: dict[str, Callable[[Any], str]] = {
    "examples": lambda counts: ", ".join(f"{name} {count:,}" for name, count in counts.items()),
    "seconds_left": lambda seconds: str(timedelta(seconds=seconds)),
    "steps_per_second": "{:.2f}".format,
    "val_loss": "{:.4f}".format,
    "shares": lambda shares: ", ".join(f"{name} {_share_text(**share)}" for name, share in shares.items()),
}


def _share_text(planned: float, drawn: float | None) -> str:
    return f"{planned:.1%} planned" if drawn is None else f"{drawn:.1%} (planned {planned:.1%})"


def status(workdir: Path, /, *, as_json: AsJson = False) -> None:
    """Tell where a run stands. Given a folder of work folders, compare them."""
    from vocoderlib.reports.status import compared_runs, run_status, work_folders_in
    from vocoderlib.utils.text import fields_text, table_text
    from vocoderlib.workdir import Workdir

    folder = Workdir(workdir)
    if not folder.is_ours() and (workdirs := work_folders_in(folder.root)):
        runs = compared_runs(workdirs)
        say(json.dumps({"runs": runs}) if as_json else table_text(_run_rows(runs, folder.root)))
        return
    found = run_status(folder)
    if as_json:
        print(json.dumps(found))
        return
    texts = {name: _FORMATS.get(name, str)(value) for name, value in found.items() if value is not None}
    texts["message"] = texts.pop("message")
    if not found["seconds_left"]:
        texts.pop("seconds_left", None)
    labels = {"seconds_left": "time left"}
    say(fields_text({labels.get(name, name.replace("_", " ")): text for name, text in texts.items() if text}))


def _run_rows(runs: list[dict[str, Any]], parent: Path) -> list[dict[str, str]]:
    from vocoderlib.config.metrics import METRICS

    scored = [metric for metric in METRICS if any(metric in run["scores"] for run in runs)]
    shown = [metric for metric in scored if metric in _LISTED_METRICS] or scored[:3]
    rows = []
    for run in runs:
        step, last_step = run.get("step", 0), run.get("last_step")
        row = {
            "run": os.path.relpath(run["workdir"], parent),
            "state": run["state"],
            "step": f"{step:,} of {last_step:,}" if last_step and last_step > step else f"{step:,}",
            "val loss": _number(run.get("val_loss")),
        }
        row |= {METRICS[metric].title: _number(run["scores"].get(metric)) for metric in shown}
        rows.append(row | {"settings that differ": _settings_text(run["settings"])})
    return rows


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def _settings_text(settings: dict[str, Any]) -> str:
    texts = []
    for key, value in settings.items():
        text = str(value[0] if isinstance(value, list) and len(value) == 1 else value)
        texts.append(f"{key}={text if len(text) <= _LONGEST_VALUE else '…' + text[-_LONGEST_VALUE:]}")
    if len(texts) > _MOST_SETTINGS:
        texts[_MOST_SETTINGS:] = [f"and {len(texts) - _MOST_SETTINGS} more (see --json)"]
    return " ".join(texts)


def prune(workdir: Path, /, *, yes: bool = False, milestones: bool = False, models: bool = False) -> None:
    """Show what space a work folder can free. With --yes, free it.

    Parameters
    ----------
    yes
        Delete the files.
    milestones
        Also the milestones, and the checkpoint with the best validation loss.
    models
        Also the weights in models/ of all but the kept and the best models. Configs, cards and decisions stay.
    """
    from vocoderlib.release.pruning import delete_prunable_files, spare_files
    from vocoderlib.utils.text import size_text, table_text
    from vocoderlib.workdir import Workdir

    folder = Workdir(workdir)
    is_running = folder.status()["state"] == "running"
    if yes and is_running:
        raise BusyError(f"A run is using {folder.root}. Prune it when that has ended.")
    is_asked = {None: True, "--milestones": milestones, "--models": models}
    with ExitStack() as held:
        if yes:
            held.enter_context(folder.locked())
        if not (spares := spare_files(folder)):
            say("There is nothing to free.")
            return
        rows = [
            {
                "what": spare.what,
                "files": f"{len(spare.paths):,}",
                "size": size_text(spare.size),
                "": "" if is_asked[spare.option] else f"kept, unless you give {spare.option}",
            }
            for spare in spares
        ]
        chosen = [spare for spare in spares if is_asked[spare.option]]
        total = size_text(sum(spare.size for spare in chosen))
        say(table_text(rows))
        if yes:
            delete_prunable_files(folder, chosen)
    say(f"Freed {total}." if yes else f"Nothing was deleted. With --yes, {total} would be freed.")


COMMANDS: list[Callable[..., int | None]] = [status, prune]
