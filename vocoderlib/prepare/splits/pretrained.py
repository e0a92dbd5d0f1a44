"""The audio that the model in `init_from` was trained on, which this work directory must not score either."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from vocoderlib.config.settings import Config
from vocoderlib.prepare.splits.intervals import Intervals
from vocoderlib.prepare.splits.record import find_source_workdirs, read_trained_intervals
from vocoderlib.prepare.splits.split import Split
from vocoderlib.utils.columns import labelled, numbers
from vocoderlib.utils.files import has_format_stamp, read_json
from vocoderlib.utils.locations import collapse_audio_paths, hash_path
from vocoderlib.utils.parquet import read_table, table_bytes
from vocoderlib.workdir import Workdir


def update_pretrained_intervals(workdir: Workdir, config: Config, clips: pa.Table) -> Intervals:
    """A copy is saved, and is final once there are weights, since the source may be deleted later."""
    if workdir.pretrained_record.exists() and workdir.has_weights():
        return Intervals.from_table(read_table(workdir.pretrained_record))
    sources = [source for source in find_source_workdirs(config.init_from) if source.root != workdir.root.resolve()]
    intervals = read_trained_intervals(sources) if sources else _infer_from_export(config, clips)
    if len(intervals) or workdir.pretrained_record.exists():
        workdir.write_record(workdir.pretrained_record, table_bytes(intervals.to_table()))
    return intervals


def _infer_from_export(config: Config, clips: pa.Table) -> Intervals:
    """In a corpus at a path that an export was trained on, a clip counts as trained unless the export held it out."""
    if not config.init_from:
        return Intervals.create()
    source = Path(config.init_from).expanduser()
    path = (source.parent if source.is_file() else source) / "config.json"
    description = read_json(path) if path.is_file() and has_format_stamp(str(path), "model") else {}
    if "held_out" not in description:
        return Intervals.create()
    digests = {digest for corpus_digests in description["corpora"].values() for digest in corpus_digests}
    is_trained = np.zeros(len(clips), bool)
    for name, corpus in config.corpora.items():
        locations = collapse_audio_paths(corpus.path or ())
        if not digests.isdisjoint(map(hash_path, locations)):
            is_trained |= labelled(clips, "corpus", name) & labelled(clips, "role", "train")
    held_out = np.array([int(content, 16) for content in description["held_out"]], np.uint64)
    trained = clips.filter(is_trained & ~np.isin(numbers(clips, "content"), held_out))
    return Intervals.create(len(trained), content=numbers(trained, "content"), end=np.inf, split=Split.TRAIN)
