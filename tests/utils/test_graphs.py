import numpy as np
from scipy.sparse import coo_array, csgraph

from vocoderlib.utils.graphs import first_connected


def test_components_are_scipys_however_the_edges_come():
    for seed in range(50):
        chance = np.random.default_rng(seed)
        count = chance.integers(1, 200)
        left, right = chance.integers(count, size=(2, chance.integers(count + 1)))
        labels = csgraph.connected_components(coo_array((np.ones(len(left)), (left, right)), (count, count)), False)[1]
        half = len(left) // 2
        firsts = first_connected(np.arange(count), left[:half], right[:half])
        firsts = first_connected(firsts, left[half:], right[half:])
        assert np.array_equal(firsts, np.unique(labels, return_index=True)[1][labels]), seed
