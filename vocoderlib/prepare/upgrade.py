"""Bringing the datasets and stores of earlier releases up to date."""

import logging
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vocoderlib.config.settings import Config
from vocoderlib.prepare.inventory import save_inventory, training_digest
from vocoderlib.prepare.splits.record import is_legacy_record, read_record
from vocoderlib.records.dataset import DatasetRecord
from vocoderlib.store.shards import Identities
from vocoderlib.store.store import Store
from vocoderlib.utils.columns import Mask, lookup_rows, numbers, with_columns
from vocoderlib.utils.parquet import table_bytes
from vocoderlib.workdir import Workdir, stored_settings

log = logging.getLogger(__name__)


def restore_and_upgrade(workdir: Workdir) -> None:
    """Before a run changes anything: mend the work folder's records, and add those that version 0.1.0 lacked."""
    workdir.restore_records()
    if is_legacy_record(workdir) and workdir.has_config():
        workdir.write_record(workdir.split_record, table_bytes(read_record(workdir).to_table()))
    dataset = workdir.dataset_record()
    if not dataset or workdir.settings_file.exists() or not workdir.has_config():
        return
    config = workdir.config()
    if (workdir.dataset / dataset.index).exists():
        _record_what_the_dataset_holds(workdir, config, dataset)
    (workdir.dataset / "ingested.parquet").unlink(missing_ok=True)
    workdir.write_record(workdir.settings_file, stored_settings(config))  # last: it marks the upgrade as done


def _record_what_the_dataset_holds(workdir: Workdir, config: Config, dataset: DatasetRecord) -> None:
    """Write the inventory and the digest of the training audio, neither of which version 0.1.0 kept."""
    clips = pa.ipc.open_file((workdir.dataset / dataset.index).read_bytes()).read_all()
    keys = numbers(clips, "key")
    measured = lookup_rows(keys, Store(config.store_folder, dataset.sample_rate).lookup(keys))
    corpus = np.empty(len(clips), object)
    is_trained = np.zeros(len(clips), bool)
    for name, splits in dataset.corpora.items():
        for split, extent in splits.items():
            corpus[extent.rows] = name
            is_trained[extent.rows] = split == "train"
    seconds = pc.coalesce(measured["seconds"], pa.array(numbers(clips, "samples") / dataset.sample_rate))
    clips = with_columns(clips, corpus=pa.array(corpus), content=measured["content"], seconds=seconds)
    save_inventory(workdir, with_columns(clips, manifest=pa.nulls(len(clips), pa.string())))

    if not measured["content"].null_count:
        mel_file = workdir.dataset / dataset.mel_file if dataset.mel_file else None
        digest = training_digest(clips.filter(is_trained), config, mel_file)
        dataset.history[-1] = replace(dataset.history[-1], training=digest)
        workdir.save_dataset_record(dataset)


def forget_doubtful_clips(store: Store, stored: pa.Table, clips: pa.Table, identities: Identities) -> Mask:
    """Drop from the store what a fault in reading may have shaped, and give those rows.

    Version 0.1.0 stored a local fault as a rejection, and a remote one as the end of the file.
    """
    unwatched = [pack for pack in pc.unique(stored["pack"]).to_pylist() if not store.was_watched(pack)]
    if not unwatched:
        return np.zeros(len(clips), bool)
    old = stored.filter(pc.is_in(stored["pack"], pa.array(unwatched, pa.uint64())))
    old_keys = numbers(old, "key")
    was_rejected = np.isin(identities.key, old_keys[np.asarray(old["code"].is_valid())])
    is_remote_file = pc.and_(pc.match_substring(clips["path"], "://"), clips["container"].is_null())
    is_suspect = was_rejected | np.asarray(pc.fill_null(is_remote_file, False))
    # A file's other segments go too: the hash of the whole recording, which they share, may be of a part of it.
    doubtful = np.isin(identities.source, identities.source[is_suspect]) & np.isin(identities.key, old_keys)
    if doubtful.any():
        log.info("%s clips that version 0.1.0 may have read in part are decoded again.", f"{doubtful.sum():,}")
        keys = identities.key[doubtful]
        packs = numbers(old, "pack")[np.isin(old_keys, keys)]
        for pack in np.unique(packs).tolist():
            store.forget(pack, keys)
    return doubtful
