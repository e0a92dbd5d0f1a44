"""How the report's cost grows with the corpus and with the run: at a usual size, and at ten times that."""

import json
import tempfile
import time
from pathlib import Path

import numpy as np

from vocoderlib.cli.demo import write_demo
from vocoderlib.config.data import Checks, Source
from vocoderlib.prepare.standalone_check import check_corpora
from vocoderlib.prepare.summary import summarise
from vocoderlib.reports.curves import curves
from vocoderlib.reports.data import data_section
from vocoderlib.reports.page import render_page
from vocoderlib.store.decoder_pool import started_pool
from vocoderlib.utils.columns import numbers, with_columns

COLUMNS = "step,lr,steps_per_second,g_loss_mel,g_loss_adversarial,d_loss_period,grad_norm_generator_pre_clip"


def timed(action):
    began = time.perf_counter()
    return action(), round(time.perf_counter() - began, 2)


def measure(folder, small, count):
    """The demo's clips are repeated, with their findings, and the run has as many steps."""
    repeats = count // len(small.clips)
    clips = small.clips.take(np.tile(np.arange(len(small.clips)), repeats))
    rows = numbers(small.findings, "row") + len(small.clips) * np.arange(repeats)[:, None]
    findings = with_columns(small.findings.take(np.tile(np.arange(len(small.findings)), repeats)), row=rows.ravel())
    values = np.column_stack([np.arange(count), np.random.default_rng(0).uniform(0.1, 1, (count, 6))])
    np.savetxt(folder / "metrics.csv", values, "%.6g", ",", header=COLUMNS, comments="")

    data, data_seconds = timed(lambda: data_section(clips, findings, summarise(clips, findings, ["field"])))
    page = folder / "report.html"
    _, seconds = timed(
        lambda: page.write_bytes(render_page("run", data=data, curves=curves([], folder / "metrics.csv")))
    )
    megabytes = round(page.stat().st_size / 1e6, 1)
    return {"clips and steps": count, "reading the clips, s": data_seconds, "a drawing, s": seconds, "MB": megabytes}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        folder = write_demo(Path(name), force=False).parent
        small = check_corpora(
            {"field": Source(path=str(folder / "field/manifest.json"))}, Checks(), None, started_pool()
        )
        measure(folder, small, 100)  # imports
        for count in (80_000, 800_000):
            print(json.dumps(measure(folder, small, count)))
