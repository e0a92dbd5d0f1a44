"""Telling a dataset that changed because of a new release from one that the user changed.

A new release may read a file that the old one rejected, or a manifest that it misread. That is no reason for a finished
run to train again, or to stop for a loss of audio.
"""

import os
from datetime import datetime
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from vocoderlib.config.filters import is_list_file
from vocoderlib.config.settings import Config, data_settings
from vocoderlib.corpora.manifest import clip_names
from vocoderlib.prepare.rules import RULES
from vocoderlib.utils.columns import Mask, numbers
from vocoderlib.utils.files import fingerprint
from vocoderlib.utils.parquet import read_table
from vocoderlib.workdir import Workdir


def release_digest() -> str:
    """It changes with the rules and the readers, so that work folders are judged again."""
    return fingerprint([[rule.code, rule.severity, rule.remedy] for rule in RULES], _source_digest())


@cache
def _source_digest() -> str:
    package = Path(__file__).parents[1]
    paths = sorted(path for folder in ("audio", "corpora", "prepare") for path in (package / folder).rglob("*.py"))
    return xxhash.xxh3_64_hexdigest(b"".join(path.read_bytes() for path in paths))


def is_only_upgraded(workdir: Workdir, config: Config, same_files: bool) -> bool:
    """Whether the user has changed nothing that shapes the dataset, given what `has_same_files` said."""
    dataset = workdir.dataset_record()
    if not same_files or dataset is None or dataset.release == release_digest():
        return False
    # With `drop`, the thresholds of warnings shape it too.
    drops = any(filters.drop for filters in config.filters.values())
    old_checks = workdir.config().checks
    same_checks = old_checks == config.checks if drops else old_checks.rejecting() == config.checks.rejecting()
    return same_checks and dataset.settings == data_settings(config)


def has_same_files(workdir: Workdir, config: Config, clips: pa.Table, mel_file: str | None) -> bool:
    """For a dataset that an earlier release made: whether the corpora's files are as they were then."""
    dataset = workdir.dataset_record()
    validation = workdir.validation_record()
    if dataset is None or dataset.release == release_digest() or dataset.mel_file != mel_file:
        return False
    if not workdir.keys.exists() or not workdir.inventory.exists():
        return False
    if validation and validation.release == release_digest() and not validation.same_files:
        return False  # a run that failed has seen a change, and has written its own keys

    made = datetime.fromisoformat(dataset.history[-1].made).timestamp() + 1  # it is in whole seconds
    lists = {entry for own in config.filters.values() for entry in own.exclude if is_list_file(entry)}
    if not all(_is_older(path, made) for path in lists):
        return False
    old_keys, keys = np.load(workdir.keys), np.load(workdir.pending_keys)
    return np.array_equal(old_keys, keys) or _is_read_otherwise(workdir, clips, ~np.isin(keys, old_keys), made)


def _is_read_otherwise(workdir: Workdir, clips: pa.Table, is_new: Mask, made: float) -> bool:
    """Whether the clips differ though every file is still there, and neither they nor their manifests are new."""
    new = clips.filter(is_new & (numbers(clips, "content") != 0))
    if new["manifest"].null_count:  # a folder has gained a file
        return False
    readable = clip_names(clips.filter(clips["content"].is_valid()))
    if not pc.all(pc.is_in(read_table(workdir.inventory, ["name"])["name"], readable.combine_chunks())).as_py():
        return False
    manifests = pc.unique(clips["manifest"].cast(pa.string())).drop_null().to_pylist()
    return all(_is_older(path, made) for path in [*manifests, *pc.unique(new["path"]).to_pylist()])


def _is_older(location: str, time: float) -> bool:
    """Of a remote file it cannot be told."""
    return os.path.exists(location) and os.stat(location).st_ctime < time
