"""The stage that splits the validated clips, and writes the dataset that training opens."""

import logging
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import xxhash

from vocoderlib.config.settings import Config, data_settings
from vocoderlib.corpora.manifest import clip_names
from vocoderlib.errors import DataError
from vocoderlib.prepare.copies import FINGERPRINT_COLUMNS
from vocoderlib.prepare.decode_stage import clear_pending
from vocoderlib.prepare.inventory import save_inventory, training_digest
from vocoderlib.prepare.levels import clip_gains
from vocoderlib.prepare.long_clips import split_long_clips
from vocoderlib.prepare.manifests import manifest_paths, write_manifests
from vocoderlib.prepare.pauses import Pauses
from vocoderlib.prepare.split_findings import report_overlaps
from vocoderlib.prepare.splits.intervals import Intervals
from vocoderlib.prepare.splits.pretrained import update_pretrained_intervals
from vocoderlib.prepare.splits.record import read_record
from vocoderlib.prepare.splits.split import Split
from vocoderlib.prepare.splits.splitter import split_clips
from vocoderlib.prepare.unchanged import is_only_upgraded
from vocoderlib.records.dataset import DatasetRecord, DatasetVersion, Extents, SplitExtent
from vocoderlib.records.validation import ValidationRecord
from vocoderlib.store.index import INDEX_COLUMNS, write_index
from vocoderlib.store.store import open_store
from vocoderlib.utils.columns import labelled, numbers, with_columns
from vocoderlib.utils.files import DIGEST, fingerprint
from vocoderlib.utils.parquet import read_table, table_bytes
from vocoderlib.utils.text import length_text, show_table
from vocoderlib.workdir import SPLITS, Workdir

log = logging.getLogger(__name__)
_NEEDED = [
    "corpus", "role", "manifest", "path", "container", "member", "position", "offset", "channel", "speaker",
    "recording", "key", "content", "recording_content", "seconds", "pack", "first_block", "skip", "samples",
    "stored_peak", "mel_start", "pauses", "fingerprint", "sound_seconds",
]  # fmt: skip


def split(workdir: Workdir) -> int:
    """Build the dataset unless it is up to date. Gives its version, which rises when clips, splits or levels change."""
    config = workdir.requested_config()
    validation = workdir.validation_record()
    assert validation, "the validate stage comes first"
    inputs = fingerprint(validation.inputs, data_settings(config), config.preparation.lhotse_cuts, config.init_from)
    dataset = workdir.dataset_record()
    if not dataset or dataset.inputs != inputs or not _outputs_exist(workdir, config, dataset):
        dataset = _build_dataset(workdir, config, validation, dataset, inputs)
        workdir.save_dataset_record(dataset)
        _remove_older_files(workdir, dataset)
    workdir.adopt_config(config)
    clear_pending(workdir)
    for warning in dataset.warnings:
        log.warning("%s", warning)
    show_table(f"Splits (dataset version {dataset.version})", split_rows(dataset))
    return dataset.version


def split_rows(dataset: DatasetRecord) -> list[dict[str, str]]:
    """A table to show: for each corpus, the number and length of the clips in each split."""
    rows = []
    has_pauses = any(splits["train"].pause_seconds for splits in dataset.corpora.values())
    for name, splits in dataset.corpora.items():
        sizes = {split: f"{extent.clips:,} ({length_text(extent.seconds)})" for split, extent in splits.items()}
        if has_pauses:
            sizes["long pauses, not counted"] = length_text(splits["train"].pause_seconds)
        rows.append({"corpus": name} | sizes)
    return rows


def _outputs_exist(workdir: Workdir, config: Config, dataset: DatasetRecord) -> bool:
    outputs = [workdir.dataset / dataset.index, workdir.split_record, workdir.inventory]
    return all(path.exists() for path in outputs + manifest_paths(workdir, config))


def _remove_older_files(workdir: Workdir, dataset: DatasetRecord) -> None:
    in_use = [Path(name).stem for name in (dataset.index, dataset.mel_file) if name]
    for path in [*workdir.dataset.glob(f"clips-{DIGEST}.*"), *workdir.dataset.glob(f"mels-{DIGEST}.*")]:
        if path.stem not in in_use:
            path.unlink()


def _build_dataset(
    workdir: Workdir, config: Config, validation: ValidationRecord, previous: DatasetRecord | None, inputs: str
) -> DatasetRecord:
    store = open_store(config)
    clips = _accepted_clips(workdir)
    rules = _rules_digest(clips, config)
    fingerprints = _add_recorded_fingerprints(clips, workdir.fingerprints)
    clips = clips.drop_columns(["fingerprint", "sound_seconds"])
    record = _binding_record(workdir, previous, rules)
    result = split_clips(
        clips, fingerprints, record, update_pretrained_intervals(workdir, config, clips), config, store
    )
    clips = split_long_clips(result.clips, config, store)
    pauses = Pauses.none() if config.audio.pause_share is None else Pauses.measured(clips, config.sample_rate)

    warnings = report_overlaps(workdir, result.warnings)
    corpora = _extents(clips, pauses, config)
    _refuse_untrainable(workdir, config, corpora)
    for name, splits in corpora.items():
        if not splits["val"].clips:
            remedy = "Add new clips" if workdir.has_weights() else "Set another `split.seed` to draw the split anew"
            warnings.append(
                f"Corpus '{name}' has no clips to validate on: all that are neither gone nor filtered "
                f"have been trained on. {remedy}."
            )

    loudness_cache = workdir.dataset / f"loudness-{config.sample_rate}.parquet"
    gains = clip_gains(clips, config.model, store, loudness_cache)
    clips = with_columns(clips, gain=gains, name=clip_names(clips), pauses=pauses.column(len(clips)))
    recorded = fingerprints.filter(np.isin(numbers(fingerprints, "content"), result.record.content))
    workdir.write_record(workdir.fingerprints, table_bytes(recorded))
    workdir.write_record(workdir.split_record, table_bytes(result.record.to_table()))
    save_inventory(workdir, clips)
    write_manifests(workdir, config, clips, corpora)

    mel_path = workdir.dataset / validation.mel_file if validation.mel_file else None
    by_upgrade = is_only_upgraded(workdir, config, validation.same_files)
    history = _extended_history(previous.history if previous else [], clips, corpora, config, mel_path, by_upgrade)
    return DatasetRecord(
        version=len(history),
        sample_rate=config.sample_rate,
        index=write_index(workdir, clips.select(INDEX_COLUMNS)),
        mel_file=validation.mel_file,
        corpora=corpora,
        warnings=warnings,
        settings=data_settings(config),
        rules=rules,
        history=history,
        inputs=inputs,
        most_seconds=validation.most_seconds,
        release=validation.release,
    )


