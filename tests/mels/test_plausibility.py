import numpy as np
import pytest
import soundfile as sf
import soxr
from scipy.ndimage import gaussian_filter
from scipy.signal import chirp
from support import RATE, sound

from vocoderlib.config.conventions import CONVENTIONS, usual_rate
from vocoderlib.mels.named import named_spec
from vocoderlib.mels.plausibility import why_not_its_kind
from vocoderlib.mels.spectrogram import mel_of

HIFIGAN, SPEECHT5 = named_spec("hifigan", RATE), named_spec("speecht5", 16000)


def noise(count):
    return np.random.default_rng(0).standard_normal(count).astype(np.float32)


SOUNDS = {
    "speech": lambda speech: speech,
    "quiet speech": lambda speech: speech * 0.01,
    "clipped speech": lambda speech: (speech * 10).clip(-1, 1),
    "speech that ends in zeros": lambda speech: np.pad(speech, (0, RATE // 10)),
    "speech amid zeros": lambda speech: np.pad(speech, 3 * RATE),
    "telephone speech": lambda speech: soxr.resample(soxr.resample(speech, RATE, 8000), 8000, RATE),
    "noisy speech": lambda speech: speech + 0.02 * noise(len(speech)),
    "very noisy speech": lambda speech: speech + 0.1 * noise(len(speech)),
    "noise": lambda speech: 0.1 * noise(len(speech)),
    "tone over noise": lambda speech: sound(0),
    "pure tone": lambda speech: 0.9 * np.sin(np.arange(RATE, dtype=np.float32) / 8),
    "sweep": lambda speech: 0.5 * chirp(np.arange(RATE) / RATE, 50, 1, 4000).astype(np.float32),
    "silence": lambda speech: speech * 0,
}
WRONG_MELS = {
    "log10": lambda speech: mel_of(speech, HIFIGAN) / np.log(10),
    "decibels": lambda speech: mel_of(speech, HIFIGAN) * 8.686,
    "matcha": lambda speech: mel_of(speech, named_spec("matcha", RATE)),
    "coqui": lambda speech: mel_of(speech, named_spec("coqui", RATE)),
    "nemo-log1p": lambda speech: mel_of(speech, named_spec("nemo-log1p", RATE)),
    "vocos": lambda speech: mel_of(speech, named_spec("vocos", RATE).but(bands=80)),
}


@pytest.mark.parametrize("name", CONVENTIONS)
def test_a_mel_of_the_models_own_convention_is_never_refused(speech, name):
    spec = named_spec(name, usual_rate(name) or RATE)
    for kind, make in SOUNDS.items():
        mel = mel_of(soxr.resample(make(speech[0].numpy()), RATE, spec.sample_rate), spec)
        assert why_not_its_kind(mel, spec) is None, kind
        if "speech" in kind:  # as an acoustic model smooths it
            assert why_not_its_kind(gaussian_filter(mel, 1), spec) is None, kind


def test_no_8_khz_recording_is_refused(real_data):
    for path in sorted(real_data.glob("fsdd/*/*.wav")):
        audio = soxr.resample(sf.read(path, dtype="float32")[0], 8000, 16000)
        assert why_not_its_kind(mel_of(audio, SPEECHT5), SPEECHT5) is None, path


@pytest.mark.parametrize("kind", WRONG_MELS)
def test_a_hifigan_model_refuses_a_plainly_wrong_mel(speech, kind):
    assert why_not_its_kind(WRONG_MELS[kind](speech[0].numpy()), HIFIGAN)


@pytest.mark.parametrize("name", ["nemo-log1p", "speecht5", "coqui", "matcha", "styletts2"])
def test_models_of_other_conventions_refuse_a_hifigan_mel(speech, name):
    assert why_not_its_kind(mel_of(speech[0].numpy(), HIFIGAN), named_spec(name, RATE))
