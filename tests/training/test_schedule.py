from dataclasses import replace

import pytest
from support import ONE, write_config

from vocoderlib.launch.configure import load_config
from vocoderlib.records.dataset import DatasetRecord
from vocoderlib.records.train_state import TrainState
from vocoderlib.training.schedule import Schedule

KINDS = ["exponential", "cosine", "constant"]


def schedule_of(folder, version=1, **settings):
    """For a dataset of this version, whose training audio differs from that of every other."""
    dataset = DatasetRecord(version, 22050, "", None, {}, [], "", "", [], "")
    return Schedule(load_config(write_config(folder, corpora=ONE, **settings)), dataset)


def rates(folder, kind, steps_per_epoch=10):
    model = {"preset": "tiny", "schedule": {"kind": kind, "warmup_steps": 10, "decay_per_step": 0.999}}
    training = {"steps_per_epoch": steps_per_epoch, "max_epochs": 1000 // steps_per_epoch}
    schedule = schedule_of(folder, model=model, training=training)
    return [schedule.learning_rate(TrainState(step=step)) for step in range(1000)]


@pytest.mark.parametrize("kind", KINDS)
def test_the_epoch_length_never_changes_the_curve(tmp_path, kind):
    assert rates(tmp_path, kind, 10) == rates(tmp_path, kind, 1000)


@pytest.mark.parametrize("kind", KINDS)
def test_the_rate_warms_up_to_its_peak(tmp_path, kind):
    curve = rates(tmp_path, kind)
    assert curve[0] == pytest.approx(2e-4)
    assert max(curve) == pytest.approx(2e-3)


@pytest.mark.parametrize(("kind", "last"), [("exponential", 2e-3 * 0.999**989), ("cosine", 0), ("constant", 2e-3)])
def test_each_kind_of_schedule_ends_at_its_own_rate(tmp_path, kind, last):
    assert rates(tmp_path, kind)[-1] == pytest.approx(last, abs=1e-7)


@pytest.fixture
def refresh(tmp_path):
    """New data after a cosine schedule has run out, at step 10."""
    model = {"preset": "tiny", "schedule": {"kind": "cosine"}}
    schedule = schedule_of(tmp_path, version=2, model=model, refresh={"steps": 100})
    return schedule, schedule.take_dataset(TrainState(step=10, dataset_version=1))


def test_new_data_gets_a_useful_rate_after_a_spent_schedule(refresh):
    schedule, state = refresh
    assert schedule.learning_rate(replace(state, step=20)) > 9e-4


def test_new_data_gets_its_own_steps_after_a_spent_budget(refresh):
    schedule, state = refresh
    assert [schedule.is_done(replace(state, step=step)) for step in (109, 110)] == [False, True]


@pytest.mark.parametrize("counted", [100_000, 0])
def test_refreshes_under_a_budget_of_time_do_not_compound(tmp_path, counted):
    training = {"max_minutes": 1000, "max_epochs": None}
    state = TrainState(step=100_000, seconds=60_000, dataset_version=1, steps_in_budget=counted)
    for version in range(2, 62):
        state = schedule_of(tmp_path, version, training=training).take_dataset(state)
        assert state.refresh_end - state.step == 10_000
        state = replace(state, step=state.refresh_end, seconds=0.6 * state.refresh_end)
