import numpy as np
import pytest
from support import RATE, checked, write

from vocoderlib.errors import ConfigError
from vocoderlib.store import quality


def predicted(path):
    return checked(path, checks={"quality": True})[0][0]["quality"]


@pytest.mark.parametrize(("number", "theirs", "tolerance"), [(1, 4.124, 0.002), (3, 3.911, 0.002), (2, 3.524, 0.07)])
def test_the_score_is_the_one_that_speechmos_gives(real_data, number, theirs, tolerance):
    """The last clip is short, and they repeat it to another length."""
    assert predicted(real_data / f"ljspeech/wavs/LJ001-000{number}.wav") == pytest.approx(theirs, abs=tolerance)


def test_digital_silence_in_a_long_clip_is_not_scored(tmp_path, sentences):
    audio = np.pad(sentences[0][: 9 * RATE], (0, 27 * RATE))
    assert predicted(write(tmp_path / "a.wav", audio)) > 4


def test_without_the_extra_the_error_names_it(clips, monkeypatch):
    monkeypatch.setattr(quality, "find_spec", lambda name: None)
    assert checked(clips)[0][0]["quality"] is None
    with pytest.raises(ConfigError, match=r"\[quality\]"):
        predicted(clips)
