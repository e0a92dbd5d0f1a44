"""Finding and reading the files that hold a mean and a deviation for each band."""

import zipfile
from collections.abc import Callable
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vocoderlib.errors import DataError

Reader = Callable[[Path], tuple[ArrayLike, ArrayLike]]
MOST_BYTES = 2**24


def find_statistics(given: Path | None, names: list[str], config: Path, parents: int = 4) -> Path:
    """A config names its statistics from where training was started: one of its `parents`, or on another machine."""
    if given:
        if not given.is_file():
            raise DataError(f"{given}: there is no such file of statistics. Check the path.")
        return given
    folders = config.absolute().parents
    places = [folder / name for name in names for folder in folders[:parents]]
    places += [folders[0] / PureWindowsPath(name).name for name in names]
    if found := next((place for place in places if place.is_file()), None):
        return found
    raise DataError(
        f"{config}: its mel is scaled by the statistics in {' or '.join(names)}, which was not found. "
        "Put that file beside the config, or give it to `vocoder init` with --stats."
    )


def read_statistics(path: Path, bands: int, read: Reader) -> dict[str, Any]:
    """As the `mean` and `deviation` of a mel."""
    if path.stat().st_size > MOST_BYTES:
        raise DataError(f"{path} is over {MOST_BYTES >> 20} MB, too large for statistics. Check the path.")
    try:
        mean, deviation = (np.asarray(values, np.float32).ravel() for values in read(path))
    except (OSError, ValueError, LookupError, TypeError, EOFError, zipfile.BadZipFile) as error:
        cause = str(error).split(". ")[0]
        raise DataError(
            f"{path} holds no statistics that can be read ({cause}). Give the file as it was saved."
        ) from None
    if not len(mean) == len(deviation) == int(bands):
        raise DataError(
            f"{path} has statistics for {len(mean)} bands, and the mel has {bands}. Give those of this model."
        )
    if not (np.isfinite(mean + deviation).all() and deviation.min() > 0):
        raise DataError(f"{path} has a deviation of 0, or values that are not finite. Compute the statistics again.")
    # The shortest decimals that are these float32 values.
    return {
        name: [float(str(value)) for value in values] for name, values in (("mean", mean), ("deviation", deviation))
    }
