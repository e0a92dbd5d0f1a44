from collections import Counter
from itertools import islice

import numpy as np
import pytest
from support import corpus, prepared

import vocoderlib
from vocoderlib.data.sampler import Sampler

LENGTHS = np.random.default_rng(0).integers(100, 1000, 37)
weighted_and_shuffled = pytest.mark.parametrize("shares", [[0.3, 0.7], None], ids=["weighted", "shuffled"])


@pytest.fixture(scope="module")
def small_and_large(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shares")
    corpus(folder / "small", 10, 0.2)
    corpus(folder / "large", 1000, 0.2, first=10)
    return folder


@pytest.mark.parametrize(
    ("weights", "training", "share"),
    [((1, 1), {}, 0.5), ((0.1, 0.9), {}, 0.1), ((None, None), {}, 9 / 956), ((None, None), {"temperature": 2}, 0.089)],
)
def test_drawn_shares_match_the_weights(small_and_large, weights, training, share):
    corpora = {name: {"path": name, "weight": weight} for name, weight in zip(("small", "large"), weights, strict=True)}
    workdir = prepared(small_and_large, corpora=corpora, training=training)
    batches = islice(vocoderlib.training_batches(workdir.root, batch_size=100), 200)
    drawn = Counter(name for batch in batches for name in batch.corpus)
    standard_error = (share * (1 - share) / 20000) ** 0.5
    assert drawn["small"] / 20000 == pytest.approx(share, abs=4 * standard_error)


def new_sampler(shares, stream=0):
    """Segments of 100 samples, from a corpus of 7 clips and one of 30."""
    return Sampler(LENGTHS, [np.arange(7), np.arange(7, 37)], shares, 100, stream)


@weighted_and_shuffled
def test_an_example_is_a_function_of_its_number(shares):
    whole = new_sampler(shares).draw(0, 370)
    np.testing.assert_equal(new_sampler(shares).draw(101, 50), whole.part(101, 50))


@weighted_and_shuffled
def test_a_segment_lies_inside_its_clip(shares):
    draws = new_sampler(shares).draw(0, 370)
    assert (draws.start + 100 <= LENGTHS[draws.row]).all()


@weighted_and_shuffled
def test_an_example_names_the_corpus_of_its_clip(shares):
    draws = new_sampler(shares).draw(0, 370)
    assert ((draws.row >= 7) == draws.corpus).all()


@weighted_and_shuffled
def test_another_stream_draws_other_clips(shares):
    first, second = (new_sampler(shares, stream).draw(0, 370) for stream in (0, 1))
    assert (first.row != second.row).mean() > 0.8


def test_without_shares_each_pass_takes_every_clip_once_in_a_new_order():
    passes = new_sampler(None).draw(0, 370).row.reshape(10, 37)
    assert (np.sort(passes) == np.arange(37)).all()
    assert len({tuple(order) for order in passes}) == 10


def test_sampling_works_past_2_to_the_24_clips():
    rows = Sampler(np.full(20_000_000, 9000), [np.arange(20_000_000)], [1], 8192, 0).draw(0, 5000).row
    assert (rows >= 2**24).mean() == pytest.approx(0.16, abs=0.03)
    assert (rows % 2).mean() == pytest.approx(0.5, abs=0.05)
