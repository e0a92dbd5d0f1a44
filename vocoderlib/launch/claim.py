"""Taking a folder as a work folder, without harm to what the user keeps there."""

import os
from collections.abc import Callable
from pathlib import Path

from vocoderlib.config.settings import Config
from vocoderlib.errors import ConfigError
from vocoderlib.outputs import legacy
from vocoderlib.outputs.writer import UNRECORDED_CAUSE, Conflict, OutputWriter, raise_conflicts
from vocoderlib.utils.files import has_format_stamp
from vocoderlib.utils.locations import collapse_audio_paths, is_url
from vocoderlib.workdir import Workdir


def _list_outputs(workdir: Workdir, config: Config) -> dict[Path, list[str]]:
    """Return the names that every run may write, by output directory."""
    manifests = [workdir.nemo_meta_file, *(path for name in config.corpora for path in workdir.manifests_of(name))]
    return {
        workdir.root: [path.name for path in workdir.root_outputs],
        workdir.manifests: [str(path.relative_to(workdir.manifests)) for path in manifests],
    }


def _find_foreign_state(workdir: Workdir) -> list[Path]:
    """State files change all the time, so no sidecar has their checksums. They are the run's from its first start."""
    if not workdir.is_ours():
        paths = [path for path in vars(workdir).values() if isinstance(path, Path) and path.is_file()]
        return [path for path in paths if path not in workdir.root_outputs and path.suffix != ".lock"]
    has_format: dict[Path, Callable[[Path], bool]] = {
        workdir.status_file: lambda path: has_format_stamp(str(path), "state"),
        workdir.report: lambda path: legacy.adopt_report(str(path)) is not None,
        workdir.metrics: lambda path: _read_first_column(path) == "step",
    }
    return [
        path for path, is_valid in has_format.items() if path.is_file() and path.stat().st_size and not is_valid(path)
    ]


def _read_first_column(path: Path) -> str:
    with path.open(errors="replace") as file:
        return file.readline(1000).strip().split(",")[0]


def _find_conflicts(workdir: Workdir, config: Config) -> list[Conflict]:
    conflicts = [Conflict(str(path), UNRECORDED_CAUSE) for path in _find_foreign_state(workdir)]
    for directory, names in _list_outputs(workdir, config).items():
        conflicts += workdir.create_writer(directory).find_conflicts(names)
    return sorted(set(conflicts))


def _holds_files(folder: Path) -> bool:
    return folder.is_file() or any(names for _, _, names in os.walk(folder))


def _is_run_output(workdir: Workdir, path: Path) -> bool:
    """Whether a corpus at the resolved `path` would read what runs write."""
    workdir = Workdir(workdir.root.resolve())
    is_sample = any(
        directory.parent == workdir.samples and directory.name.startswith(("reference", "epoch_"))
        for directory in (path, *path.parents)
    )
    return is_sample or path in workdir.root_outputs or path in workdir.manifests_of(path.parent.name)


def check_claimable(workdir: Workdir, config: Config, config_file: Path | None, force: bool) -> None:
    """Refuse a work folder in which a run would write over the user's files, or among them."""
    for corpus, settings in config.corpora.items():
        paths = (path for source in settings.sources().values() for path in source.path if not is_url(path))
        for path in collapse_audio_paths(paths):
            if _is_run_output(workdir, Path(os.path.realpath(path))):
                raise ConfigError(
                    f"Corpus '{corpus}' is read from {path}, where a run in {workdir.root} writes its own files. "
                    "Set `workdir` to another folder. Nothing was changed."
                )
    conflicts = _find_conflicts(workdir, config)
    if config_file and config_file.resolve() in [Path(conflict.location).resolve() for conflict in conflicts]:
        raise ConfigError(
            f"A run in {workdir.root} would write over {config_file}. Rename it, or set another `workdir`."
        )
    if force:
        return
    raise_conflicts(conflicts, "Move that away, set `workdir` to a new folder")
    if not workdir.is_ours() and (used := [str(folder) for folder in workdir.folders if _holds_files(folder)]):
        raise ConfigError(
            f"{workdir.root} is no work folder, and a run would mix its files with yours in {', '.join(used)}. "
            "Set `workdir` to a new folder, or give --force. Nothing was changed."
        )


def claim_workdir(workdir: Workdir, config: Config, force: bool) -> None:
    """Give each output directory its sidecar. With `force`, first remove the files that a run would write over."""
    if force:
        remover = OutputWriter(workdir.root, "run", on_conflict="replace")
        for conflict in _find_conflicts(workdir, config):
            remover.remove(os.path.relpath(conflict.location, workdir.root))
    for directory in filter(Path.is_dir, (workdir.root, workdir.manifests, workdir.checkpoints, workdir.samples)):
        with workdir.create_writer(directory) as writer, writer.sidecar.append([], durable=False):
            pass  # an empty sidecar also records that whatever else is there is the user's
