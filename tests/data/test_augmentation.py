import numpy as np
import pytest
from support import RATE, corpus, opened, prepared, recipe

from vocoderlib.data.augmentation import augmented
from vocoderlib.data.examples import Examples

SEGMENT = 4096
HERTZ = 80 * RATE / SEGMENT  # a whole number of cycles a segment
TONE = (0.25 * np.cos(2 * np.pi * HERTZ * np.arange(2 * SEGMENT) / RATE)).astype(np.float32)


def changed(chance, **settings):
    return augmented(TONE, recipe({"preset": "tiny", **settings}), np.full(4, chance))


@pytest.mark.parametrize(("chance", "speed"), [(0, 0.8), (0.5, 1.0), (0.99, 1.2)])
def test_speed_moves_the_pitch_and_keeps_the_length(chance, speed):
    segment = changed(chance, speed_range=[0.8, 1.2])
    assert len(segment) == SEGMENT
    assert np.abs(np.fft.rfft(segment)).argmax() == 80 * speed


@pytest.mark.parametrize(("chance", "decibels"), [(0, -12), (0.5, -3)])
def test_gain_is_drawn_in_decibels(chance, decibels):
    np.testing.assert_allclose(changed(chance, gain_range_db=[-12, 6]), TONE[:SEGMENT] * 10 ** (decibels / 20), 1e-5)


def test_gain_stops_at_full_scale():
    assert np.abs(changed(0.5, gain_range_db=[30, 40])).max() == pytest.approx(1)


def test_a_quarter_turn_of_phase_makes_a_cosine_a_sine():
    sine = -0.25 * np.sin(2 * np.pi * HERTZ * np.arange(SEGMENT) / RATE)
    np.testing.assert_allclose(changed(0.25, rotate_phase=True), sine, atol=1e-5)


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    """Of a corpus with paired mels, and of one without."""
    folder = tmp_path_factory.mktemp("augmented")
    (folder / "mels").mkdir()
    for path in corpus(folder / "paired", 3).iterdir():
        np.save(folder / f"mels/{path.stem}.npy", np.zeros((80, 43), np.float32))
    corpora = {"paired": {"path": "paired", "mel_dir": "mels"}, "plain": {"path": corpus(folder / "plain", 3, first=9)}}
    model = {"preset": "tiny", "gain_range_db": [-20, -10]}
    return Examples(opened(prepared(folder, corpora=corpora, model=model, checks={"mel_difference": None})), 0)


def gains_in_decibels(examples, first, count):
    draws = examples.sampler.draw(first, count)
    stored = examples.dataset.read(draws.row, draws.start, SEGMENT)
    return 20 * np.log10(examples.read(first, draws).audio.std(1) / stored.std(1)), draws.corpus


def test_only_examples_with_no_paired_mel_are_augmented(examples):
    gains, corpora = gains_in_decibels(examples, 0, 200)
    assert not gains[corpora == 0].any()
    assert -20.01 < gains[corpora == 1].min() < -19 and -11 < gains[corpora == 1].max() < -9.99


def test_an_examples_augmentation_depends_on_its_number_alone(examples):
    np.testing.assert_array_equal(gains_in_decibels(examples, 0, 20)[0][7:], gains_in_decibels(examples, 7, 13)[0])
