"""The clips that a page plays, from every system."""

import heapq
import math
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from vocoderlib.audio.players import SECONDS, listenable
from vocoderlib.audio.stream import Samples


class Take(NamedTuple):
    """One system's audio of a clip, with its scores."""

    model: str
    audio: Samples
    sample_rate: int
    metrics: dict[str, float | None]


class Playlist:
    """Keeps the clips with the largest errors, and of those only the seconds that are played."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._kept: list[tuple[float, int, dict[str, Any], list[Take]]] = []
        self._order = count()

    def consider(self, error: float, clip: dict[str, Any], takes: list[Take]) -> None:
        played = [take._replace(audio=np.nan_to_num(take.audio[: SECONDS * take.sample_rate])) for take in takes]
        heapq.heappush(self._kept, (error if math.isfinite(error) else 0.0, next(self._order), clip, played))
        if len(self._kept) > self._most:
            heapq.heappop(self._kept)

    def to_json(self) -> list[dict[str, Any]]:
        """The worst first."""
        return [clip | {"takes": list(map(_player, takes))} for *_, clip, takes in sorted(self._kept, reverse=True)]


def _player(take: Take) -> dict[str, Any]:
    return {"model": take.model, "metrics": take.metrics} | listenable(take.audio, take.sample_rate)
