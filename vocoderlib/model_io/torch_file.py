"""Reading torch files without running any code from them."""

import pickle
import zipfile
import zlib
from contextlib import nullcontext
from pathlib import Path
from typing import IO, Any

import torch

from vocoderlib.errors import DataError
from vocoderlib.model_io.old_torch_file import MAGIC, read_old_torch_file
from vocoderlib.utils.files import check_format_version
from vocoderlib.utils.watched_file import WatchedFile

_DAMAGE = (ValueError, TypeError, AttributeError, RuntimeError, EOFError, LookupError, zipfile.BadZipFile, zlib.error)


class DamagedCheckpointError(DataError):
    pass


def _load(file: Any, verify: bool) -> Any:
    if verify and zipfile.is_zipfile(file):  # torch writes checksums, but does not check them
        with zipfile.ZipFile(file) as archive:
            if any(entry.CRC for entry in archive.infolist()) and (bad := archive.testzip()):
                raise ValueError(f"{bad} fails its checksum")
    file.seek(0)
    is_old = file.read(len(MAGIC)) == MAGIC
    file.seek(0)
    return read_old_torch_file(file.read()) if is_old else torch.load(file, "cpu", weights_only=True)


def read_tensors(source: Path | IO[bytes], name: object, verify: bool = True) -> dict[str, Any]:
    try:
        with WatchedFile(str(source)) if isinstance(source, Path) else nullcontext(source) as file:
            content = _load(file, verify)
    except pickle.UnpicklingError:
        raise DamagedCheckpointError(
            f"{name} is damaged, or holds pickled objects, which are never loaded. Save only its tensors."
        ) from None
    except (*_DAMAGE, OSError) as error:
        if isinstance(error, OSError) and error.errno != 22:  # a file cut short makes torch seek before its start
            raise
        raise DamagedCheckpointError(
            f"{name} is damaged ({str(error).splitlines()[0][:100] if str(error) else 'empty'})."
        ) from None
    if not isinstance(content, dict):
        raise DamagedCheckpointError(f"{name} holds no named tensors.")
    check_format_version(content.get("format_version", 1), Path(str(name)))
    return content
