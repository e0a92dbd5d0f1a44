"""Mel spectrograms in .npy files."""

from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from vocoderlib.utils.locations import is_transient
from vocoderlib.utils.watched_file import WatchedFile


class BadMelError(ValueError):
    """Its text continues a sentence that begins with the mel's name."""


def read_array(path: str) -> NDArray[np.float32]:
    try:
        with WatchedFile(path) as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
    except FileNotFoundError:
        raise BadMelError("is missing. Check the path") from None
    except (OSError, ValueError, EOFError, MemoryError, SyntaxError) as error:
        if isinstance(error, OSError) and is_transient(error):
            raise
        raise BadMelError(f"cannot be read ({error}). Save one array with numpy.save") from None
    return as_matrix(array)


def as_matrix(array: NDArray[np.generic]) -> NDArray[np.float32]:
    array = array[0] if array.ndim == 3 and len(array) == 1 else array
    if array.ndim != 2 or not array.size or array.dtype.kind != "f":
        raise BadMelError(f"is {array.dtype} of shape {array.shape}. Give floats of shape (bands, frames)")
    matrix = array.astype(np.float32, copy=False)
    if not np.isfinite(matrix).all():
        raise BadMelError("holds NaN or infinite values. Make it again")
    return matrix


def bands_first(matrix: NDArray[np.float32], bands: int, square_is_transposed: bool = False) -> NDArray[np.float32]:
    """A square mel does not tell which way round it is."""
    if bands not in matrix.shape:
        raise BadMelError(f"has shape {matrix.shape}, and the model takes {bands} bands. See `vocoder mel-check`")
    is_square = matrix.shape == (bands, bands)
    is_transposed = square_is_transposed if is_square else matrix.shape[1] == bands
    return matrix.T if is_transposed else matrix


def saved_transposed(paths: list[str], bands: int) -> bool:
    """Whether these mels are (frames, bands), going by the first that is not square."""
    for path in paths:
        with suppress(BadMelError):
            shape = read_array(path).shape
            if shape.count(bands) == 1:
                return bool(shape[1] == bands)
    return False
