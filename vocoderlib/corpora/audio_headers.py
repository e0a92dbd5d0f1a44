"""A file's sample rate and length, for telling what a manifest's numbers mean. Nothing is decoded."""

import os
from typing import NamedTuple

from vocoderlib.utils.locations import is_transient, is_url
from vocoderlib.utils.redaction import holds_secret
from vocoderlib.utils.watched_file import WatchedFile


class AudioHeader(NamedTuple):
    sample_rate: int
    seconds: float


def read_header(path: str | None) -> AudioHeader | None:
    """None if libsndfile cannot open the file. Decoding reports why."""
    import soundfile as sf

    # Opening a named pipe would wait for ever.
    if not path or holds_secret(path) or not (is_url(path) or os.path.isfile(path)):
        return None
    try:
        with WatchedFile(path) as file, sf.SoundFile(file) as sound:
            return AudioHeader(sound.samplerate, sound.frames / sound.samplerate)
    except (sf.LibsndfileError, TypeError):  # soundfile raises the second for a name that ends in .raw
        return None
    except OSError as error:
        if is_transient(error):
            raise
        return None


def same_length(first: float, second: float) -> bool:
    """Whether two lengths in seconds differ by no more than rounding explains."""
    return abs(first - second) <= max(0.1, 0.01 * min(first, second)) + 1e-9
