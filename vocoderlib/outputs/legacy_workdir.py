"""The migration of a work directory's output directories from the releases that wrote no sidecar."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from vocoderlib.outputs import legacy
from vocoderlib.outputs.writer import Adopt
from vocoderlib.utils.files import read_json

if TYPE_CHECKING:
    from vocoderlib.workdir import Workdir


def select_adoption(workdir: "Workdir", directory: Path) -> tuple[Adopt, str]:
    """Return the function that recognises the files that a run wrote in `directory`, and a glob that finds them."""
    adoptions: dict[Path, tuple[Adopt, str]] = {
        workdir.root: (partial(_adopt_root_file, workdir), "*.*"),
        workdir.checkpoints: (legacy.adopt_checkpoint, "step-*"),
        workdir.manifests: (partial(_adopt_manifest, workdir), "**/*"),
        workdir.samples: (legacy.adopt_sample, "**/*"),
    }
    return adoptions.get(directory, (_adopt_model_file, "*"))


def _adopt_root_file(workdir: "Workdir", location: str) -> legacy.Inputs:
    return legacy.adopt_run_file(location) if Path(location) in workdir.root_outputs else None


def _adopt_manifest(workdir: "Workdir", location: str) -> legacy.Inputs:
    records = [workdir.read_record(workdir.dataset / "manifests.json"), workdir.read_record(workdir.dataset_file)]
    if not any(records) and workdir.nemo_meta_file.exists():  # they were deleted
        records = [read_json(workdir.config_file)]
    corpora = {name for record in records for name in record.get("corpora", ())}
    paths = [path for corpus in corpora for path in (workdir.nemo_meta_file, *workdir.manifests_of(corpus))]
    return () if Path(location) in paths else None


def _adopt_model_file(location: str) -> legacy.Inputs:
    return legacy.adopt_checkpoint(location) if location.endswith(".ckpt") else legacy.adopt_export(location)
