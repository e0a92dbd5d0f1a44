"""Where weights come from: every corpus that they saw, and the model that they started from. Licences follow these."""

import os
from pathlib import Path
from typing import Any

from vocoderlib.outputs.legacy import adopt_export
from vocoderlib.records.train_state import TrainState
from vocoderlib.utils.files import read_json
from vocoderlib.utils.locations import hash_path
from vocoderlib.utils.redaction import redacted_tree

Lineage = dict[str, Any]
"""`step`, `dataset_version`, `corpora` (each one's paths, by name) and `started_from` (a `source`, and its lineage)."""


def lineage_of(state: TrainState) -> Lineage:
    return {
        "step": state.step,
        "dataset_version": state.dataset_version,
        "corpora": {name: state.sources.get(name, []) for name, examples in state.examples.items() if examples},
        "started_from": state.started_from or None,
    }


def lineage_beside(weights: Path) -> Lineage:
    """Version 0.1.0 kept what little it knew in the export's config."""
    config = weights.with_name("config.json")
    description = redacted_tree(read_json(config)) if config.is_file() and adopt_export(str(config)) is not None else {}
    if "shares" not in description:
        return {}
    source = description["config"].get("init_from")
    return {
        "step": description["step"],
        "dataset_version": description["dataset_version"],
        "corpora": {name: description["config"]["corpora"][name]["path"] for name in description["shares"]},
        "started_from": source and {"source": source},
    }


def remove_local_paths(lineage: Lineage) -> Lineage:
    """Return the lineage as it may be published: with digests for corpus paths, and the last component of a source."""
    public: Lineage = {key: lineage[key] for key in ("step", "dataset_version") if key in lineage}
    if source := lineage.get("source"):
        public["source"] = os.path.basename(source.rstrip("/")) if source.startswith(("/", "~", ".")) else source
    if "corpora" in lineage:
        public["corpora"] = {name: list(map(hash_path, paths or ())) for name, paths in lineage["corpora"].items()}
    if "started_from" in lineage:
        public["started_from"] = remove_local_paths(lineage["started_from"] or {}) or None
    return public
