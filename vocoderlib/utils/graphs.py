"""Connected components, without the third of a second that SciPy's take to import."""

import numpy as np
from numpy.typing import NDArray

Nodes = NDArray[np.int64]


def first_connected(firsts: Nodes, left: Nodes, right: Nodes) -> Nodes:
    """`firsts` gives each node the lowest one in its component. Give the same after joining `left` to `right`."""
    while True:
        is_apart = firsts[left] != firsts[right]
        if not is_apart.any():
            return firsts
        left, right = firsts[left[is_apart]], firsts[right[is_apart]]
        firsts = firsts.copy()
        np.minimum.at(firsts, np.maximum(left, right), np.minimum(left, right))
        while not np.array_equal(firsts[firsts], firsts):
            firsts = firsts[firsts]
