import json

import librosa
import numpy as np
import pytest
import soundfile as sf
import soxr
import torch
import torchaudio
from random_mels import disagreement, draw, read
from scipy.ndimage import gaussian_filter
from support import RATE, recipe, vocoder, write

from vocoderlib.config.loading import parse_yaml, plain
from vocoderlib.mels.named import named_spec
from vocoderlib.mels.solver.pairs import Pair
from vocoderlib.mels.solver.solve import solve
from vocoderlib.mels.spectrogram import mel_of

HIFIGAN = named_spec("hifigan", RATE)


@pytest.fixture(scope="module")
def clip(real_data):
    """Real speech by number, at any rate."""
    paths = sorted(real_data.glob("ljspeech/wavs/*.wav"))
    return lambda rate=RATE, number=0, seconds=3: read(paths[number], rate)[: round(seconds * rate)]


def solved(audio, mel, rate=RATE):
    return solve([Pair.of(audio, rate, np.asarray(mel, np.float32))])


def outcome(seed, real_data):
    definition, first, second = draw(np.random.default_rng(seed), real_data)
    diagnosis = solved(first, definition.mel(first), definition.rate)
    if not diagnosis.matches:
        return "no match"
    config = diagnosis.to_json()["config"]
    is_right = config["sample_rate"] == definition.rate and disagreement(config, second, definition.mel(second)) <= 0.01
    return "recovered" if is_right else "wrong"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*filter")
@pytest.mark.long
def test_nearly_all_of_200_random_mels_are_recovered_and_none_wrongly(real_data):
    outcomes = {seed: outcome(seed, real_data) for seed in range(1000, 1200)}
    missed = {seed: result for seed, result in outcomes.items() if result != "recovered"}
    assert len(missed) <= 4 and "wrong" not in missed.values(), missed


@pytest.mark.parametrize(
    ("name", "rate", "changes"),
    [
        ("parallel-wavegan", 24000, {}),
        ("cosyvoice2", 24000, {}),
        ("coqui", RATE, {}),
        ("coqui", RATE, {"preemphasis": 0.98, "hop": 275, "window_length": 1100, "n_fft": 2048}),
        ("matcha", RATE, {}),
        ("styletts2", 24000, {}),
        ("whisper", 16000, {}),
        ("librosa", RATE, {}),
        ("nemo-log1p", RATE, {}),
        ("hifigan", RATE, {"epsilon": 1e-6}),
        ("tacotron2", RATE, {"padding": "none", "fmin": 55, "n_fft": 1400, "window_length": 1000}),
    ],
)
def test_a_mel_is_named_with_its_changes(clip, name, rate, changes):
    spec = named_spec(name, rate).but(**changes)
    found = solved(clip(rate), mel_of(clip(rate), spec), rate).found
    assert (found.name, found.changes, found.spec.sample_rate) == (name, changes, rate)


def test_librosas_decibels_are_named(clip):
    spec = named_spec("librosa", RATE).but(bands=80, n_fft=1024, hop=256)
    assert "`power_to_db`" in str(solved(clip(), mel_of(clip(), spec)))


SAVED = {
    "frames first": lambda mel: mel.T,
    "as float16": lambda mel: mel.astype(np.float16),
    "filled up": lambda mel: np.pad(mel, ((0, 0), (0, 500))),
    "less its last frame": lambda mel: mel[:, :-1],
}


@pytest.mark.parametrize("way", SAVED)
def test_the_way_it_was_saved_does_not_matter(clip, way):
    found = solved(clip(), SAVED[way](mel_of(clip(), HIFIGAN))).found
    assert (found.name, found.changes) == ("hifigan", {})


@pytest.mark.slow
@pytest.mark.parametrize(("recorded", "rate"), [(48000, 24000), (44100, 22050), (22050, 16000), (16000, 22050)])
def test_the_rate_is_found_when_the_system_resamples(clip, recorded, rate):
    resampled = torchaudio.functional.resample(torch.from_numpy(clip(recorded)), recorded, rate, 64).numpy()
    spec = named_spec("tacotron2", rate).but(fmax=7600)
    found = solved(clip(recorded), mel_of(resampled, spec), recorded).found
    assert found.spec.resolved() == spec.resolved()


def test_half_a_second_of_8_khz_audio_is_enough(real_data):
    audio = sf.read(real_data / "fsdd/jackson/0_jackson_0.wav", dtype="float32")[0]
    spec = named_spec("speecht5", 16000)
    found = solved(audio, mel_of(soxr.resample(audio, 8000, 16000), spec), 8000).found
    assert (found.spec.sample_rate, found.spec.hop, found.spec.log) == (16000, 256, "log10")


@pytest.mark.parametrize("peak", [0.95, 1])
def test_a_loaders_peak_normalisation_is_told_apart_from_the_mel(clip, peak):
    quiet = 0.3 * clip()
    diagnosis = solved(quiet, mel_of(quiet * peak / np.abs(quiet).max(), HIFIGAN))
    assert diagnosis.found.changes == {} and diagnosis.to_json()["config"]["model"]["peak"] == peak
    assert f"peak of {peak}," in str(diagnosis)


