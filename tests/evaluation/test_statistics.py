import numpy as np
import pytest
from scipy import stats

from vocoderlib.evaluation.statistics import interval, paired_differences, summary
from vocoderlib.evaluation.wording import verdicts


def differences(metric, first, second, rates=(24000, 24000)):
    clips = {
        name: [{"corpus": "c", "metrics": {metric: value}} for value in values]
        for name, values in (("a", first), ("b", second))
    }
    return paired_differences(clips, dict(zip("ab", rates, strict=True)))


@pytest.mark.parametrize("seed", range(10))
def test_a_difference_has_the_interval_of_a_paired_t_test(seed):
    random = np.random.default_rng(seed)
    first, second = random.normal(size=(2, random.integers(2, 40)))
    (found,) = differences("mos", first, second + seed / 10)
    expected = stats.ttest_rel(first, second + seed / 10)
    bounds = (found["mean"] - found["margin"], found["mean"] + found["margin"])
    assert bounds == pytest.approx(tuple(expected.confidence_interval()))
    assert (found["verdict"] == "cannot tell") == (expected.pvalue > 0.05)


@pytest.mark.parametrize(("metric", "verdict", "winner"), [("mos", "better", "a"), ("stft", "worse", "b")])
def test_pairing_finds_a_difference_that_is_far_smaller_than_the_clips_spread(metric, verdict, winner):
    found = differences(metric, [1.11, 2.09, 3.1, 4.1], [1, 2, 3, 4])
    assert found[0]["verdict"] == verdict
    assert f"{winner} is better, by 0.100" in verdicts(found)["a against b, on c"][0]


def test_one_clip_tells_nothing():
    (found,) = differences("mos", [5, None], [1, 1])
    assert (found["clips"], found["margin"], found["verdict"]) == (1, None, "cannot tell")


def test_spectral_errors_are_not_compared_across_rates():
    assert not differences("mel", [1, 2], [3, 4], (16000, 24000))
    assert differences("pesq", [1, 2], [3, 4], (16000, 24000))


def test_a_value_without_weight_does_not_narrow_the_interval():
    assert interval([1, 2, 4, 99], [2, 2, 2, 0]) == pytest.approx(interval([1, 2, 4]))


def test_a_metric_that_scored_nothing_has_no_mean():
    assert summary([None, None]) == {"mean": None, "margin": None, "unscored": 2}