def _accepted_clips(workdir: Workdir) -> pa.Table:
    """With a column `validated_row`: each clip's place among all validated clips, by which findings refer to it."""
    clips = read_table(workdir.validated, [*_NEEDED, "accepted"])
    return with_columns(clips, validated_row=np.arange(len(clips))).filter(clips["accepted"])


def _add_recorded_fingerprints(clips: pa.Table, path: Path) -> pa.Table:
    """Return the fingerprints of `clips`, and then those of the recorded clips that are absent."""
    current = clips.select(FINGERPRINT_COLUMNS)
    if not path.exists():
        return current
    recorded = read_table(path).cast(current.schema)
    is_absent = ~np.isin(numbers(recorded, "content"), numbers(current, "content"))
    return pa.concat_tables([current, recorded.filter(is_absent)])


def _binding_record(workdir: Workdir, previous: DatasetRecord | None, rules: str) -> Intervals:
    """The record that this run must follow. Until something has been trained, new rules draw the split afresh."""
    same_rules = previous is not None and previous.rules == rules
    if (same_rules or workdir.has_weights()) and workdir.split_record.exists():
        return read_record(workdir)
    return Intervals.create()


def _rules_digest(clips: pa.Table, config: Config) -> str:
    """A digest of how the user asks for the split: the `split` settings, and the clips in `val` and `log`."""
    held_out_by_user = np.unique(numbers(clips, "content")[~labelled(clips, "role", "train")])
    settings = config.split.model_dump(exclude={"seed"})
    return fingerprint(settings, config.split.seed or 0, xxhash.xxh3_64_hexdigest(held_out_by_user.tobytes()))


def _extents(clips: pa.Table, pauses: Pauses, config: Config) -> Extents:
    """Where each split of each corpus lies among the laid-out clips."""
    splits = numbers(clips, "split")
    samples = numbers(clips, "samples")
    paused = pauses.samples_by_clip(len(clips)) * (splits == Split.TRAIN)
    corpora: Extents = {}
    for name in config.corpora:
        in_corpus = labelled(clips, "corpus", name)
        corpora[name] = {}
        for split in SPLITS:
            rows = np.flatnonzero(in_corpus & (splits == Split[split.upper()]))
            first = int(rows[0]) if len(rows) else 0
            pause_seconds = float(paused[rows].sum() / config.sample_rate)
            seconds = float(samples[rows].sum() / config.sample_rate) - pause_seconds
            corpora[name][split] = SplitExtent(first, len(rows), seconds, pause_seconds)
    return corpora


def _refuse_untrainable(workdir: Workdir, config: Config, corpora: Extents) -> None:
    for name, corpus in config.corpora.items():
        if corpus.path and not corpora[name]["train"].clips:
            raise DataError(
                f"Corpus '{name}' has nothing left to train on: all its audio is held out, here or in another corpus. "
                f"Give `val` and `log` clips that `path` does not list. See {workdir.findings}."
            )


def _identity(clips: pa.Table, corpora: Extents, mel_path: Path | None) -> str:
    """A digest of every split's audio, levels and paired mels."""

    def digests(extent: SplitExtent) -> list[str]:
        part = clips.slice(extent.first, extent.clips)
        columns = (numbers(part, name) for name in ("content", "skip", "samples", "gain"))
        return [xxhash.xxh3_64_hexdigest(column.tobytes()) for column in columns]

    audio = {name: {split: digests(extent) for split, extent in splits.items()} for name, splits in corpora.items()}
    mels = xxhash.xxh3_64_hexdigest(np.memmap(mel_path, mode="r").data) if mel_path else None
    return fingerprint(audio, mels)


def _extended_history(
    history: list[DatasetVersion],
    clips: pa.Table,
    corpora: Extents,
    config: Config,
    mel_path: Path | None,
    by_upgrade: bool,
) -> list[DatasetVersion]:
    """The history with a further version, unless the dataset is the same as the last."""
    identity = _identity(clips, corpora, mel_path)
    training = training_digest(clips.filter(numbers(clips, "split") == Split.TRAIN), config, mel_path)
    if history and history[-1].identity == identity:
        # Version 0.1.0 stored no digest of the training audio, so the last entry may lack it.
        return [*history[:-1], replace(history[-1], training=training)]
    made = datetime.now(UTC).isoformat(timespec="seconds")
    counts = {name: splits["train"].clips for name, splits in corpora.items()}
    latest = DatasetVersion(len(history) + 1, identity, made, counts, training, by_upgrade)
    return [*history, latest]
