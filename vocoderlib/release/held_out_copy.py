"""A copy of the held-out clips on which a model was promoted. A later run's dataset may lack them."""

import json
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vocoderlib.audio.stream import Samples
from vocoderlib.data.dataset import Dataset
from vocoderlib.data.shares import planned_shares
from vocoderlib.errors import DamagedRecordError, DataError
from vocoderlib.model_io.decisions import read_releases
from vocoderlib.utils.files import FORMAT_VERSION, atomic_file, check_format_version
from vocoderlib.workdir import Workdir

_CLIP_SECONDS = 10


class HeldOutSet(NamedTuple):
    corpora: list[str]
    """The corpus of each clip."""
    clips: list[tuple[Samples, Samples | None]]
    """The audio, and the paired mel if there is one."""
    shares: dict[str, float]


def read_current_set(dataset: Dataset) -> HeldOutSet:
    config = dataset.config
    rows = [(name, row) for name, rows in dataset.rows("val").items() for row in rows[: config.evaluation.max_clips]]
    clips = [dataset.read_clip(row, _CLIP_SECONDS) for _, row in rows]
    return HeldOutSet([name for name, _ in rows], clips, planned_shares(config, dataset.record))


def add_absent_corpora(held_out: HeldOutSet, previous: HeldOutSet | None) -> HeldOutSet:
    """Carry over each corpus of `previous` that has no clip in `held_out`, so that it is scored in later runs too."""
    if not previous:
        return held_out
    current_audio = {audio.tobytes() for audio, _ in held_out.clips}
    pairs = list(zip(previous.corpora, previous.clips, strict=True))
    present = {corpus for corpus, (audio, _) in pairs if audio.tobytes() in current_audio}
    names = {corpus: f"{corpus} (earlier)" for corpus in previous.corpora if corpus not in present}
    return HeldOutSet(
        held_out.corpora + [names[corpus] for corpus, _ in pairs if corpus in names],
        held_out.clips + [clip for corpus, clip in pairs if corpus in names],
        held_out.shares
        | {name: previous.shares[corpus] for corpus, name in names.items() if corpus in previous.shares},
    )


def get_copy_path(workdir: Workdir, model_name: str) -> Path:
    return workdir.records / f"held-out-{model_name}.npz"


def save_copy(path: Path, held_out: HeldOutSet) -> None:
    description = {"format_version": FORMAT_VERSION, "corpora": held_out.corpora, "shares": held_out.shares}
    arrays = {"description": np.array(json.dumps(description))}
    for index, (audio, mel) in enumerate(held_out.clips):
        arrays |= {f"audio{index}": audio} | ({} if mel is None else {f"mel{index}": mel})
    with atomic_file(path) as file:
        np.savez(file, allow_pickle=False, **arrays)


def read_copy(path: Path) -> HeldOutSet | None:
    if not path.exists():
        return None
    try:
        with np.load(path, allow_pickle=False) as arrays:
            description = json.loads(str(arrays["description"]))
            check_format_version(description["format_version"], path)
            clips = [
                (arrays[f"audio{index}"], arrays.get(f"mel{index}")) for index in range(len(description["corpora"]))
            ]
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise DamagedRecordError(f"{path} is corrupt ({error}). Restore it from a backup, or delete it.") from None
    return HeldOutSet(description["corpora"], clips, description["shares"])


def restore_copy(workdir: Workdir) -> None:
    """Before a run changes the dataset, copy it if the kept model has no copy, as after an upgrade."""
    kept = read_releases(workdir).kept
    if kept and not (path := get_copy_path(workdir, kept.name)).exists():
        with suppress(DataError):  # the dataset or the store is gone, and this run rebuilds it
            save_copy(path, read_current_set(Dataset(workdir, workdir.config())))


def remove_unused_copies(workdir: Workdir, model_names: set[str]) -> None:
    for path in set(workdir.records.glob("held-out-v*.npz")) - {get_copy_path(workdir, name) for name in model_names}:
        path.unlink()
