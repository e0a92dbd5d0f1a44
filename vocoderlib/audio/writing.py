"""Writing audio files."""

from collections.abc import Iterable
from typing import IO

import soundfile as sf

from vocoderlib.audio.stream import Samples


def write_wav(
    file: IO[bytes], blocks: Iterable[Samples], sample_rate: int, subtype: str = "PCM_16", channel_count: int = 1
) -> None:
    """Each block has shape (sample_count,) or (channel_count, sample_count). `file` must have a descriptor."""
    with sf.SoundFile(file.fileno(), "w", sample_rate, channel_count, subtype, format="WAV", closefd=False) as sound:
        for block in blocks:
            sound.write(block.T)
