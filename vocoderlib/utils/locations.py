"""Local paths and fsspec addresses, treated alike. Whatever goes wrong in reaching one is an OSError that names it."""

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import Any
from weakref import WeakSet

from vocoderlib.utils.files import fingerprint

AUDIO_SUFFIXES = (
    ".wav", ".wave", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".sph", ".nist", ".aif", ".aiff", ".aifc",
    ".au", ".caf", ".w64", ".rf64",
)  # fmt: skip
CONTAINER_SUFFIXES = (".m4a", ".m4b", ".aac", ".mp4", ".mov", ".mkv", ".mka", ".webm", ".avi", ".wma", ".3gp", ".amr")
_ALL_SUFFIXES = AUDIO_SUFFIXES + CONTAINER_SUFFIXES
RETRY_PAUSES_SECONDS = (0.2, 1.0)
"""Between tries at one file. A longer outage is left to the stage's own retries."""
# These tell of the address or of access to it, and trying again changes nothing.
_LASTING_ERRNOS = {
    errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG, errno.EACCES, errno.EPERM,
    errno.EINVAL, errno.ESPIPE, errno.ENXIO, errno.EPROTONOSUPPORT,
}  # fmt: skip
_HTTP_ERRNOS = {401: errno.EACCES, 403: errno.EACCES, 404: errno.ENOENT, 410: errno.ENOENT, 400: errno.EINVAL}
_CHANGE_MARKS = ("ETag", "etag", "md5Hash", "mtime", "LastModified", "Last-Modified", "modify", "modificationTime")
"""What each file system calls the thing that changes with a file, the best first."""
_DIGEST_PREFIX = "xxh3:"
_reached: WeakSet[Any] = WeakSet()


def is_audio(name: str) -> bool:
    return name.lower().endswith(_ALL_SUFFIXES)


def is_url(location: str) -> bool:
    return "://" in location


def collapse_audio_paths(paths: Iterable[str]) -> set[str]:
    """Replace each audio file by its directory, since a shell's glob can name millions."""
    return {os.path.dirname(path) if is_audio(path) else path for path in paths}


def hash_path(location: str) -> str:
    """Return a digest by which a corpus can be recognised, and which does not reveal its path. It is idempotent."""
    if location.startswith(_DIGEST_PREFIX):
        return location
    return _DIGEST_PREFIX + fingerprint(
        location if is_url(location) else os.path.realpath(os.path.expanduser(location))
    )


def folders_down_to(location: str) -> Iterator[str]:
    """Each folder above the location, outermost first, and then the location itself."""
    return accumulate(location.split("/"), "{}/{}".format)


def is_transient(error: OSError) -> bool:
    """Whether it is a fault of the storage or the network, which says nothing about the file."""
    return error.errno not in _LASTING_ERRNOS


def as_os_error(error: Exception, location: str) -> OSError:
    """fsspec passes on what its clients raise, and botocore's and aiohttp's errors are no OSErrors."""
    # For HTTP, fsspec calls every failure "not found", with the truth as the cause.
    cause = error.__cause__
    if isinstance(error, FileNotFoundError) and location.startswith("http") and isinstance(cause, Exception):
        error = cause
    text = getattr(error, "strerror", None) or str(error).partition("\n")[0] or type(error).__name__
    if isinstance(status := getattr(error, "status", None), int):
        return OSError(_HTTP_ERRNOS.get(status, errno.EIO), f"the server answered with HTTP {status}", location)
    if isinstance(error, FileNotFoundError):
        return OSError(errno.ENOENT, os.strerror(errno.ENOENT), location)
    if isinstance(error, PermissionError):
        return OSError(errno.EACCES, text, location)
    if isinstance(error, OSError):
        return OSError(error.errno or errno.EIO, text, location)
    return OSError(errno.EINVAL if isinstance(error, ValueError | TypeError) else errno.EIO, text, location)


@contextmanager
def reaching(location: str) -> Iterator[Any]:
    """The location's fsspec file system, for calls that concern that location."""
    import fsspec

    protocol = location.partition("://")[0] if is_url(location) else "file"
    # Its own retries would multiply ours, and wait for so long that the decoder is taken to hang.
    options = {"retries": 0} if protocol in ("http", "https") else {}
    try:
        kind = fsspec.get_filesystem_class(protocol)
    except (ImportError, ValueError) as error:
        raise OSError(errno.EPROTONOSUPPORT, str(error).partition("\n")[0], location) from None
    try:
        # The address gives the host, as in `url_to_fs`, which would also follow a chain of addresses.
        fs = kind(**kind._get_kwargs_from_urls(location), **options)
        if is_url(location):
            _reached.add(fs)
        yield fs
    except Exception as error:
        raise as_os_error(error, location) from None


def forget_remote_state() -> None:
    """fsspec keeps listings for as long as the process lives, and connections too, though the server has hung up."""
    for fs in list(_reached):
        fs.invalidate_cache()
        if not fs.async_impl:  # those connect again by themselves
            fs.clear_instance_cache()


def _info(location: str) -> dict[str, Any]:
    with reaching(location) as fs:
        info: dict[str, Any] = fs.info(location)
    return info


def exists(location: str) -> bool:
    """fsspec's and os.path's would say no during an outage."""
    try:
        _info(location) if is_url(location) else os.stat(location)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def is_folder(location: str) -> bool:
    if not is_url(location):
        return exists(location) and os.path.isdir(location)
    with reaching(location) as fs:
        return bool(fs.isdir(location))


def signature(location: str) -> tuple[int, str]:
    """A file's size, and a text that changes whenever its content may have."""
    if is_url(location):
        info = _info(location)
        marks = [str(info[key]) for key in _CHANGE_MARKS if key in info]
        return info["size"] or 0, f"{info['size']} {marks[:1]}"
    status = os.stat(location)
    # ctime, because tar and `cp -p` replace content and keep mtime.
    return status.st_size, f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
