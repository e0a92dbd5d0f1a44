"""Long recordings: their pauses count for little, and they can be cut there."""

from itertools import islice

import numpy as np
import pytest
from support import RATE, manifest, prepared, write

import vocoderlib
from vocoderlib.data.sampler import Sampler
from vocoderlib.prepare.pauses import Pauses

CORPORA = {"podcast": {"path": "podcast.wav", "val": "val.wav"}}
PAUSE_SECONDS = 6


@pytest.fixture(scope="module")
def podcast(tmp_path_factory, sentences):
    """About half of it is pauses, in which a room can be heard."""
    folder = tmp_path_factory.mktemp("podcast")
    audio = np.concatenate([np.pad(sentence, (0, PAUSE_SECONDS * RATE)) for sentence in sentences[:20]])
    write(folder / "podcast.wav", audio + 0.001 * np.random.default_rng(0).standard_normal(len(audio)))
    write(folder / "val.wav", sentences[21])
    return folder


def silent_share(workdir):
    batches = islice(vocoderlib.training_batches(workdir.root, 100, 8192), 50)
    return np.mean([np.asarray(batch.audio).std(1) < 0.002 for batch in batches])


@pytest.mark.parametrize(
    ("settings", "share"),
    [
        ({}, 0.05),
        ({"audio": {"pause_share": None}}, 0.47),
        ({"audio": {"trim_silence": True, "pause_share": 0.2}}, 0.2),
        ({"audio": {"max_duration": 15, "split_long": True}, "training": {"sampling": "shuffle"}}, 0.05),
    ],
)
def test_the_share_of_segments_that_are_silent(podcast, settings, share):
    assert silent_share(prepared(podcast, corpora=CORPORA, **settings)) == pytest.approx(share, abs=0.025)


def test_pauses_do_not_count_towards_a_corpus(podcast, sentences):
    train = prepared(podcast, corpora=CORPORA).dataset_record().corpora["podcast"]["train"]
    assert train.seconds == pytest.approx(sum(map(len, sentences[:20])) / RATE, rel=0.03)
    assert train.pause_seconds == pytest.approx(20 * PAUSE_SECONDS, rel=0.03)


def test_a_long_clip_is_cut_in_its_pauses_and_loses_no_speech(podcast, sentences):
    workdir = prepared(podcast, corpora=CORPORA, audio={"max_duration": 15, "split_long": True})
    pieces = [(row["offset"], row["offset"] + row["duration"]) for row in manifest(workdir, "podcast", "train")]
    assert max(end - start for start, end in pieces) <= 15
    start = 0
    for sentence in sentences[:20]:
        end = start + len(sentence) / RATE
        assert sum(first <= start + 0.01 and end - 0.15 <= last for first, last in pieces) == 1
        start = end + PAUSE_SECONDS


def test_a_clip_with_no_long_pause_is_cut_where_it_is_quiet(tmp_path, sentences):
    write(tmp_path / "podcast.wav", audio := np.concatenate(sentences[:8]))
    write(tmp_path / "val.wav", sentences[12])
    workdir = prepared(tmp_path, corpora=CORPORA, audio={"max_duration": 8, "split_long": True})
    rows = manifest(workdir, "podcast", "train")
    assert max(row["duration"] for row in rows) <= 8
    assert sum(row["duration"] for row in rows) == pytest.approx(len(audio) / RATE, abs=0.3)
    for cut in sorted(round(row["offset"] * RATE) for row in rows)[1:]:
        assert audio[cut - 500 : cut + 500].std() < audio.std() / 5


def random_pauses(chance, lengths):
    rows, times = [], []
    for row, length in enumerate(lengths):
        count = chance.integers(4)
        rows += [row] * count
        times += sorted(chance.choice(length - 1, 2 * count, replace=False))
    return Pauses(np.array(rows, np.int64), *np.array(times, np.int64).reshape(-1, 2).T)


@pytest.mark.parametrize("seed", range(10))
def test_segments_lie_in_their_clips_and_few_in_pauses(seed):
    chance = np.random.default_rng(seed)
    lengths = chance.integers(50, 3000, 30)
    pauses = random_pauses(chance, lengths)
    shares = [0.3, 0.7] if seed % 2 else None
    sampler = Sampler(lengths, [np.arange(10), np.arange(10, 30)], shares, 100, seed, 1, pauses, 0.05)
    draws = sampler.draw(0, 9000)
    np.testing.assert_equal(sampler.draw(101, 50), draws.part(101, 50))
    assert (draws.start >= 0).all() and (draws.start <= (lengths[draws.row] - 100).clip(0)).all()
    rows, starts = draws.row[:, None], draws.start[:, None]
    is_silent = (rows == pauses.row) & (starts >= pauses.start) & (starts + 100 <= pauses.end)
    assert is_silent.any(axis=1).mean() == pytest.approx(0.05, abs=0.015)
