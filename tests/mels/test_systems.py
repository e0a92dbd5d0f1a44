"""Reading the configs of Coqui, ESPnet and ParallelWaveGAN. `make parity` compares the results with their code."""

import json
import os

import h5py
import numpy as np
import pytest
from support import vocoder

from vocoderlib.errors import VocoderError
from vocoderlib.launch.configure import load_config
from vocoderlib.mels.systems import read_tts_mel

MEAN, DEVIATION = np.linspace(-1, -3, 80, dtype=np.float32), np.linspace(1, 0.5, 80, dtype=np.float32)
ESPNET = """
feats_extract: fbank
feats_extract_conf: {n_fft: 2048, hop_length: 300, win_length: 1200, fs: 24000, fmin: 80, fmax: 7600, n_mels: 80}
normalize: global_mvn
normalize_conf:
    stats_file: exp/tts_stats/train/feats_stats.npz
tts: fastspeech2
"""
PARALLEL_WAVEGAN = """
sampling_rate: 22050
fft_size: 1024
hop_size: 256
win_length: null
window: hann
num_mels: 80
fmin: 80
fmax: 7600
format: hdf5
generator_optimizer_params:
  betas: !!python/tuple [0.5, 0.9]
"""


def saved(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text if isinstance(text, str) else json.dumps(text, indent="\t"))
    return path


def espnet(folder, text=ESPNET):
    (stats := folder / "exp/tts_stats/train").mkdir(parents=True, exist_ok=True)
    np.savez(stats / "feats_stats.npz", count=10, sum=10 * MEAN, sum_square=10 * (DEVIATION**2 + MEAN**2))
    return saved(folder / "exp/tts_train/config.yaml", text)


def coqui(folder, dtype=np.float32, **audio):
    statistics = {"mel_mean": MEAN.astype(dtype), "mel_std": DEVIATION.astype(dtype), "linear_mean": np.zeros(513)}
    np.save(folder / "scale_stats.npy", statistics, allow_pickle=True)
    return saved(
        folder / "config.json", {"model": "tacotron2", "audio": {"stats_path": "/gone/scale_stats.npy"} | audio}
    )


def parallel_wavegan(folder, suffix=".h5"):
    if suffix == ".npy":
        np.save(folder / "stats.npy", [MEAN, DEVIATION])
    else:
        with h5py.File(folder / "stats.h5", "w") as file:
            file["mean"], file["scale"] = MEAN, DEVIATION
    return saved(folder / "config.yml", PARALLEL_WAVEGAN)


@pytest.mark.parametrize(
    "make",
    [espnet, coqui, lambda folder: coqui(folder, np.float64), parallel_wavegan, lambda f: parallel_wavegan(f, ".npy")],
)
def test_statistics_are_found_and_read(tmp_path, make):
    spec = read_tts_mel(make(tmp_path)).spec
    np.testing.assert_allclose([spec.mean, spec.deviation], [MEAN, DEVIATION], atol=1e-5)
    assert spec.clip is None


def test_coquis_defaults_are_its_convention_though_its_json_has_comments(tmp_path):
    text = '{"url": "http://a//b", // a comment\n"audio": {"sample_rate": 22050 // in Hz\n}, "a": 1, "a": Infinity}'
    assert read_tts_mel(saved(tmp_path / "config.json", text)).config()["model"]["mel"] == {"convention": "coqui"}


def test_the_vocoder_is_trained_at_the_level_that_coqui_scales_its_clips_to(tmp_path):
    model = read_tts_mel(coqui(tmp_path, do_sound_norm=True)).config()["model"]
    assert (model["normalize"], model["peak"]) == ("peak", 0.95)


def test_coquis_pickle_is_never_run(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    config = coqui(tmp_path)
    np.save(tmp_path / "scale_stats.npy", {"a": Payload(), "mel_mean": MEAN, "mel_std": DEVIATION}, allow_pickle=True)
    assert read_tts_mel(config).spec.mean[0] == -1
    for other in (espnet(tmp_path), parallel_wavegan(tmp_path)):
        with pytest.raises(VocoderError, match="no statistics that can be read"):
            read_tts_mel(other, tmp_path / "scale_stats.npy")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda folder: coqui(folder, mel_scale="htk"), "`audio.mel_scale`"),
        (lambda folder: coqui(folder, num_mels=100), "statistics for 80 bands"),
        (lambda folder: coqui(folder, stats_path="other.npy"), "--stats"),
        (lambda folder: coqui(folder, stft_pad_mode="edge"), "`audio.stft_pad_mode` is edge"),
        (lambda folder: coqui(folder, mel_fmax=16000), "Nyquist"),
        (lambda folder: coqui(folder, spec_gain=0), "`audio.spec_gain` is 0"),
        (lambda folder: coqui(folder, stats_path=None, max_norm="loud"), "wrong kind"),
        (lambda folder: saved(folder / "config.json", {"model": "vits", "audio": {}}), "no mel vocoder"),
        (lambda folder: espnet(folder, ESPNET.replace("fs:", "window: hamming, fs:")), "window` is hamming"),
        (lambda folder: espnet(folder, ESPNET.replace("global_mvn", "utterance_mvn")), "`normalize` is utterance_mvn"),
        (lambda folder: saved(folder / "config.yml", PARALLEL_WAVEGAN), "stats.h5 or stats.npy"),
        (lambda folder: saved(folder / "config.yml", PARALLEL_WAVEGAN + "preemphasis: 0.97"), "`preemphasis`"),
        (lambda folder: saved(folder / "config.yml", "a: 1"), "mel-check"),
    ],
)
def test_what_cannot_be_stated_is_refused_by_name(tmp_path, make, words):
    with pytest.raises(VocoderError, match=words):
        read_tts_mel(make(tmp_path))


@pytest.mark.parametrize("has_corpus", [True, False])
def test_init_writes_a_config_that_loads(tmp_path, clips, has_corpus):
    vocoder("init", "--from-tts", config := espnet(tmp_path), *[clips][:has_corpus], cwd=tmp_path)
    model = load_config(tmp_path / "vocoder.yaml").model
    assert model.mel.resolved() == read_tts_mel(config).spec.resolved()
    assert (model.sample_rate, model.hop, model.normalize) == (24000, 300, "none")
