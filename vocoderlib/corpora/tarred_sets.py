"""NeMo's tarred sets: a manifest whose rows name members of the numbered tars beside it.

A member is a whole recording, and a row's `offset` counts from its start. Further rows of one member are named
name-sub1.wav and so on. Under `--force_codec`, a row keeps the suffix that its member had before it was converted.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from posixpath import basename, dirname, splitext

import pyarrow as pa

from vocoderlib.corpora.json_records import json_chunks
from vocoderlib.corpora.manifest import Manifest, Row, rejection
from vocoderlib.corpora.records import field_names, records_table
from vocoderlib.corpora.tars import members, tars_in
from vocoderlib.utils.locations import exists, is_audio

_WHOLE_MANIFEST = re.compile(r"(?:(.*)/)?tarred_audio_manifest(?:_version_(\d+))?\.jsonl?(?:\.gz)?")
_SHARD_MANIFEST = re.compile(r"(?:(.*)/)?sharded_manifests/manifest_(\d+)\.jsonl?(?:\.gz)?")
_FURTHER_ROW = re.compile(r"-sub\d+(?=(\.\w+)?$)")


def manifests_by_set(paths: Iterable[str]) -> dict[str, list[str]]:
    """The folders of the tarred sets among these paths, each with the manifests that list all of its clips once.

    Each version of a set's manifest repeats the one before, and its sharded manifests repeat the newest.
    """
    whole = defaultdict[str, dict[int, str]](dict)
    sharded = defaultdict[str, dict[int, str]](dict)
    for path in paths:
        for pattern, found in ((_WHOLE_MANIFEST, whole), (_SHARD_MANIFEST, sharded)):
            if match := pattern.fullmatch(path):
                found[match[1] or ""].setdefault(int(match[2] or 0), path)
    sets = {folder: [shards[number] for number in sorted(shards)] for folder, shards in sharded.items()}
    sets |= {folder: [versions[max(versions)]] for folder, versions in whole.items()}
    return dict(sorted(sets.items()))


def is_tarred(manifest: Manifest) -> bool:
    shards = _Shards(manifest)
    if shards.own_number is not None and shards.usual_tar(shards.own_number):
        return True
    says_tarred = re.search(r"(?<![a-z])tarred", basename(manifest.location)) or '"shard_id"' in manifest.opening
    return bool(says_tarred and shards.all_tars)


def read_tarred(manifest: Manifest) -> Iterator[pa.Table]:
    shards = _Shards(manifest)
    for lines, records, problems in json_chunks(manifest.location):
        rows = records_table(manifest, lines, records, problems=problems).drop_columns(["path", "mel"]).to_pylist()
        path_fields = field_names(set().union(*records), manifest).get("path", [])
        for row, record in zip(rows, records, strict=True):
            if not row["code"]:
                name = next(str(record[field]) for field in path_fields if record.get(field) is not None)
                row |= shards.find(name, record.get("shard_id"))
        yield from manifest.tables(rows)


class _Members:
    """The members of some tars, by the names that a manifest may give them. The first tar to hold a name counts."""

    def __init__(self, tars: list[str]) -> None:
        self._by_name: dict[str, Row] = {}
        for tar in reversed(tars):
            self._by_name |= {row["member"]: row for row in members(tar) if "member" in row}

    @cached_property
    def _names_by_stem(self) -> dict[str, list[str]]:
        names = defaultdict(list)
        for name in filter(is_audio, self._by_name):
            names[splitext(name)[0]].append(name)
        return names

    def find(self, name: str) -> Row | None:
        # NeMo's loaders pass over the folders in a row's path.
        for written in (name.removeprefix("./"), basename(name)):
            if row := self._find_in_any_codec(written) or self._find_in_any_codec(_FURTHER_ROW.sub("", written)):
                return row
        return None

    def _find_in_any_codec(self, name: str) -> Row | None:
        if name in self._by_name:
            return self._by_name[name]
        names = self._names_by_stem.get(splitext(name)[0], [])
        if len(names) > 1:
            return rejection("bad_row", f"{name} may stand for {' or '.join(names[:3])}. Give the member's own name")
        return self._by_name[names[0]] if names else None


class _Shards:
    """The tars of one manifest. They lie beside it, or a folder above its sharded manifests."""

    def __init__(self, manifest: Manifest) -> None:
        self._folders = (manifest.audio_dir, dirname(manifest.audio_dir))
        sharded = _SHARD_MANIFEST.fullmatch(manifest.location)
        self.own_number = int(sharded[2]) if sharded else None
        self._tars: dict[int | None, list[str]] = {}
        self._members: dict[int | None, _Members] = {}

    @cached_property
    def all_tars(self) -> list[str]:
        return tars_in(self._folders[0]) or tars_in(self._folders[1])

    def usual_tar(self, number: int) -> str | None:
        """Found without a listing, which each of a set's thousands of sharded manifests would repeat."""
        return next(filter(exists, (f"{folder}/audio_{number}.tar" for folder in self._folders)), None)

    def find(self, name: str, shard_id: object) -> Row:
        """Where a row's audio is, or its rejection."""
        stated = int(str(shard_id)) if re.fullmatch(r"\d{1,18}", str(shard_id)) else None
        # A sharded manifest's own number holds even where the shards were renumbered after its rows were written.
        numbers: list[int | None] = [number for number in (stated, self.own_number) if number is not None]
        for number in numbers or [None]:
            if number not in self._members:
                self._tars[number] = self._numbered(number)
                self._members[number] = _Members(self._tars[number])
            if row := self._members[number].find(name):
                return row
        if not numbers:
            cause = f"{name} is not in the tars in {self._folders[0]}"
        elif tars := self._tars[numbers[-1]]:
            cause = f"{name} is not in {tars[0]}"
        else:
            cause = f"{name} is in shard {numbers[-1]}, and there is no such tar as audio_{numbers[-1]}.tar"
        return rejection("missing", f"{cause}. Check that every shard was copied whole")

    def _numbered(self, number: int | None) -> list[str]:
        """The tars with this number, or with None all of them."""
        if number is None:
            return [tar for tars in self._tars_by_number.values() for tar in tars]
        if number == self.own_number and (usual := self.usual_tar(number)):
            return [usual]
        return self._tars_by_number.get(number, [])

    @cached_property
    def _tars_by_number(self) -> dict[int | None, list[str]]:
        """By the last number in the name, other than the total in `-of-000128`."""
        tars = defaultdict[int | None, list[str]](list)
        for tar in self.all_tars:
            numbers = re.findall(r"\d+", re.sub(r"-of-\d+", "", basename(tar)))
            tars[int(numbers[-1]) if numbers else None].append(tar)
        return tars
