import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vocoderlib.reports.axes import axis_for
from vocoderlib.reports.curves import curves, sampled_rows
from vocoderlib.training.journal import thinned


def test_a_long_history_keeps_its_early_epochs():
    history = []
    for epoch in range(5000):
        history = [*thinned(history), {"step": 10 * epoch}]
    kept, _ = np.histogram([row["step"] for row in history], 5)
    assert history[0]["step"] == 0 and len(history) <= 1000 and kept.min() >= 80


@pytest.mark.parametrize("count", [0, 1, 7, 100_000])
def test_metrics_are_sampled_evenly_past_nans_and_a_torn_line(tmp_path, count):
    rows = "".join(f"{step},{'nan' if step == 3 else 2 * step}\n" for step in range(count))
    (path := tmp_path / "metrics.csv").write_text(f"step,lr\n{rows}{count},9")
    steps = [row["step"] for row in sampled_rows(path)]
    if count < 300:
        assert steps == list(range(count))
    else:
        assert len(steps) == 300 and np.histogram(steps, 5)[0].min() > 45
    assert len(curves([], path)) == min(count, 1)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.floats(-1e9, 1e9).map(lambda value: round(value, 9)), min_size=2, max_size=2).map(sorted))
def test_any_range_gets_distinct_ticks_that_lie_on_its_axis(ends):
    axis = axis_for(*ends, logarithmic_from=20)
    places, labels = zip(*axis.ticks, strict=True)
    assert all(0 <= place <= 100 for place in (*places, *map(axis.place, ends)))
    assert len(set(labels)) == len(labels) <= 6
