"""The splits as NeMo manifests and, if asked, as Lhotse cuts."""

import gzip
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
from pydantic_core import to_json

from vocoderlib.config.settings import Config
from vocoderlib.corpora.manifest import TIME_DECIMALS
from vocoderlib.errors import ConfigError, missing_extra
from vocoderlib.records.dataset import Extents
from vocoderlib.utils.columns import BATCH_ROWS
from vocoderlib.workdir import SPLITS, Workdir

Row = dict[str, Any]


def manifest_path(workdir: Workdir, corpus: str, split: str) -> Path:
    return workdir.manifests / corpus / f"{split}_manifest.json"


def manifest_paths(workdir: Workdir, config: Config) -> list[Path]:
    return [manifest_path(workdir, corpus, split) for corpus in config.corpora for split in SPLITS]


def write_manifests(workdir: Workdir, config: Config, clips: pa.Table, corpora: Extents) -> None:
    """Write a manifest for each split of each corpus, and remove those of corpora that the config has dropped."""
    with workdir.create_writer(workdir.manifests) as writer:
        obsolete = set(writer.list_files()) - {workdir.nemo_meta_file.name}
        for corpus, splits in corpora.items():
            for split, extent in splits.items():
                rows = clips.slice(extent.first, extent.clips)
                with writer.open(name := f"{corpus}/{split}_manifest.json") as file:
                    file.writelines(_json_lines(_nemo_entries(rows, config.sample_rate)))
                obsolete.discard(name)
                if config.preparation.lhotse_cuts:
                    with (
                        writer.open(name := f"{corpus}/{split}_cuts.jsonl.gz") as file,
                        gzip.open(file, "wb") as packed,
                    ):
                        packed.writelines(_json_lines(_lhotse_cuts(corpus, split, rows, config.sample_rate)))
                    obsolete.discard(name)
        for name in obsolete:
            writer.remove(name)


def _json_lines(rows: Iterator[Row]) -> Iterator[bytes]:
    return (to_json(row) + b"\n" for row in rows)


def _nemo_entries(clips: pa.Table, rate: int) -> Iterator[Row]:
    """A manifest line for each clip. Only a clip that is part of its file has an `offset`."""
    extra_names = [name for name in ("speaker", "channel", "member") if clips[name].null_count < len(clips)]
    for batch in clips.select(["path", "offset", "seconds", "skip", "samples", *extra_names]).to_batches(BATCH_ROWS):
        for path, offset, seconds, skip, samples, *extras in zip(*batch.to_pydict().values(), strict=True):
            is_uncut = skip == 0 and abs(samples - seconds * rate) <= 1  # resampling may round by a sample
            duration = seconds if is_uncut else samples / rate
            entry = {"audio_filepath": path, "duration": round(duration, TIME_DECIMALS)}
            if offset is not None or not is_uncut:
                entry["offset"] = round((offset or 0) + skip / rate, TIME_DECIMALS)
            for name, value in zip(extra_names, extras, strict=True):
                if value is not None:
                    entry[name] = value
            yield entry


def _lhotse_cuts(corpus: str, split: str, clips: pa.Table, rate: int) -> Iterator[Row]:
    try:
        from lhotse import Recording, SupervisionSegment
    except ImportError:
        raise ConfigError(missing_extra("`preparation.lhotse_cuts`", "lhotse")) from None
    if clips["container"].null_count < len(clips):
        raise ConfigError(
            f"`preparation.lhotse_cuts` needs plain audio files, and corpus '{corpus}' has others. Turn it off."
        )
    for number, entry in enumerate(_nemo_entries(clips, rate)):
        recording = Recording.from_file(entry["audio_filepath"], recording_id=lambda path: str(path))
        cut = recording.to_cut()
        if "channel" in entry and cut.num_channels > 1:
            cut = cut.with_channels(entry["channel"])
        if "offset" in entry:
            cut = cut.truncate(offset=entry["offset"], duration=entry["duration"])
        cut = cut.with_id(f"{corpus}-{split}-{number}")
        cut.supervisions = [
            SupervisionSegment(cut.id, recording.id, 0, cut.duration, cut.channel, speaker=entry.get("speaker"))
        ]
        yield cut.to_dict()
