"""The mels of TTS systems, computed by each system's own code."""

import importlib
import sys
from functools import partial
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from unittest.mock import MagicMock, patch

import librosa
import numpy as np
import peers
import torch


def own_module(name):
    """One module of a package that was installed without its dependencies.

    The packages above it are not run, and what it imports for other work is stood in for.
    """
    parts = name.split(".")
    for parent in (".".join(parts[:end]) for end in range(1, len(parts))):
        if parent not in sys.modules:
            spec = ModuleSpec(parent, None, is_package=True)
            spec.submodule_search_locations = list(find_spec(parent).submodule_search_locations)
            sys.modules[parent] = module_from_spec(spec)
    stand_ins = []
    try:
        while True:
            try:
                return importlib.import_module(name)
            except ModuleNotFoundError as error:
                assert error.name not in stand_ins
                stand_ins.append(error.name)
                sys.modules[error.name] = MagicMock(TrainerConfig=object, __path__=[], __spec__=None)
    finally:
        for missing in stand_ins:
            del sys.modules[missing]


def coqui_processor(**settings):
    config = own_module("TTS.config.shared_configs").BaseAudioConfig(**settings)
    return config, own_module("TTS.utils.audio.processor").AudioProcessor(config)


def espnet_features(**settings):
    return own_module("espnet2.tts.feats_extract.log_mel_fbank").LogMelFbank(**settings)


def _parallel_wavegan(name):
    with patch("scipy.signal.kaiser", create=True):  # SciPy has moved it, and only its MelGAN uses it
        for package in ("layers", "utils"):
            importlib.import_module(f"parallel_wavegan.{package}")
        return own_module(f"parallel_wavegan.{name}")


def parallel_wavegan_mel(audio, rate, **settings):
    return _parallel_wavegan("bin.preprocess").logmelfilterbank(audio, rate, **settings).T


def parallel_wavegan_hifigan(**shape):
    return _parallel_wavegan("models.hifigan").HiFiGANGenerator(**shape)


def _matcha(audio, n_fft=1024, hop=256, rate=22050, fmax=8000):
    module = own_module("matcha.utils.audio")
    module.mel_basis.clear()  # it keeps filters and windows, by `fmax` alone
    return module.mel_spectrogram(audio, n_fft, 80, rate, hop, n_fft, 0, fmax)[0]


def _tacotron2(audio):
    layers = own_module("tacotron2.layers")

    def filters(rate, n_fft, bands, fmin, fmax):  # librosa no longer takes these by position
        return librosa.filters.mel(sr=rate, n_fft=n_fft, n_mels=bands, fmin=fmin, fmax=fmax)

    with patch.object(layers, "librosa_mel_fn", filters):
        return layers.TacotronSTFT().mel_spectrogram(audio)[0]


def _speecht5(audio):
    from transformers import SpeechT5FeatureExtractor

    return SpeechT5FeatureExtractor()(audio_target=audio[0].numpy(), sampling_rate=16000).input_values[0].T


def _hifigan(audio):
    from bigvgan.meldataset import mel_spectrogram

    return mel_spectrogram(audio, 1024, 80, 22050, 256, 1024, 0, 8000)[0]


def _vocos(audio):
    from vocos.feature_extractors import MelSpectrogramFeatures

    return MelSpectrogramFeatures()(audio)[0]


def _nemo(audio, log1p):
    return peers.nemo_mel(log1p)(audio, torch.tensor([audio.shape[1]]))[0][0]


def _diffsinger(audio):
    """It is not on PyPI, so this is its definition in librosa's terms."""
    padded = np.pad(audio[0].numpy(), (2048 - 512) // 2, "reflect")
    settings = {"n_fft": 2048, "hop_length": 512, "n_mels": 128, "fmin": 40, "fmax": 16000}
    return np.log(librosa.feature.melspectrogram(y=padded, sr=44100, center=False, power=1, **settings).clip(1e-5))


_LIBRITTS = {"n_fft": 2048, "hop_length": 300, "win_length": 1200}
# By convention and rate. Each takes (1, samples), and gives (bands, frames).
THEIR_MELS = {
    ("hifigan", 22050): _hifigan,
    ("nemo", 22050): partial(_nemo, log1p=False),
    ("nemo-log1p", 22050): partial(_nemo, log1p=True),
    ("vocos", 24000): _vocos,
    ("speecht5", 16000): _speecht5,
    ("tacotron2", 22050): _tacotron2,
    ("parallel-wavegan", 22050): lambda audio: parallel_wavegan_mel(audio[0].numpy(), 22050, fmin=80, fmax=7600),
    ("parallel-wavegan", 24000): lambda audio: parallel_wavegan_mel(
        audio[0].numpy(), 24000, fft_size=2048, hop_size=300, win_length=1200, fmin=80, fmax=7600
    ),
    ("espnet", 22050): lambda audio: espnet_features(fs=22050)(audio)[0][0].T,
    ("espnet", 24000): lambda audio: espnet_features(fs=24000, **_LIBRITTS)(audio)[0][0].T,
    ("coqui", 22050): lambda audio: coqui_processor()[1].melspectrogram(audio[0].numpy()),
    ("matcha", 22050): lambda audio: own_module("matcha.utils.model").normalize(_matcha(audio), -5.536622, 2.116101),
    # CosyVoice calls Matcha's function, with these arguments.
    ("cosyvoice", 22050): _matcha,
    ("cosyvoice2", 24000): partial(_matcha, n_fft=1920, hop=480, rate=24000),
    ("cosyvoice3", 24000): partial(_matcha, n_fft=1920, hop=480, rate=24000, fmax=None),
    ("f5-tts", 24000): lambda audio: own_module("f5_tts.model.modules").MelSpec()(audio)[0],
    ("styletts2", 24000): lambda audio: own_module("styletts2.meldataset").preprocess(audio[0].numpy())[0],
    ("diffsinger", 44100): _diffsinger,
    ("whisper", 16000): lambda audio: own_module("whisper.audio").log_mel_spectrogram(audio[0]),
    ("librosa", 22050): lambda audio: librosa.power_to_db(librosa.feature.melspectrogram(y=audio[0].numpy())),
}
