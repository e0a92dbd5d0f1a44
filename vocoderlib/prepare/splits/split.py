"""The splits that a clip can be in, and operations on an array that holds one for each clip."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from vocoderlib.utils.columns import Mask


class Split(IntEnum):
    """The record stores these numbers, so they must never change."""

    NEW = 0  # not decided yet
    TRAIN = 1
    VAL = 2
    LOG = 3
    # The rest exist only while a split is drawn.
    TIMED = 4  # its end is held out, and the rest is trained on
    RECORDED = 5  # the record already has its intervals
    REJECTED = 6  # it was drawn, and matched trained audio


Splits = NDArray[np.int8]


def assign(splits: Splits, chosen: Mask, split: Split) -> Splits:
    """Put the chosen clips in `split`, whatever they were in."""
    result = splits.copy()
    result[chosen] = split
    return result


def assign_if_new(splits: Splits, chosen: Mask, split: Split) -> Splits:
    """Put the chosen clips in `split`, unless they are decided. Of several such calls, the first therefore wins."""
    return assign(splits, chosen & (splits == Split.NEW), split)