def test_a_second_pair_shows_the_floor(clip):
    spec = named_spec("vocos", RATE).but(floor=3e-6)
    clips = [clip(), np.pad(clip(number=2), (0, 4000))]
    pairs = [Pair.of(audio, RATE, mel_of(audio, spec)) for audio in clips]
    assert "is a guess" in str(solve(pairs[:1]))
    assert solve(pairs).found.changes == {"floor": 3e-6}


def by_own_statistics(mel, axis):
    return (mel - mel.mean(axis, keepdims=True)) / mel.std(axis, keepdims=True)


def with_hamming_window(audio):
    transform = torchaudio.transforms.MelSpectrogram(
        RATE, 1024, hop_length=256, n_mels=80, window_fn=torch.hamming_window
    )
    return transform(torch.from_numpy(audio)).log().numpy()


def decibels(audio):
    return mel_of(audio, named_spec("librosa", RATE))


UNSTATED = {
    "another clip's": (lambda clip: mel_of(clip(number=2), HIFIGAN), "does not follow this audio"),
    "noise": (lambda clip: np.random.default_rng(0).normal(size=(80, 258)), "does not follow this audio"),
    "constant": (lambda clip: np.zeros((80, 258)), "does not follow this audio"),
    "too short": (lambda clip: mel_of(clip(), HIFIGAN)[:7, :20], "shape (7, 20)"),
    "predicted": (lambda clip: gaussian_filter(mel_of(clip(), HIFIGAN), 0.7), "may be predicted"),
    "hamming": (lambda clip: with_hamming_window(clip()), "another window"),
    "linear": (lambda clip: np.exp(mel_of(clip(), HIFIGAN)), "logarithm"),
    "ref=max": (lambda clip: decibels(clip()) - decibels(clip()).max(), "ref=np.max"),
    "own statistics": (lambda clip: by_own_statistics(mel_of(clip(), HIFIGAN), None), "its own statistics"),
    "own statistics by band": (lambda clip: by_own_statistics(mel_of(clip(), HIFIGAN), 1), "its own statistics"),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", UNSTATED)
def test_what_no_settings_give_is_no_match(clip, kind):
    make, words = UNSTATED[kind]
    diagnosis = solved(clip(), make(clip))
    assert not diagnosis.matches and diagnosis.to_json()["config"] is None
    assert words in str(diagnosis) and "sample_rate" not in str(diagnosis)


def test_pairs_of_different_kinds_are_no_match(clip):
    kinds = [HIFIGAN, HIFIGAN.but(log="log10")]
    pairs = [Pair.of(clip(number=number), RATE, mel_of(clip(number=number), kinds[number // 2])) for number in (0, 2)]
    assert "fit pair 1 do not fit pair 2" in str(solve(pairs))


def test_a_louder_copy_is_not_taken_for_an_upsampled_one(clip):
    spec = named_spec("tacotron2", RATE)
    assert solved(clip(), mel_of(2 * clip(), spec)).found.spec.sample_rate == RATE


@pytest.mark.slow
@pytest.mark.parametrize("filter_rate", [None, 22050])
def test_librosas_filters_are_found_for_an_odd_transform_and_for_a_forgotten_rate(clip, filter_rate):
    sizes = {"n_fft": 1024 if filter_rate else 1103, "win_length": 883, "hop_length": 220}

    def mel(audio):
        return np.log10(librosa.feature.melspectrogram(y=audio, sr=filter_rate or 24000, n_mels=80, **sizes) + 1e-6)

    config = solved(clip(24000), mel(clip(24000)), 24000).to_json()["config"]
    other = np.pad(clip(24000, 2), (0, 5000))
    assert disagreement(config, other, mel(other)) < 1e-3


def test_the_command_prints_a_config_that_gives_the_mel(clip, tmp_path):
    bands = np.arange(80)
    spec = named_spec("espnet", 24000).but(mean=(-1 - bands / 40).tolist(), deviation=(1 - bands / 200).tolist())
    files = []
    for number in (0, 2):
        audio = clip(24000, number)
        np.save(mel := tmp_path / f"{number}.npy", mel_of(audio, spec))
        files += [write(tmp_path / f"{number}.wav", audio, 24000, subtype="FLOAT"), mel]
    printed = plain(parse_yaml(vocoder("mel-check", *files).stdout, "stdout"))
    report = json.loads(vocoder("mel-check", *files, "--json").stdout)
    assert report["matches"] and report["error"] < 1e-4 and report["config"] == printed
    stated = recipe(printed["model"], printed["sample_rate"])
    assert stated.hop == 300
    other = clip(24000, 4)
    np.testing.assert_allclose(mel_of(other, stated.mel), mel_of(other, spec), atol=0.01)

    swapped = [files[0], files[3]]
    assert "model:" not in vocoder("mel-check", *swapped, status=1).stdout
    assert json.loads(vocoder("mel-check", *swapped, "--json", status=1).stdout)["config"] is None
    assert "end in .npy" in vocoder("mel-check", files[0], status=2).stderr
