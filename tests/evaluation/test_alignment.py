import numpy as np
import pytest
from support import RATE

from vocoderlib.cli.demo import babble
from vocoderlib.evaluation.alignment import align
from vocoderlib.evaluation.griffin_lim import griffin_lim
from vocoderlib.mels.named import named_spec
from vocoderlib.models.ops.spectral import MelSpectrogram

VOICE = babble(np.random.default_rng(0), 2, RATE)


def delayed(audio, samples):
    return np.pad(audio, (samples, 0)) if samples >= 0 else audio[-samples:]


@pytest.mark.parametrize("seed", range(10))
def test_a_copy_is_aligned_to_the_sample_and_brought_to_level(seed):
    random = np.random.default_rng(seed)
    delay, gain_db = int(random.integers(-3000, 9000)), random.choice([-20, -6, 3])
    aligned = align(VOICE, delayed(VOICE, delay) * np.float32(10 ** (gain_db / 20)), RATE)
    assert (aligned.delay, aligned.gain_db) == (delay, pytest.approx(gain_db, abs=0.01))
    np.testing.assert_allclose(aligned.fake, aligned.real, atol=1e-5)


@pytest.fixture(scope="module")
def vocoded():
    return griffin_lim(MelSpectrogram(named_spec("hifigan", RATE)), VOICE)


@pytest.mark.parametrize("delay", [-512, 128, 4000])
def test_audio_with_a_phase_of_its_own_is_aligned_within_two_milliseconds(vocoded, delay):
    assert align(VOICE, delayed(vocoded, delay), RATE).delay == pytest.approx(delay, abs=0.002 * RATE)


def test_audio_that_is_in_line_is_left_alone(vocoded):
    np.testing.assert_array_equal(align(VOICE, vocoded, RATE).fake, vocoded)


@pytest.mark.parametrize("samples", [0, 1, len(VOICE)])
def test_silence_is_not_corrected(samples):
    aligned = align(VOICE, np.zeros(samples, np.float32), RATE)
    assert (aligned.delay, aligned.gain_db, len(aligned.real)) == (0, 0, samples)
