"""A work folder's clips and training metrics as pandas DataFrames."""

import io
import os

import numpy as np
import pandas as pd
import pyarrow as pa

from vocoderlib.corpora.manifest import ORIGIN_COLUMNS
from vocoderlib.errors import VocoderError
from vocoderlib.store.index import read_index
from vocoderlib.store.measurements import shown_measurements, with_every_measurement
from vocoderlib.utils.columns import Mask, labelled, numbers
from vocoderlib.utils.parquet import read_table
from vocoderlib.workdir import SPLITS, Workdir

# The split leaves out a row with one of these findings, though another row may have brought in the same clip.
_LEFT_OUT_BY_SPLIT = ("train_val_overlap", "already_trained")
# NumPy's integers and booleans cannot be missing, so these columns would become floats and objects.
_NULLABLE_TYPES = {pa.int32(): pd.Int32Dtype(), pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}


def clips(workdir: str | os.PathLike[str]) -> pd.DataFrame:
    """A row for each clip that the last validation read, rejected ones too, in the order of the manifests.

    The columns are `corpus`, `path`, `split` and `seconds`; where the clip came from (`manifest`, `line`, `member`,
    `offset`, `speaker`); every measurement; and `findings`, a list of codes. What is not known is missing.

    `split` is "train", "val" or "log", and is missing for a clip that is not used. A recording that is split by time
    shows "train", as most of it is, and a validation clip that is also logged shows "val". After a failed validation,
    `split` is that of the last dataset that was prepared, if there is one.
    """
    folder = Workdir(workdir)
    # The record is removed before the two tables are written, and written after them.
    if not all(path.exists() for path in (folder.validation_file, folder.validated, folder.findings_table)):
        raise VocoderError(
            f"{folder.root} holds no validated clips yet. Run `vocoder prepare CONFIG`, and give its `workdir`."
        )
    validated = with_every_measurement(read_table(folder.validated))
    findings = read_table(folder.findings_table, ["row", "code"])

    columns = {"corpus": validated["corpus"], "path": validated["path"], "split": _splits(folder, validated, findings)}
    for name in ["seconds", *ORIGIN_COLUMNS, *shown_measurements()]:
        columns[name] = validated[name]
    for name in ("corpus", "manifest"):
        columns[name] = columns[name].cast(pa.large_string())  # or they would be categorical

    frame: pd.DataFrame = pa.table(columns).to_pandas(types_mapper=_NULLABLE_TYPES.get)
    frame["findings"] = pd.Series(_codes_by_row(findings, len(validated)), dtype=object)
    return frame


def metrics(workdir: str | os.PathLike[str]) -> pd.DataFrame:
    """A row for each step so far, with `step` and the other columns of metrics.csv. The run may still be going on.

    A value that a step does not have is missing. Step 0 has only the validation that comes before training.
    """
    folder = Workdir(workdir)
    content = folder.metrics.read_bytes() if folder.metrics.is_file() else b""
    whole_lines = content[: content.rfind(b"\n") + 1]  # the trainer may be writing the last one
    if whole_lines.count(b"\n") < 2:  # the header and one step
        raise VocoderError(
            f"{folder.root} holds no trained steps yet. Run `vocoder run CONFIG`, and give its `workdir`."
        )
    return pd.read_csv(io.BytesIO(whole_lines), low_memory=False)


def _splits(folder: Workdir, validated: pa.Table, findings: pa.Table) -> pa.Array:
    """Each row's split, found by its key among its corpus's clips in the dataset's index."""
    positions = np.full(len(validated), -1)  # in SPLITS
    if dataset := folder.dataset_record():
        indexed_keys = numbers(read_index(folder, dataset.index), "key")
        keys = numbers(validated, "key")
        used = _used_rows(validated, findings)
        listed_for = {split: labelled(validated, "role", split) for split in SPLITS}
        for corpus, extents in dataset.corpora.items():
            rows = np.flatnonzero(used & labelled(validated, "corpus", corpus))
            for position, split in enumerate(SPLITS):
                extent = extents[split]
                split_keys = indexed_keys[extent.first : extent.first + extent.clips]
                members = rows[pd.Index(keys[rows]).isin(split_keys)]
                # A clip in several splits shows the one that the user listed it for, or else the first.
                shown = (positions[members] < 0) | listed_for[split][members]
                positions[members[shown]] = position
    return pa.array(SPLITS).take(pa.array(positions, mask=positions < 0))


def _used_rows(validated: pa.Table, findings: pa.Table) -> Mask:
    used: Mask = numbers(validated, "accepted").copy()
    for code in _LEFT_OUT_BY_SPLIT:
        used[numbers(findings, "row")[labelled(findings, "code", code)]] = False
    return used


def _codes_by_row(findings: pa.Table, count: int) -> list[list[str]]:
    codes: list[list[str]] = [[] for _ in range(count)]
    rows = numbers(findings, "row").tolist()
    for row, code in zip(rows, findings["code"].cast(pa.string()).to_numpy(), strict=True):
        codes[row].append(code)
    return codes
