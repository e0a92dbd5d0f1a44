"""Finding the clips that are copies of one another, by their fingerprints, without comparing all pairs.

Each round sorts the clips by a few bytes of their fingerprints, and compares only neighbours. A copy shares about nine
bits in ten with its original, so the two are neighbours in some of the rounds.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from vocoderlib.audio.fingerprint import WORDS
from vocoderlib.utils.columns import Mask, find, numbers
from vocoderlib.utils.graphs import first_connected

FINGERPRINT_COLUMNS = ["content", "fingerprint", "sound_seconds"]
_BITS = 64 * WORDS
_ROUNDS = 96
_NEIGHBOURS = 3
_KEY_BYTES = 4
_PROBE_BITS = 22  # of one word. Most pairs that are not copies differ in more, and are looked at no further.
# The share of bits in which copies may differ, by their seconds of sound. Two takes of one word are much alike.
_SOUND_SECONDS = (0.4, 1.4)
_MOST_DIFFERENT = (0.095, 0.25)
_SLACK_THROUGH_A_COPY = 1.3  # a copy of a copy differs more
_SHORTEST_SOUND = 0.08
_MOST_LENGTH_RATIO = 1.2
_BATCH_PAIRS = 2**16

Rows = NDArray[np.int64]


class Fingerprints(NamedTuple):
    content: NDArray[np.uint64]
    words: NDArray[np.uint64]
    """(clips, WORDS)."""
    sound_seconds: NDArray[np.float32]
    """0 for a clip with no fingerprint."""

    @classmethod
    def of(cls, table: pa.Table) -> Self:
        words = np.zeros((len(table), WORDS), np.uint64)
        start = 0
        for chunk in table["fingerprint"].chunks:
            rows = start + np.flatnonzero(np.asarray(chunk.is_valid()))
            words[rows] = pc.list_flatten(chunk).to_numpy().reshape(-1, WORDS)
            start += len(chunk)
        return cls(numbers(table, "content"), words, numbers(table, "sound_seconds"))


def first_copies(clips: Fingerprints, among: Mask | None = None) -> Rows:
    """For each clip, the first that is the same audio: itself, unless it is a copy. Only clips `among` count."""
    count = len(clips.content)
    rows = np.arange(count) if among is None else np.flatnonzero(among)
    firsts = np.arange(count)
    firsts[rows] = rows[find(clips.content[rows], clips.content[rows])]  # the very same samples

    distinct = rows[(firsts[rows] == rows) & (clips.sound_seconds[rows] >= _SHORTEST_SOUND)]
    originals: Rows = _originals(clips, distinct)[firsts]
    return originals


def _originals(clips: Fingerprints, rows: Rows) -> Rows:
    """For each clip, the one among `rows` of which it is a copy, or itself."""
    own = np.arange(len(clips.content))
    first_linked = own.copy()
    first_matched = own.copy()
    rows = rows[np.argsort(clips.content[rows])]  # so that the order of the manifests changes no neighbours
    for left, right in _matches(clips.words[rows], clips.sound_seconds[rows]):
        left, right = rows[left], rows[right]
        first_linked = first_connected(first_linked, left, right)
        np.minimum.at(first_matched, np.maximum(left, right), np.minimum(left, right))

    # Cuts that overlap link up in a chain whose ends share nothing, so a copy must be like its original itself.
    originals = own.copy()
    linked = np.flatnonzero(first_linked != own)
    for batch in _batches(linked):
        alike = _are_copies(clips.words, clips.sound_seconds, batch, first_linked[batch], _SLACK_THROUGH_A_COPY)
        originals[batch[alike]] = first_linked[batch[alike]]
    heads_its_own = (originals == own) & (first_matched == own)
    return np.where((originals == own) & heads_its_own[first_matched], first_matched, originals)


def _batches(rows: Rows) -> Iterator[Rows]:
    return (rows[start : start + _BATCH_PAIRS] for start in range(0, len(rows), _BATCH_PAIRS))


def _matches(words: NDArray[np.uint64], sound_seconds: NDArray[np.float32]) -> Iterator[tuple[Rows, Rows]]:
    """For each round, the pairs of copies that it finds."""
    count = len(words)
    by_word = np.ascontiguousarray(words.T)
    by_byte = np.ascontiguousarray(words.view(np.uint8).T)
    places = np.arange(count, dtype=np.uint64)
    for number in range(_ROUNDS if count > 1 else 0):
        # The key lies above the place in one number, as NumPy sorts numbers far quicker than it sorts places by them.
        keys = places.copy()
        for position in range(_KEY_BYTES):
            byte = (number + position * (11 + 6 * (number // len(by_byte)))) % len(by_byte)
            keys.view(np.uint8)[7 - position :: 8] = by_byte[byte]
        keys.sort()
        order = (keys & np.uint64(2**32 - 1)).astype(np.int64)

        probes = by_word[(number // 8 + 6) % WORDS][order]
        lefts, rights = [], []
        for distance in range(1, _NEIGHBOURS + 1):
            close = np.flatnonzero(np.bitwise_count(probes[:-distance] ^ probes[distance:]) <= _PROBE_BITS)
            for batch in _batches(close):
                left, right = order[batch], order[batch + distance]
                are_copies = _are_copies(words, sound_seconds, left, right)
                lefts.append(left[are_copies])
                rights.append(right[are_copies])
        if lefts:
            yield np.concatenate(lefts), np.concatenate(rights)


def _are_copies(
    words: NDArray[np.uint64], sound_seconds: NDArray[np.float32], left: Rows, right: Rows, slack: float = 1
) -> Mask:
    differences = words.take(left, axis=0) ^ words.take(right, axis=0)
    different_bits = np.einsum("ij->i", np.bitwise_count(differences), dtype=np.int32)
    shorter = np.minimum(sound_seconds[left], sound_seconds[right])
    longer = np.maximum(sound_seconds[left], sound_seconds[right])
    allowed = slack * _BITS * np.interp(shorter, _SOUND_SECONDS, _MOST_DIFFERENT)
    return np.asarray((different_bits <= allowed) & (longer <= _MOST_LENGTH_RATIO * shorter))
