"""Read any corpus into one table of clips."""

import zlib
from collections.abc import Iterable, Iterator
from gzip import BadGzipFile
from itertools import filterfalse
from posixpath import basename, commonprefix, dirname

import pyarrow as pa
import pyarrow.compute as pc

from vocoderlib.config.data import Source
from vocoderlib.corpora.folders import list_files, read_files
from vocoderlib.corpora.formats import read_manifest
from vocoderlib.corpora.globs import expand_path
from vocoderlib.corpora.manifest import Manifest
from vocoderlib.corpora.secret_rows import without_secrets
from vocoderlib.errors import DataError
from vocoderlib.utils.columns import repeated, with_columns
from vocoderlib.utils.locations import forget_remote_state, is_audio
from vocoderlib.utils.progress import Progress


def read_corpus(source: Source, *, with_fields: bool = False) -> pa.Table:
    """One row a clip. Rows that cannot be read are kept, with a `code` and a `message`.

    `with_fields` adds the column `fields`: as JSON, what each row held besides its audio's place and length.
    """
    locations = []
    for pattern in source.path:
        locations += expand_path(pattern)
    tables = [Manifest("", source, with_fields=with_fields).table(0)]
    with Progress(f"Reading {basename(source.path[0])}", "rows") as progress:
        for table in _read_all(locations, source, with_fields):
            tables.append(without_secrets(table))
            progress.advance(len(table))
    clips = pa.concat_tables(tables)
    return _with_mels(_first_segments_start_at_zero(clips), source)


def _read_all(locations: list[str], source: Source, with_fields: bool) -> Iterator[pa.Table]:
    if files := list(filter(is_audio, locations)):
        root = dirname(commonprefix(files))
        names = [file[len(root) :].lstrip("/") for file in files]
        yield from read_files(Manifest(root, source, with_fields=with_fields), names)
    for location in filterfalse(is_audio, locations):
        try:
            yield from read_manifest(
                Manifest(location, source, one_of_many=len(locations) > 1, with_fields=with_fields)
            )
        except (EOFError, zlib.error, BadGzipFile, PermissionError) as error:
            raise DataError(f"{location} cannot be read ({error}). Mend it, or copy it again.") from None


def _first_segments_start_at_zero(clips: pa.Table) -> pa.Table:
    """A row with no offset is a whole file, unless other rows cut segments from that file."""
    if clips["offset"].null_count in (0, len(clips)):
        return clips
    segmented = pc.unique(clips["path"].filter(clips["offset"].is_valid()))
    is_segment = pc.and_(pc.is_in(clips["path"], segmented), clips["container"].is_null())
    if clips["member"].null_count < len(clips):
        # NeMo packs a recording, under one name, into each tar that has a segment of it.
        segmented_members = pc.unique(clips["member"].filter(clips["offset"].is_valid()).drop_null())
        is_member_segment = pc.and_(pc.is_in(clips["member"], segmented_members), clips["duration"].is_valid())
        is_in_tar = pc.fill_null(pc.equal(clips["container"], "tar"), False)
        is_segment = pc.or_(is_segment, pc.and_(is_member_segment, is_in_tar))
    return with_columns(clips, offset=pc.if_else(is_segment, pc.fill_null(clips["offset"], 0.0), clips["offset"]))


def _with_mels(clips: pa.Table, source: Source) -> pa.Table:
    """Pair each clip with the mel under `mel_dir` whose path ends most like its own."""
    if not source.mel_dir:
        return clips
    mels = {name.removesuffix(".npy") for name in list_files(source.mel_dir) if name.endswith(".npy")}

    def paired(path: str | None) -> str:
        parts = (path or "").rpartition(".")[0].split("/")
        endings = ("/".join(parts[start:]) for start in range(len(parts)))
        stem = next((ending for ending in endings if ending in mels), parts[-1])
        return f"{source.mel_dir}/{stem}.npy"

    names = pc.coalesce(clips["member"], clips["path"].cast(pa.string())).to_pylist()
    return with_columns(clips, mel=pc.coalesce(clips["mel"], pa.array(map(paired, names), pa.string())))


def read_sources(sources: Iterable[tuple[str, str, Source]], *, with_fields: bool = False) -> pa.Table:
    """One table from (corpus, role, source) triples."""
    forget_remote_state()  # of the audio's storage too, which need not be the manifest's
    tables = []
    for corpus, role, source in sources:
        table = read_corpus(source, with_fields=with_fields)
        if not len(table):
            raise DataError(f"{', '.join(source.path)} holds no clips, so '{corpus}' is empty. Check the path.")
        tables.append(with_columns(table, corpus=repeated(corpus, len(table)), role=repeated(role, len(table))))
    return pa.concat_tables(tables)
