import numpy as np
import pytest
from support import RAW, opened, prepared, sound, write

from vocoderlib.data.examples import Examples
from vocoderlib.errors import DataError


@pytest.fixture(scope="module")
def too_loud(tmp_path_factory):
    """A work folder whose clips go past full scale, and are not normalised."""
    folder = tmp_path_factory.mktemp("too-loud")
    for seed in range(2):
        write(folder / f"a/{seed}.wav", sound(seed) * 6, subtype="FLOAT")
    return prepared(folder, corpora={"a": {"path": "a"}}, model=RAW)


def test_a_clip_past_full_scale_is_warned_of_once(too_loud, caplog):
    examples = Examples(opened(too_loud), 0)
    for _ in range(2):
        examples.read(0, examples.sampler.draw(0, 4))
    assert caplog.text.count("where full scale is 1") == 1


def test_a_clip_that_gives_nan_is_named(too_loud):
    dataset = opened(too_loud)
    examples = Examples(dataset, 0)
    examples.read(0, examples.sampler.draw(0, 4))  # an earlier warning about the clip must not hide the error
    dataset.gains = dataset.gains * np.nan
    with pytest.raises(DataError, match=r"\d\.wav gave NaN"):
        examples.read(0, examples.sampler.draw(0, 4))
