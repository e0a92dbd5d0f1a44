"""The members of a tar. They are found by their byte ranges, and never unpacked."""

import tarfile
import zlib
from collections.abc import Iterator
from gzip import BadGzipFile
from lzma import LZMAError
from posixpath import basename

from vocoderlib.corpora.folders import is_hidden
from vocoderlib.corpora.globs import expand_glob
from vocoderlib.corpora.manifest import Row, rejection
from vocoderlib.utils.watched_file import WatchedFile

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_MAX_SIDECAR_BYTES = 2**20


def members(location: str, sidecars: dict[str, bytes] | None = None) -> Iterator[Row]:
    """A row for each file in the tar, then a rejection if it breaks off. JSON members go into `sidecars`."""
    try:
        with WatchedFile(location) as file, tarfile.open(fileobj=file) as tar:
            for member in tar:
                name = member.name.removeprefix("./").encode(errors="replace").decode()
                if member.isdir() or is_hidden(name.replace("../", "")):
                    continue
                row = {"path": location, "container": "tar", "member": name}
                if not member.isreg() or member.issparse():
                    yield rejection("unreadable", "this member is a link, not a file. Pack it with `tar -h`", **row)
                    continue
                yield row | {"position": member.offset_data, "size": member.size}
                if sidecars is not None and name.endswith(".json") and member.size < _MAX_SIDECAR_BYTES:
                    sidecars[sample_key(name)] = tar.extractfile(member).read()  # type: ignore[union-attr]
            tar.fileobj.seek(tar.offset)
            if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise EOFError("it has no end marker")
    except (tarfile.TarError, EOFError, zlib.error, BadGzipFile, LZMAError) as error:
        cause = str(error).splitlines()[0]
        yield rejection("broken_archive", f"the tar is cut short or damaged ({cause}). Copy it again", path=location)


def tars_in(folder: str) -> list[str]:
    return expand_glob(f"{folder}/*.tar")


def sample_key(name: str) -> str:
    """WebDataset's rule: the name up to the first dot of its last part."""
    return name[: len(name) - len(basename(name))] + basename(name).partition(".")[0]
