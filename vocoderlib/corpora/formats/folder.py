"""A folder of audio files or, if it has none, of NeMo's tarred sets, tars or Parquet files."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from posixpath import dirname

import pyarrow as pa
import pyarrow.compute as pc

from vocoderlib.corpora.folders import list_files, read_files
from vocoderlib.corpora.formats import CorpusFormat, RecognisedBy, read_manifest
from vocoderlib.corpora.manifest import Manifest
from vocoderlib.corpora.tarred_sets import manifests_by_set
from vocoderlib.corpora.tars import TAR_SUFFIXES, tars_in
from vocoderlib.errors import DataError
from vocoderlib.utils.locations import folders_down_to, is_audio

log = logging.getLogger(__name__)


def _read(manifest: Manifest) -> Iterator[pa.Table]:
    if manifest.is_folder:
        return _read_folder(manifest)
    return manifest.tables([{"path": manifest.location}])  # with `format: folder`, a file of any name is audio


def _read_folder(manifest: Manifest) -> Iterator[pa.Table]:
    """Every audio file below it; if there is none, its tarred sets, its other tars and its Parquet files."""
    folder = manifest.location
    names = list_files(folder)
    manifests = [name for name in names if "/" not in name and re.search(r"\.(jsonl?|csv|tsv)(\.gz)?$", name)]
    containers = [name for name in names if name.lower().endswith((*TAR_SUFFIXES, ".parquet"))]
    if audio := list(filter(is_audio, names)):
        if containers:
            log.warning(
                "%s: taking its audio files, and skipping %s tar or Parquet files such as %s. "
                "If those hold audio too, add their path.",
                folder,
                f"{len(containers):,}",
                containers[0],
            )
        if manifests:
            log.info("%s: taking every audio file. To take only those in %s, give its path.", folder, manifests[0])
        yield from read_files(manifest, audio)
        return

    wants_sets = manifest.source.format not in ("tar", "parquet")
    sets = manifests_by_set(f"{folder}/{name}" for name in names) if wants_sets else {}
    if not sets and not containers and manifests:
        raise DataError(f"{folder} holds no audio. Give the path of a manifest in it, such as {manifests[0]}.")
    if manifest.source.format == "folder":  # that names the folder's format, and not its files'
        manifest = _with_options(manifest, format=None)
    yield from _read_packed(manifest, sets, [f"{folder}/{name}" for name in containers])


def _read_packed(manifest: Manifest, sets: dict[str, list[str]], containers: list[str]) -> Iterator[pa.Table]:
    """Of whatever lies in a set's folder, only what that set's manifests list is read."""

    def outermost_set(path: str) -> str | None:
        return next((folder for folder in folders_down_to(path) if folder in sets), None)

    containers_of = defaultdict(list)
    for path in containers:
        containers_of[outermost_set(path)].append(path)
    for set_folder, set_manifests in sets.items():
        if set_folder == manifest.location:
            yield from _read_set(manifest, set_manifests, containers_of[set_folder])
        elif set_folder == dirname(manifest.location):  # the folder is the set's sharded_manifests/
            yield from _read_set(manifest, set_manifests, tars_in(set_folder))
        elif set_folder == outermost_set(set_folder):
            # One `audio_dir` cannot hold the tars of several sets, as their names are the same.
            yield from _read_set(_with_options(manifest, audio_dir=None), set_manifests, containers_of[set_folder])
    for path in containers_of[None]:
        yield from read_manifest(replace(manifest, location=path))


def _with_options(manifest: Manifest, **options: str | None) -> Manifest:
    return replace(manifest, source=manifest.source.model_copy(update=options))


def _read_set(manifest: Manifest, set_manifests: list[str], containers: list[str]) -> Iterator[pa.Table]:
    """One tarred set, with a warning for those of its `containers` that it takes nothing from."""
    used = set()
    for path in set_manifests:
        for table in read_manifest(replace(manifest, location=path)):
            used.update(pc.unique(table["path"]).to_pylist())
            yield table
    if skipped := [path for path in containers if path not in used]:
        log.warning(
            "%s: skipping %s tar or Parquet files such as %s, from which the tarred manifest lists no clip. "
            "Check that no manifest is missing, or add their path.",
            manifest.location,
            f"{len(skipped):,}",
            skipped[0],
        )


FORMAT = CorpusFormat(read=_read, recognised_by=RecognisedBy.DEFAULT, recognises_folder=lambda manifest: True)
