"""A corpus to tokens: plan the shards, have them encoded, and write the manifest."""

import logging
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from filelock import FileLock, Timeout

from vocoderlib.config.input_options import DEFAULT_INPUT_OPTIONS, InputOptions
from vocoderlib.corpora import read_corpus
from vocoderlib.corpora.manifest import Row
from vocoderlib.corpora.own_manifests import manifest_entries, write_manifest
from vocoderlib.errors import BusyError, ConfigError, DataError
from vocoderlib.inference import inputs
from vocoderlib.inference.legacy_tokens import LegacyTokens
from vocoderlib.inference.model import Model
from vocoderlib.inference.token_shards import encode_shard
from vocoderlib.inference.tokens import MANIFEST_NAME, codec_identity
from vocoderlib.outputs.writer import OnConflict, OutputWriter
from vocoderlib.prepare.findings import log_downmix
from vocoderlib.store.shards import identify
from vocoderlib.utils.columns import BATCH_ROWS, with_columns
from vocoderlib.utils.files import fingerprint
from vocoderlib.utils.parquet import write_table
from vocoderlib.utils.progress import Progress

log = logging.getLogger(__name__)
TokenFormat = Literal["npz", "parquet"]
SHARD_CLIPS = 2000
_REMEDY = "Choose another output folder"
EncodeShards = Callable[[list[Path], Progress], Iterable[pa.Table]]
"""Calls `encode_shard` on each plan, and gives the results in order."""


class Encoded(NamedTuple):
    manifest: Path
    clips: int
    up_to_date: int

    def __str__(self) -> str:
        kept = f" {self.up_to_date:,} of them were up to date." if self.up_to_date else ""
        return f"Wrote the tokens of {self.clips:,} clip{'s' * (self.clips != 1)}, listed in {self.manifest}.{kept}"


def encode_files(
    model: Model,
    locations: list[str],
    folder: Path,
    options: InputOptions = DEFAULT_INPUT_OPTIONS,
    force: bool = False,
    format: TokenFormat = "npz",
    shard_clips: int = SHARD_CLIPS,
    encode_shards: EncodeShards | None = None,
) -> Encoded:
    """By default the shards are encoded here, in turn."""
    if shard_clips < 1:
        raise ConfigError(f"A shard cannot have {shard_clips} clips. Give 1 or more.")
    clips = _plan_clips(model, locations, options, format, shard_clips)
    directory = Path(os.path.abspath(folder))
    legacy = LegacyTokens(directory, clips)
    on_conflict: OnConflict = "replace" if force else "refuse"
    writer = OutputWriter(directory, "tokens", clips["input"].to_pylist(), on_conflict, legacy.adopt)
    if not writer.sidecar.exists():
        writer.adopt(legacy.list_names())
    # The directory holds one corpus, since its readers take every file in it. So the other token files must go.
    names = [*pc.unique(clips["target"]).to_pylist(), MANIFEST_NAME]
    obsolete = writer.list_files().keys() - set(names)
    sources = [path for name in ("manifest", "path") for path in pc.unique(clips[name].cast(pa.string())).to_pylist()]
    writer.validate(names, sources, _REMEDY, obsolete)

    with _scratch_in(directory) as scratch, writer, Progress("Encoding", "clips", len(clips)) as progress:
        for conflict in writer.find_conflicts([*names, *obsolete]) if force else ():
            writer.remove(os.path.relpath(conflict.location, directory))
        writer.remove(MANIFEST_NAME)  # so that one which is there always tells the truth
        writer.remove_partial_files(names)
        plans: list[Path] = []
        for first in range(0, len(clips), shard_clips):
            plans.append(scratch / f"{len(plans):05d}.parquet")
            plan = clips.slice(first, shard_clips).drop_columns("fields")
            write_table(plans[-1], plan, directory=directory, checks=options.checks.model_dump_json())

        results = []
        here = (encode_shard(model, plan, progress.advance) for plan in plans)
        for result in encode_shards(plans, progress) if encode_shards else here:
            results.append(result)
            for error in result["error"].drop_null().to_pylist():
                log.error("%s", error)
        outcomes = pa.concat_tables(results)
        for name in obsolete:
            writer.remove(name)
        with writer.open(MANIFEST_NAME) as file:
            write_manifest(file, _create_entries(clips, outcomes, directory, model.sample_rate, format, shard_clips))

    log_downmix(", ".join(locations), pc.sum(outcomes["is_downmixed"]).as_py())
    if failed := outcomes["samples"].null_count:
        raise DataError(inputs.failure_message(failed, len(clips), folder))
    return Encoded(folder / MANIFEST_NAME, len(clips), len(clips) - pc.sum(outcomes["is_new"]).as_py())


