"""Groups: the clips that belong in one split, because training on one would flatter the score of another."""

import logging

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from vocoderlib.prepare.splits.keys import Hashes, text_hashes
from vocoderlib.utils.columns import Mask, find, numbers
from vocoderlib.utils.graphs import first_connected

log = logging.getLogger(__name__)
Groups = NDArray[np.int64]


def group_clips(table: pa.Table, original: NDArray[np.int64], corpora: dict[str, Mask], by_speaker: bool) -> Groups:
    """Give each clip the number of its group, counting from 0. A group may span corpora."""
    links = [
        original.astype(np.uint64) + 1,  # copies
        numbers(table, "recording_content"),  # segments of one file
        text_hashes(table["recording"]),  # files that their manifest calls one recording
    ]
    if by_speaker:
        links.append(_speaker_hashes(table, corpora))
    return _connected_clips(links)


def _speaker_hashes(table: pa.Table, corpora: dict[str, Mask]) -> Hashes:
    speakers = text_hashes(table["speaker"], table["corpus"])  # two corpora may each have a speaker "1"
    for name, in_corpus in corpora.items():
        if len(np.unique(speakers[in_corpus])) < 2:
            speakers[in_corpus] = 0
            log.warning("`split.by_speaker` does nothing for '%s', which has fewer than two speakers.", name)
    return speakers


def _connected_clips(links: list[Hashes]) -> Groups:
    """Number the sets of clips that shared hashes join, directly or through other clips. A hash of 0 joins nothing."""
    count = len(links[0])
    hashes = np.concatenate(links)
    rows = np.tile(np.arange(count), len(links))[hashes != 0]
    hashes = hashes[hashes != 0]

    # A graph with an edge from each clip to the first clip that has the same hash.
    partners = rows[find(hashes, hashes)]
    firsts = first_connected(np.arange(count), rows, partners)
    return np.unique(firsts, return_inverse=True)[1]
