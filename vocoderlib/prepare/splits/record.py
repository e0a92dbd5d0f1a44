"""Reading the split record of a work directory, and of those that its model started from."""

import os
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from vocoderlib.prepare.splits.intervals import Intervals
from vocoderlib.prepare.splits.legacy_record import convert_legacy_record
from vocoderlib.prepare.splits.split import Split
from vocoderlib.utils.columns import numbers
from vocoderlib.utils.parquet import read_table
from vocoderlib.workdir import Workdir


def is_legacy_record(workdir: Workdir) -> bool:
    return workdir.split_record.exists() and "side" in pq.read_schema(workdir.split_record).names


def read_record(workdir: Workdir) -> Intervals:
    table = read_table(workdir.split_record)
    return convert_legacy_record(table, workdir) if is_legacy_record(workdir) else Intervals.from_table(table)


def find_source_workdirs(location: str | None) -> list[Workdir]:
    """Return the work directory that holds the model at `location`, then that of its `init_from`, and so on."""
    workdirs: dict[Path, Workdir] = {}
    while location and (workdir := _find_workdir(location)) and workdir.root not in workdirs:
        workdirs[workdir.root] = workdir
        location = workdir.read_record(workdir.origin_file).get("source")
    return list(workdirs.values())


def read_trained_intervals(workdirs: list[Workdir]) -> Intervals:
    """Return what these work directories trained on, with what their copies of earlier models' records hold."""
    records = [read_record(workdir) for workdir in workdirs]
    if workdirs and workdirs[-1].pretrained_record.exists():  # the source of the last one is gone
        records.append(Intervals.from_table(read_table(workdirs[-1].pretrained_record)))
    return sum((record[record.is_trained] for record in records), Intervals.create())


def list_held_out_content(workdir: Workdir) -> list[str]:
    """Return the content hash of each clip that has a held-out interval, for the config.json of an export."""
    table = read_table(workdir.split_record, ["content", "split"])
    return [
        f"{content:016x}" for content in np.unique(numbers(table, "content")[numbers(table, "split") != Split.TRAIN])
    ]


def _find_workdir(location: str) -> Workdir | None:
    """`location` may be the directory itself, with `@step` or without, or one of its models or checkpoints."""
    location = os.path.expanduser(location)
    if not os.path.exists(location) and not os.path.isdir(location := location.rpartition("@")[0]):
        return None
    path = Path(os.path.realpath(location))
    for workdir in map(Workdir, (path, *path.parents)):
        model_directories = (workdir.model, workdir.models, workdir.checkpoints)
        holds_model = workdir.root == path or any(map(path.is_relative_to, model_directories))
        if holds_model and workdir.split_record.is_file():
            return workdir
    return None
