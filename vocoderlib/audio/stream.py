"""What every decoder gives."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vocoderlib.audio import MISSING
from vocoderlib.utils.locations import is_transient, is_url

Samples = NDArray[np.float32]
BLOCK_SAMPLES = 2**20
SAMPLE_RATES = range(1000, 768001)
READ_FAULT = "read_fault"
"""The code of a clip whose storage failed. It is no finding: the clip is tried again."""


class Stream(NamedTuple):
    sample_rate: int
    blocks: Iterator[Samples]
    """Each (frames, channels), in order. It raises DecodeError where the audio breaks off."""
    is_lossy: bool = False


class DecodeError(Exception):
    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def truncated(evidence: str) -> DecodeError:
    return DecodeError("truncated", f"it is cut short or damaged: {evidence}. Copy or download it again")


def unreadable(cause: object) -> DecodeError:
    return DecodeError(
        "unreadable", f"it cannot be decoded: {str(cause).rstrip('.')}. Replace it, or convert it to WAV"
    )


def not_read(error: OSError) -> DecodeError:
    if isinstance(error, FileNotFoundError):
        return DecodeError("missing", MISSING)
    # Credentials expire, so a server's refusal says nothing about the file either.
    is_refused_remotely = isinstance(error, PermissionError) and is_url(str(error.filename))
    code = READ_FAULT if is_transient(error) or is_refused_remotely else "io_error"
    return DecodeError(code, f"it could not be read ({error.strerror or error}). Check access to it")


def empty() -> DecodeError:
    return DecodeError("empty", "it holds no samples. Replace it, or remove it")