def _plan_clips(
    model: Model, locations: list[str], options: InputOptions, format: TokenFormat, shard_clips: int
) -> pa.Table:
    """Each clip, with its `name`, the `target` that will hold its tokens, and two digests.

    `input` identifies the clip, and `source` changes whenever its tokens or its acceptance may.
    """
    recipe = model.recipe
    method = fingerprint(codec_identity(model), recipe.normalize, recipe.peak, recipe.loudness, model.precision)
    tables = [read_corpus(options.create_source(location), with_fields=True) for location in locations]
    inputs.check_any(sum(map(len, tables)), locations)
    clips = pa.concat_tables(tables)
    names = inputs.output_stems(zip(clips["path"].to_pylist(), clips["member"].to_pylist(), strict=True))
    if format == "npz":
        files = [f"{name}.npz" for name in names]
    else:
        files = [f"tokens-{number // shard_clips:05d}.parquet" for number in range(len(clips))]
    batches = clips.select(["path", "container", "member", "position", "offset", "duration", "channel"]).to_batches(
        BATCH_ROWS
    )
    digests = [inputs.identify_input(row) for batch in batches for row in batch.to_pylist()]
    thresholds = fingerprint(options.checks.rejecting())
    keys = zip(identify(clips).key, clips["duration"].to_pylist(), strict=True)
    return with_columns(
        clips,
        name=pa.array(names, pa.large_string()),
        target=pa.array(files, pa.large_string()),
        input=pa.array(digests, pa.large_string()),
        source=pa.array(
            [f"{method}{key:016x}{fingerprint(thresholds, duration)}" for key, duration in keys], pa.large_string()
        ),
    )


@contextmanager
def _scratch_in(folder: Path) -> Iterator[Path]:
    """In the output, where every worker can reach it. Its lock keeps a second run out."""
    scratch = folder / ".vocoderlib-encoding"
    scratch.mkdir(parents=True, exist_ok=True)
    lock = FileLock(scratch / "lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise BusyError(f"Another run is encoding into {folder}. Wait for it, or choose another folder.") from None
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        lock.release()


def _create_entries(
    clips: pa.Table, outcomes: pa.Table, directory: Path, rate: int, format: TokenFormat, shard_clips: int
) -> Iterator[Row]:
    seconds = pc.coalesce(clips["duration"], pc.divide(outcomes["samples"], float(rate)))
    entries = manifest_entries(with_columns(clips, seconds=seconds))
    for index, (entry, target, error) in enumerate(zip(entries, clips["target"], outcomes["error"], strict=True)):
        for name in (
            "tokens_filepath",
            "tokens_relpath",
            "tokens_row",
            "tokens_error",
        ):  # the input may be such a manifest
            entry.pop(name, None)
        if error.is_valid:
            yield entry | {"tokens_filepath": None, "tokens_error": error.as_py()}
            continue
        entry |= {"tokens_filepath": f"{directory}/{target.as_py()}", "tokens_relpath": target.as_py()}
        yield entry | ({"tokens_row": index % shard_clips} if format == "parquet" else {})
