import math

import numpy as np
import pytest
from support import RATE, corpus, prepared, sound, untrained, write

from vocoderlib.cli.demo import babble
from vocoderlib.config.metrics import METRICS
from vocoderlib.evaluation.comparison import evaluate
from vocoderlib.evaluation.metrics import Pair
from vocoderlib.evaluation.score_table import score_rows
from vocoderlib.evaluation.selection import clips_at

VOICE = babble(np.random.default_rng(0), 1, RATE)
SILENCE = np.zeros_like(VOICE)


def unscored(real, fake, rate=RATE):
    pair = Pair(real, fake, rate)
    return {metric for metric in METRICS if math.isnan(pair.score(metric))}


@pytest.fixture(scope="module")
def slightly_and_very_noisy(speech):
    real = speech[0].numpy()
    return [Pair(real, real + level * sound(0, 3)[: len(real)], RATE) for level in (0.01, 0.3)]


@pytest.mark.parametrize("metric", METRICS)
def test_more_noise_scores_worse(slightly_and_very_noisy, metric):
    slight, heavy = (pair.score(metric) for pair in slightly_and_very_noisy)
    assert slight > heavy if METRICS[metric].higher_is_better else slight < heavy


def test_si_sdr_measures_the_noise_in_decibels(slightly_and_very_noisy):
    slight, heavy = slightly_and_very_noisy
    assert slight.score("si_sdr") - heavy.score("si_sdr") == pytest.approx(29.5, abs=0.2)


def test_a_semitone_is_a_pitch_error_of_100_cents():
    low, high = (babble(np.random.default_rng(0), 2, RATE, pitch) for pitch in (150, 150 * 2 ** (1 / 12)))
    assert Pair(low, high, RATE).score("pitch") == pytest.approx(100, abs=5)


@pytest.mark.parametrize(
    ("samples", "scored"),
    [
        (0, set()),
        (384, {"si_sdr"}),
        (385, {"si_sdr", "mel", "mcd"}),
        (1024, {"si_sdr", "mel", "mcd"}),
        (1025, {"si_sdr", "mel", "mcd", "stft"}),
        (1102, {"si_sdr", "mel", "mcd", "stft"}),
        (1103, set(METRICS) - {"pesq", "stoi", "mos", "dnsmos"}),
        (6000, set(METRICS) - {"stoi"}),
        (20000, set(METRICS)),
    ],
)
def test_a_short_clip_is_scored_by_the_metrics_that_it_is_long_enough_for(samples, scored):
    clip = VOICE[500 : 500 + samples]
    assert unscored(clip, clip) == set(METRICS) - scored


@pytest.mark.parametrize(("samples", "has_mel"), [(768, False), (769, True)])
def test_the_shortest_clip_with_a_mel_is_longer_at_a_high_rate(samples, has_mel):
    assert ("mel" not in unscored(VOICE[:samples], VOICE[:samples], 48000)) == has_mel


@pytest.mark.parametrize(
    ("real", "fake", "expected"),
    [
        (SILENCE, SILENCE, {"pesq", "pitch", "si_sdr", "dnsmos"}),
        (SILENCE, VOICE, {"pesq", "pitch", "si_sdr"}),
        (VOICE, SILENCE, {"pesq", "pitch", "dnsmos"}),
    ],
    ids=["both", "reference", "generated"],
)
def test_silence_is_unscored_by_the_metrics_that_need_sound(real, fake, expected):
    assert unscored(real, fake) == expected


def test_a_long_clip_with_a_moment_of_speech_has_no_pesq_or_stoi():
    clip = np.concatenate([VOICE[2000:3000], SILENCE])
    assert unscored(clip, clip) == {"pesq", "stoi"}


@pytest.mark.parametrize("metric", ["mel", "stft", "mcd", "pesq", "stoi", "si_sdr"])
def test_audio_of_the_wrong_shape_is_an_error_and_not_an_unscored_clip(metric):
    stereo = np.stack([VOICE, VOICE], 1)
    with pytest.raises(Exception, match=r"shape|size|dimension|same length"):
        Pair(VOICE, stereo, RATE).score(metric)


@pytest.mark.parametrize("metric", ["pitch", "periodicity", "voicing"])
def test_a_wrong_rate_is_an_error_and_not_an_unscored_clip(metric):
    from parselmouth import PraatError

    with pytest.raises(PraatError):
        Pair(VOICE, VOICE, 22).score(metric)


def test_audio_from_a_paired_mel_is_scored_though_it_ends_at_a_whole_frame(tmp_path):
    model = untrained("tiny")
    (tmp_path / "mels").mkdir()
    for seed in range(3):
        audio = sound(seed)
        assert len(audio) % model.hop
        write(tmp_path / f"a/{seed}.wav", audio)
        np.save(tmp_path / f"mels/{seed}.npy", model.mel(audio)[:, : len(audio) // model.hop])
    workdir = prepared(tmp_path, corpora={"a": {"path": "a", "mel_dir": "mels"}})
    result = evaluate({"tiny": model}, clips_at(str(workdir.root), None, 10), ["mel"], floor=False)
    assert result["scores"][0]["metrics"]["mel"]["unscored"] == 0


@pytest.fixture(scope="module")
def evaluated(tmp_path_factory):
    """An untrained model's scores on two sound clips, one that is too short for PESQ, and a file that is no audio."""
    folder = tmp_path_factory.mktemp("scored")
    for seed in range(2):
        write(folder / f"{seed}.wav", babble(np.random.default_rng(seed), 2, RATE))
    (corpus(folder, 1, seconds=0.1) / "bad.wav").write_text("no")
    return evaluate({"tiny": untrained("tiny")}, clips_at(str(folder), None, 10), ["mel", "pesq"], played=2)


def test_clips_that_cannot_be_scored_are_counted(evaluated):
    ours = evaluated["scores"][0]["metrics"]
    assert (evaluated["unreadable"], ours["pesq"]["unscored"], ours["mel"]["unscored"]) == (1, 1, 0)


def test_the_worst_clips_are_kept_to_listen_to(evaluated):
    errors = sorted((clip["metrics"]["mel"] for clip in evaluated["clips"] if clip["model"] == "tiny"), reverse=True)
    assert [clip["takes"][0]["metrics"]["mel"] for clip in evaluated["listening"]] == errors[:2]


def test_griffin_lim_beats_an_untrained_model(evaluated):
    ours, floor = (entry["metrics"] for entry in evaluated["scores"])
    assert floor["pesq"]["mean"] > ours["pesq"]["mean"] + 0.5


def test_a_mean_over_several_clips_has_a_margin(evaluated):
    assert evaluated["scores"][0]["metrics"]["mel"]["margin"] > 0


def test_the_table_tells_of_unscored_clips(evaluated):
    mel, pesq, speed = score_rows(evaluated["scores"])
    assert mel["corpus"].endswith("(3 clips)") and pesq["corpus"] == speed["corpus"] == ""
    assert "unscored" not in mel["tiny"] and pesq["tiny"].endswith(" (1 unscored)")
