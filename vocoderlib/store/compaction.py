"""Drop from the store the audio that no work folder's manifests name any longer."""

import logging
import math
import re
import secrets
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vocoderlib.records.dataset import DatasetRecord
from vocoderlib.store.index import read_index, write_index
from vocoderlib.store.packs import BLOCK, PackWriter
from vocoderlib.store.store import Store, open_store
from vocoderlib.utils.columns import find_in_sorted, lookup_rows, numbers, with_columns
from vocoderlib.utils.files import DIGEST, atomic_file, read_json
from vocoderlib.utils.progress import Progress
from vocoderlib.workdir import Workdir

log = logging.getLogger(__name__)
_STORE_FILE = re.compile(r"(?P<hidden>\.?)(?P<pack>[0-9a-f]{16})\.(pcm|parquet)(\.\w+\.partial)?")
_PLACE_COLUMNS = ["key", "pack", "first_block"]


class _Dataset(NamedTuple):
    """A prepared dataset, whose index points into the packs."""

    workdir: Workdir
    record: DatasetRecord
    clips: pa.Table


def compact(workdir: Workdir) -> int:
    """Compact a work folder's store at every sample rate, and give the bytes freed."""
    own_store = open_store(workdir.config())
    root = own_store.root
    with ExitStack() as locks:
        locks.enter_context(own_store.lock())
        users = _users(workdir, root)
        for user in users:
            locks.enter_context(user.locked())
        size_before = _size(root)
        rates = [int(folder.name) for folder in root.iterdir() if folder.name.isdecimal() and folder.is_dir()]
        for rate in rates:
            _compact(Store(root, rate), [user for user in users if user.config().sample_rate == rate])
        return size_before - _size(root)


def _size(root: Path) -> int:
    return sum(path.stat().st_size for path in root.glob("[0-9]*/*"))


def _users(workdir: Workdir, root: Path) -> list[Workdir]:
    """The work folders that use the store. Those that have left it are struck from its list."""
    users = {workdir.root.resolve(): workdir}
    for entry in (root / "users").glob(f"{DIGEST}.json"):
        user = Workdir(read_json(entry)["workdir"])
        if user.has_config() and user.config().store_folder.resolve() == root.resolve():
            users.setdefault(user.root.resolve(), user)
        else:
            log.info("%s no longer uses this store.", user.root)
            entry.unlink()
    return list(users.values())


def _compact(store: Store, users: list[Workdir]) -> None:
    """Old packs are deleted last, so a kill at any point loses nothing."""
    datasets = []
    for user in users:
        record = user.dataset_record()
        if record and record.sample_rate == store.sample_rate:
            datasets.append(_Dataset(user, record, read_index(user, record.index)))

    places = _keep_only(store, _wanted_keys(users, datasets))
    for dataset in datasets:
        _point_to_new_packs(dataset, places)
    _delete_other_packs(store, set(np.unique(numbers(places, "pack")).tolist()))


def _wanted_keys(users: list[Workdir], datasets: list[_Dataset]) -> NDArray[np.uint64]:
    """Sorted. They are those of each dataset, of what was last validated, and of an interrupted preparation."""
    keys = [np.empty(0, np.uint64)]
    keys += [numbers(dataset.clips, "key") for dataset in datasets]
    for user in users:
        keys += [np.load(path) for path in (user.keys, user.pending_keys) if path.exists()]
    return np.unique(np.concatenate(keys))


def _keep_only(store: Store, wanted: NDArray[np.uint64]) -> pa.Table:
    """Copy the wanted clips out of each pack that also holds others, and give the place of every wanted clip."""
    is_placed = np.zeros(len(wanted), bool)  # two work folders may each have stored a clip, and one copy is enough
    places = [store.lookup(wanted[:0]).select(_PLACE_COLUMNS)]
    packs = store.packs()
    with Progress("Compacting", "packs", len(packs)) as progress:
        for pack in packs:
            index = store.index(pack)
            if index is not None and len(wanted):
                found = find_in_sorted(numbers(index, "key"), wanted)
                is_kept = (found >= 0) & ~is_placed[found]
                is_placed[found[is_kept]] = True
                if is_kept.any():
                    kept = index if is_kept.all() else _copy_to_new_pack(store, pack, index.filter(is_kept))
                    places.append(kept.select(_PLACE_COLUMNS))
            progress.advance()
    return pa.concat_tables(places)


def _copy_to_new_pack(store: Store, old_pack: int, clips: pa.Table) -> pa.Table:
    """Give the new pack's index, which keeps every column of the old one."""
    new_pack = secrets.randbits(64)
    old_first_blocks = numbers(clips, "first_block").tolist()
    lengths = numbers(clips, "samples").tolist()
    first_blocks = []
    with atomic_file(store.path(new_pack)) as file:
        writer = PackWriter(file)
        for first, samples in zip(old_first_blocks, lengths, strict=True):
            blocks = []
            for number in range(first, first + math.ceil(samples / BLOCK)):
                pcm, scale = store.pack(old_pack).block(number)
                blocks.append(writer.append(pcm, scale))
            first_blocks.append(writer.add_clip(blocks))
        writer.finish()
    packs = np.full(len(clips), new_pack, np.uint64)
    index = with_columns(clips, pack=packs, first_block=np.array(first_blocks, np.int64))
    store.commit(new_pack, index, store.was_watched(old_pack))
    return index


def _point_to_new_packs(dataset: _Dataset, places: pa.Table) -> None:
    workdir, record, clips = dataset
    found = lookup_rows(numbers(clips, "key"), places)
    if found["pack"].null_count:  # the store has lost some of its clips, so it must be prepared again anyway
        return
    name = write_index(workdir, with_columns(clips, pack=found["pack"], first_block=found["first_block"]))
    workdir.save_dataset_record(replace(record, index=name))
    if name != record.index:
        (workdir.dataset / record.index).unlink()


def _delete_other_packs(store: Store, kept: set[int]) -> None:
    """Half-written files go too. Files that are not the store's own stay."""
    for path in sorted(store.folder.iterdir()):
        match = _STORE_FILE.fullmatch(path.name)
        if match and (match["hidden"] or int(match["pack"], 16) not in kept):
            path.unlink()
