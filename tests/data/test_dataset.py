import numpy as np
import pyloudnorm
import pytest
from support import RATE, corpus, opened, prepared, sound, stored_audio, write

from vocoderlib.store.packs import BLOCK


def test_examples_that_cross_blocks_of_other_scales_or_pass_the_end_read_back(tmp_path):
    audio = sound(0, 5) * np.linspace(0.01, 2, 5 * RATE, dtype=np.float32)
    write(tmp_path / "a/swell.wav", audio, subtype="FLOAT")
    corpora = {"a": {"path": tmp_path / "a", "val": corpus(tmp_path / "b", 1, first=1)}}
    dataset = opened(prepared(tmp_path, corpora=corpora))
    starts = np.random.default_rng(0).integers(len(audio), size=20)
    rows = np.full(20, dataset.rows("train")["a"].start)
    padded = np.pad(audio, (0, 2 * BLOCK))
    wanted = np.stack([padded[start : start + 2 * BLOCK] for start in starts]) * 0.95 / abs(audio).max()
    np.testing.assert_allclose(dataset.read(rows, starts, 2 * BLOCK), wanted, rtol=0, atol=2e-5)


@pytest.fixture(scope="module")
def read_clip(tmp_path_factory):
    """Reads, with given settings, a clip of four seconds: silent, loud, a tenth as loud, and silent."""
    folder = tmp_path_factory.mktemp("levels")
    silence = np.zeros(RATE)
    for seed in range(3):
        write(folder / f"a/{seed}.wav", np.concatenate([silence, sound(seed, 1) * 0.5, sound(seed, 1) * 0.05, silence]))

    def read(**settings):
        return stored_audio(prepared(folder, corpora={"a": {"path": "a"}}, **settings))["0.wav"]

    return read


def test_one_gain_brings_the_whole_clip_to_its_peak_level(read_clip):
    audio = read_clip()
    assert abs(audio).max() == pytest.approx(0.95)
    assert abs(audio[2 * RATE :]).max() == pytest.approx(0.095, rel=0.02)


def test_a_clip_can_be_brought_to_a_loudness(read_clip):
    audio = read_clip(model={"preset": "tiny", "normalize": "loudness", "loudness": -23})
    assert pyloudnorm.Meter(RATE).integrated_loudness(audio) == pytest.approx(-23, abs=0.05)


def test_silence_at_the_ends_can_be_trimmed(read_clip):
    audio = read_clip(audio={"trim_silence": True})
    assert len(audio) / RATE == pytest.approx(2.1, abs=0.03)
