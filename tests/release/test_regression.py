"""The rule by which a new model takes the kept one's place."""

import numpy as np
import pytest

from vocoderlib.release.regression import is_no_worse

STFT = np.linspace(0.6, 1.4, 12)
MOS = np.linspace(3, 4.5, 12)
NOISE = np.resize([0.05, -0.05], 12)


def entries(model, stft, mos, corpus="a"):
    return [
        {"model": model, "corpus": corpus, "metrics": {"stft": error, "mos": score}}
        for error, score in zip(stft, mos, strict=True)
    ]


def judged(stft, mos):
    count = len(stft)
    return is_no_worse(entries("new", stft, mos) + entries("old", STFT[:count], MOS[:count]), {"a": 1})


@pytest.mark.parametrize(("stft", "mos"), [(0, 0), (NOISE + 0.02, NOISE - 0.02), (-0.3, 0.3)])
def test_a_model_that_is_no_worse_beyond_the_noise_is_promoted(stft, mos):
    assert judged(STFT + stft, MOS + mos)[0]


@pytest.mark.parametrize(("metric", "stft", "mos"), [("stft", NOISE + 0.06, 0.5), ("mos", -0.3, NOISE - 0.06)])
def test_a_gain_on_one_score_does_not_pay_for_a_loss_on_the_other(metric, stft, mos):
    promoted, reason = judged(STFT + stft, MOS + mos)
    assert not promoted and reason.startswith(f"its {metric} is")


@pytest.mark.parametrize("count", [1, 2, 4])
def test_the_wide_interval_of_a_few_clips_lets_no_ruined_model_through(count):
    assert not judged(STFT[:count] + [1, 9, 1, 30][:count], MOS[:count])[0]
    assert judged(STFT[:count] * 1.01, MOS[:count] - 0.05)[0]


def test_a_model_whose_audio_cannot_be_scored_is_held_back():
    assert not judged([None, *STFT[1:]], MOS)[0]


@pytest.mark.parametrize(("share", "promoted"), [(0.05, True), (0.95, False)])
def test_each_corpus_counts_by_its_share(share, promoted):
    new = entries("new", STFT + 0.2, MOS) + entries("new", STFT - 0.2, MOS, "b")
    old = entries("old", STFT, MOS) + entries("old", STFT, MOS, "b")
    assert is_no_worse(new + old, {"a": share, "b": 1 - share})[0] == promoted


def test_a_model_that_ruins_some_clips_does_not_hide_in_the_noise_that_it_makes():
    assert not judged(STFT[:5], MOS[:5] - np.array([2.5, 2, 1.5, 0.1, 0]))[0]
    assert not judged(STFT + np.eye(12)[0] * 5, MOS)[0]
