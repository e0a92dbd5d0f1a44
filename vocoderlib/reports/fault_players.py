"""Players for the worst clips, each cut to the seconds in which its fault can be heard."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from vocoderlib.audio.decode import read_audio
from vocoderlib.audio.players import SECONDS, listenable
from vocoderlib.audio.stream import Samples
from vocoderlib.errors import DataError, TransientError
from vocoderlib.prepare.rule import Where
from vocoderlib.prepare.rules import RULES
from vocoderlib.reports.clip_table import Rows, named
from vocoderlib.utils.columns import numbers

_MOST_PLAYERS = 16
_PLAYERS_A_FINDING = 3
_SEARCHED_SECONDS = 600  # of a file: reaching any place means decoding all before it
_HIGHEST_RATE = 48000
_FRAMES_A_SECOND = 10
_NEAR_PEAK = 0.95


def fault_players(clips: pa.Table, worst_first: dict[str, Rows]) -> list[dict[str, Any]]:
    audible = {rule.code: rule.play.where for rule in RULES if rule.play and rule.code in worst_first}
    is_reachable = numbers(clips, "offset") <= _SEARCHED_SECONDS - SECONDS
    players = []
    for code, where in audible.items():
        rows = worst_first[code]
        count = min(_PLAYERS_A_FINDING, max(_MOST_PLAYERS // len(audible), 1))
        for row in rows[is_reachable[rows]][:count].tolist():
            with suppress(DataError, TransientError):  # the file may have gone since
                players.append(_player(clips.slice(row, 1).to_pylist()[0], where) | {"row": row, "code": code})
    return players


def _player(clip: dict[str, Any], where: Where) -> dict[str, Any]:
    offset = clip["offset"] or 0.0
    seconds = min(clip["seconds"], _SEARCHED_SECONDS - offset)
    rate = min(clip["source_rate"], _HIGHEST_RATE)
    audio = read_audio(clip | {"offset": offset, "duration": seconds}, rate)
    start = fault_start(audio, rate, where)
    note = f"Only its first {seconds:.0f} s were searched." if seconds < clip["seconds"] else ""
    return listenable(audio[start:], rate) | named(clip) | {"start": offset + start / rate, "note": note}


def fault_start(audio: Samples, rate: int, where: Where) -> int:
    """The first sample of the seconds to play."""
    latest = len(audio) - SECONDS * rate
    if latest <= 0 or where == "end":
        return max(latest, 0)
    frame = rate // _FRAMES_A_SECOND
    magnitudes = np.abs(audio)
    weights = magnitudes >= _NEAR_PEAK * magnitudes.max() if where == "peaks" else np.square(magnitudes)
    by_frame = np.add.reduceat(weights, np.arange(0, len(audio), frame), dtype=np.float64)
    # The middle counts most, so that a short fault is heard with what comes before and after it.
    window = np.hanning(SECONDS * _FRAMES_A_SECOND + 1)
    middle = int(np.convolve(by_frame, window, "same").argmax()) * frame
    return min(max(middle - SECONDS * rate // 2, 0), latest)
