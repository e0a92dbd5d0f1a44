"""The files that `vocoder check` writes when asked: a manifest of the clips that are left, and a table of them all."""

import logging
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vocoderlib.config.data import Checks
from vocoderlib.corpora.manifest import ORIGIN_COLUMNS
from vocoderlib.corpora.own_manifests import manifest_entries, write_manifest
from vocoderlib.errors import ConfigError
from vocoderlib.outputs.legacy import adopt_manifest, adopt_table
from vocoderlib.outputs.single_file import OutputFile
from vocoderlib.prepare.findings import apply_rules, clips_having, write_csv
from vocoderlib.prepare.rule import Clips
from vocoderlib.prepare.standalone_check import Checked
from vocoderlib.store.measurements import shown_measurements
from vocoderlib.utils.columns import BATCH_ROWS, labelled, numbers, with_columns

log = logging.getLogger(__name__)
_FIRST_COLUMNS = ["corpus", "path", "status", "findings", "seconds"]


class CheckOutputs(NamedTuple):
    keep: OutputFile | None
    table: OutputFile | None


def claim_outputs(
    keep: Path | None, table: Path | None, report: Path | None, force: bool, locations: list[str]
) -> CheckOutputs:
    """Before any work, refuse the outputs that cannot be written."""
    paths = [os.path.realpath(path) for path in (keep, table, report) if path]
    if len(set(paths)) < len(paths):
        raise ConfigError("Give --keep, --table and --report a file each.")
    if keep and keep.suffix.lower() in (".csv", ".tsv", ".parquet", ".gz"):
        raise ConfigError(f"--keep {keep}: it writes JSON Lines, so give a name that ends in .json or .jsonl.")
    if table and table.suffix.lower() not in (".csv", ".parquet"):
        raise ConfigError(f"--table {table}: give a name that ends in .csv or .parquet.")
    return CheckOutputs(
        OutputFile(keep, "manifest", locations, force, adopt_manifest, "Give --keep another file") if keep else None,
        OutputFile(table, "table", locations, force, adopt_table, "Give --table another file") if table else None,
    )


def write_outputs(result: Checked, outputs: CheckOutputs, checks: Checks, sample_rate: int | None) -> None:
    keep, table = outputs
    for output in filter(None, outputs):  # a glob or a folder may have led to it
        output.validate(pc.unique(result.clips["manifest"].cast(pa.string())).to_pylist())
    status = _statuses(result)
    if keep:
        kept = result.clips.filter(pc.equal(status, "kept"))
        _write_manifest(keep, kept)
        log.log(logging.INFO if len(kept) else logging.WARNING, "Wrote %s clips to %s.", f"{len(kept):,}", keep.path)
    if table:
        _write_table(table, with_columns(result.clips, status=status, findings=_codes(result, checks, sample_rate)))
        log.info("Wrote %s.", table.path)


def _statuses(result: Checked) -> pa.Array:
    statuses = np.zeros(len(result.clips), np.int8)
    for number, severity in enumerate(("filtered", "error"), 1):
        statuses[clips_having(result.findings, "severity", severity, len(statuses))] = number
    return pa.array(["kept", "filtered", "rejected"]).take(statuses)


def _codes(result: Checked, checks: Checks, sample_rate: int | None) -> pa.Array:
    """Each clip's, with spaces between. A filtered clip has one finding, so its warnings are found again."""
    is_filter = labelled(result.findings, "severity", "filtered")
    unfiltered = with_columns(result.clips, excluded=np.zeros(len(result.clips), bool))
    again = apply_rules(Clips(unfiltered, checks, {}, sample_rate))
    again = again.filter(np.isin(numbers(again, "row"), numbers(result.findings, "row")[is_filter]))
    found = pa.concat_tables([result.findings, again])
    found = pa.table({"row": found["row"], "code": found["code"].cast(pa.string())})
    found = found.group_by(["row", "code"], use_threads=False).aggregate([])
    rows = numbers(found, "row")
    order = np.argsort(rows, kind="stable")
    offsets = np.searchsorted(rows[order], np.arange(len(result.clips) + 1)).astype(np.int32)
    codes = found["code"].take(order).combine_chunks()
    return pc.binary_join(pa.ListArray.from_arrays(offsets, codes), " ")


def _write_table(output: OutputFile, clips: pa.Table) -> None:
    from vocoderlib.utils.parquet import write_parquet

    clips = clips.select([*_FIRST_COLUMNS, *shown_measurements(), *ORIGIN_COLUMNS])
    clips = with_columns(clips, **{name: clips[name].cast(pa.string()) for name in ("corpus", "manifest")})
    with output.open() as file:
        if output.path.suffix.lower() == ".parquet":
            write_parquet(file, clips)
        else:
            write_csv(file, (clips.slice(start, BATCH_ROWS) for start in range(0, len(clips), BATCH_ROWS)))


def _write_manifest(output: OutputFile, clips: pa.Table) -> None:
    with output.open() as file:
        write_manifest(file, manifest_entries(clips))
    if embedded := len(clips) - clips["container"].null_count:
        log.warning(
            "%s: %s clips lie in a tar, a Parquet file or a cut. Other tools cannot load them.", output.path, embedded
        )
