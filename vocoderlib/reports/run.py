"""report.html, from whatever a work folder holds so far."""

import threading
from contextlib import suppress
from datetime import timedelta
from typing import Any

from vocoderlib.config.settings import Config
from vocoderlib.data.shares import share_rows
from vocoderlib.errors import DamagedRecordError
from vocoderlib.model_io.decisions import read_releases
from vocoderlib.prepare.split_stage import split_rows
from vocoderlib.prepare.summary import summarise
from vocoderlib.records.train_state import Phase, TrainState
from vocoderlib.reports.curves import curves
from vocoderlib.reports.data import COLUMNS, data_section
from vocoderlib.reports.evaluation import evaluation_section
from vocoderlib.reports.page import render_page
from vocoderlib.reports.samples import chosen_samples, sample_players
from vocoderlib.reports.status import Status, run_status
from vocoderlib.training.history import is_plugin_option
from vocoderlib.utils.files import fingerprint, read_json, write_bytes, write_json
from vocoderlib.utils.parquet import read_table
from vocoderlib.workdir import Workdir

_CACHE_LAYOUT = 2  # raise it when what is cached changes shape
_MOST_PHASES = 20
_drawing = threading.Lock()


def write_report(workdir: Workdir, next_in: float | None = None) -> list[dict[str, Any]]:
    """Gives its curves.

    `next_in` says that this is one of a live run's drawings, and in how many seconds the next is due. Such a
    drawing does not read the clips, which preparation may be writing, and shows what an earlier one found.
    """
    with _drawing:
        status = run_status(workdir)
        state = workdir.train_state()
        is_configured = workdir.has_config() or workdir.request_file.exists()
        config = workdir.requested_config() if is_configured else None
        cached = _cached_parts(workdir, status["step"], may_read_clips=next_in is None)
        charts = curves(state.history, workdir.metrics)
        page = render_page(
            workdir.root.name,
            subtitle=config and f"{config.model.preset} at {config.sample_rate:,} Hz",
            run=_heading(workdir, status, state) | {"next_in": next_in},
            curves=charts,
            phases=_phase_rows(state.phases),
            samples=cached["samples"],
            evaluation=evaluation_section(read_json(workdir.evaluation_file)),
            data=cached["data"],
            **_dataset_tables(workdir, status, config),
        )
        write_bytes(workdir.report, page, durable=next_in is None)
    return charts


def _cached_parts(workdir: Workdir, step: int, may_read_clips: bool) -> dict[str, Any]:
    """Those that take seconds to make."""
    stored = {}
    with suppress(DamagedRecordError):
        stored = read_json(workdir.report_cache)
    parts = dict(stored) if stored.get("layout") == _CACHE_LAYOUT else {"layout": _CACHE_LAYOUT}

    validation, dataset = workdir.validation_record(), workdir.dataset_record()
    inputs = [validation.inputs, dataset.inputs if dataset else None] if validation else None
    if "data" not in parts or parts["data_inputs"] != inputs:
        parts |= {"data": None, "data_inputs": None}
        if validation and may_read_clips and workdir.validated.exists() and workdir.findings_table.exists():
            clips, findings = read_table(workdir.validated, COLUMNS), read_table(workdir.findings_table)
            summary = summarise(clips, findings, list(validation.summary))
            parts |= {"data": data_section(clips, findings, summary), "data_inputs": inputs}

    chosen, corpora_left_out = chosen_samples(workdir, step)
    marks = fingerprint(chosen, [path.stat().st_mtime_ns for files in chosen.values() for path in files.values()])
    if parts.get("samples_inputs") != marks:
        samples = {"clips": sample_players(chosen), "corpora_left_out": corpora_left_out}
        parts |= {"samples": samples if chosen else None, "samples_inputs": marks}

    if parts != stored and (parts["data"] or parts["samples"]):
        write_json(workdir.report_cache, parts, durable=False)
    return parts


def _heading(workdir: Workdir, status: Status, state: TrainState) -> dict[str, Any]:
    is_live = status["state"] == "running"
    step, last_step = status["step"], status["last_step"]
    facts = {}
    if step:
        facts["step"] = f"{step:,} of {last_step:,}" if last_step and last_step > step else f"{step:,}"
        if is_live and status["seconds_left"]:
            facts["time left"] = str(timedelta(seconds=status["seconds_left"]))
        if state.seconds:
            facts["time trained" + (", as saved" if is_live else "")] = str(timedelta(seconds=round(state.seconds)))
        if status["val_loss"] is not None:
            facts["validation mel error"] = f"{status['val_loss']:.3f}"
        if state.best_loss is not None:
            facts[f"its best, at step {state.best_step:,}"] = f"{state.best_loss:.3f}"
        facts |= {"skipped updates": f"{state.skipped_updates:,}", "rollbacks": f"{state.rollbacks:,}"}
    return {
        "state": status["state"],
        "cause": _activity(workdir, status) if is_live else status["message"],
        "last_decision": _last_decision(workdir, status["message"]),
        "progress": 100 * step / last_step if is_live and last_step and step < last_step else None,
        "facts": facts,
    }


def _last_decision(workdir: Workdir, message: str) -> str:
    """It would be lost to view behind a night on which there was nothing to do."""
    decisions = read_releases(workdir).decisions
    if not decisions or decisions[-1].reason in message:
        return ""
    last = decisions[-1]
    return f"The last model, {last.name}, was {'promoted' if last.promoted else 'held back'}: {last.reason}."


def _activity(workdir: Workdir, status: Status) -> str:
    if workdir.request_file.exists():
        return "Reading and checking the corpora."
    if status["last_step"] and status["step"] >= status["last_step"]:
        return "Training is over. Exporting and scoring the model."
    return "Training." if workdir.live_figures() else "Starting the trainer."


def _dataset_tables(workdir: Workdir, status: Status, config: Config | None) -> dict[str, Any]:
    validation, dataset = workdir.validation_record(), workdir.dataset_record()
    if (
        not (validation and dataset and config)
        or validation.failures
        or dataset.corpora.keys() != config.corpora.keys()
    ):
        return {}  # any dataset is of other corpora than those that were just validated
    used = workdir.config() if status["state"] == "running" else workdir.recorded_config()
    if used.corpora.keys() != dataset.corpora.keys():
        return {"splits": split_rows(dataset)}
    rows = share_rows(used, dataset)
    for row in rows:
        shares = status["shares"].get(row["corpus"])
        if shares and shares["drawn"] is not None:
            row |= {"planned share": f"{shares['planned']:.1%}", "drawn share": f"{shares['drawn']:.1%}"}
        else:
            row["drawn share"] = "-"
    return {"splits": split_rows(dataset), "shares": rows}


def _phase_rows(phases: list[Phase]) -> list[dict[str, str]]:
    """A run of one phase needs no table."""
    if len(phases) < 2:
        return []
    rows = [
        {
            "steps": f"{phase.first_step:,} to {phase.last_step:,}",
            "dataset version": str(phase.dataset_version),
            "shares": ", ".join(f"{name} {share:.1%}" for name, share in phase.shares.items())[:200],
            "settings changed": ", ".join(
                key if is_plugin_option(key) else f"{key}={value}" for key, value in phase.settings.items()
            )[:300],
        }
        for phase in phases
    ]
    rows[0]["settings changed"] = ""  # the first phase holds every setting
    return rows[-_MOST_PHASES:]
