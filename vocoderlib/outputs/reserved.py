"""The names that a work directory reserves for the files of its runs."""

import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from vocoderlib.errors import ConfigError
from vocoderlib.utils.files import has_format_stamp

RESERVED_FILES = frozenset({
    "config.json", "status.json", "history.json", "evaluation.json", "report.html", "findings.csv", "metrics.csv",
    "bad_steps.jsonl",
})  # fmt: skip
RESERVED_DIRECTORIES = frozenset(
    {"checkpoints", "dataset", "logs", "manifests", "model", "models", "records", "samples", "store"}
)


def is_workdir(root: str | Path) -> bool:
    """Whether a run has worked there. Any one of its records will do, each known by a key that it holds."""
    root = Path(root)
    marks = {
        root / "status.json": "state",
        root / "dataset/dataset.json": "index",
        root / "records/settings.json": "corpora",
        root / "checkpoints/latest.json": "signature",
        **dict.fromkeys(root.glob("models/v*/decision.json"), "promoted"),
    }
    return any(path.is_file() and has_format_stamp(str(path), key) for path, key in marks.items())


def list_reserving_roots(path: str) -> list[str]:
    """Return the directories that would reserve `path` if they were work directories."""
    *directories, name = path.split("/")
    indices = [index for index, directory in enumerate(directories) if directory in RESERVED_DIRECTORIES]
    return ["/".join(directories[:index]) for index in indices + [len(directories)] * (name in RESERVED_FILES)]


def validate_not_reserved(paths: Iterable[str]) -> None:
    resolve, is_workdir_cached = cache(os.path.realpath), cache(is_workdir)
    for path in paths:
        directory, name = os.path.split(path)
        for root in list_reserving_roots(f"{resolve(directory)}/{name}"):
            if is_workdir_cached(root or "/"):
                raise ConfigError(f"{path} belongs to the work folder {root}, whose runs write there. Choose another.")
