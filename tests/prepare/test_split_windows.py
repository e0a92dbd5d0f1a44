import shutil

import numpy as np
import pytest
import soundfile as sf
import soxr
from support import RATE, corpus, manifest, prepared, sound, write


def spans(workdir, split):
    rows = manifest(workdir, "a", split)
    return [(round(row.get("offset", 0), 1), round(row.get("offset", 0) + row["duration"], 1)) for row in rows]


@pytest.mark.parametrize(
    ("edit", "train", "val"),
    [
        (lambda audio: audio[: round(19.1 * RATE)], [(0, 18)], [(18, 19.1)]),
        (lambda audio: audio[: 17 * RATE], [(0, 17)], []),
        (lambda audio: audio[RATE:] / 3, [(0, 17)], [(17, 19)]),
        (lambda audio: np.r_[audio, sound(1, 10)], [(0, 18), (20, 30)], [(18, 20)]),
        (lambda audio: np.r_[audio[RATE:], sound(1, 10)], [(0, 17), (19, 29)], [(17, 19)]),
        (lambda audio: np.r_[sound(1, 10), audio], [(0, 28)], [(28, 30)]),
        (lambda audio: np.r_[sound(1, 3), audio[: 17 * RATE]], [(0, 20)], []),
        (lambda audio: np.r_[sound(1, 5), audio[: 17 * RATE]], [(0, 22)], []),
        (lambda audio: np.r_[audio[: 17 * RATE], sound(1, 13)], [(0, 27)], [(27, 30)]),
    ],
)
def test_editing_one_recording_never_moves_validation_onto_trained_audio(tmp_path, edit, train, val):
    audio = sound(0, 20)
    corpora = {"a": {"path": write(tmp_path / "a.wav", audio)}}
    assert spans(prepared(tmp_path, corpora=corpora), "val") == [(18, 20)]
    write(tmp_path / "a.wav", edit(audio))
    for _ in range(2):
        workdir = prepared(tmp_path, corpora=corpora)
        for split, expected in (("train", train), ("val", val)):  # each cut leaves a margin
            np.testing.assert_allclose(sorted(spans(workdir, split)), expected, atol=0.11)
        shutil.rmtree(workdir.dataset)


def test_real_speech_is_found_again_after_resampling_and_lossy_encoding(tmp_path, real_data):
    speech = np.concatenate([sf.read(path)[0] for path in sorted(real_data.glob("ljspeech/wavs/*.wav"))[:6]])
    speech = soxr.resample(speech[: 30 * RATE], RATE, 48000)
    corpora = {"a": {"path": write(tmp_path / "a.ogg", speech, 48000, format="WAV")}}
    assert spans(prepared(tmp_path, corpora=corpora), "val") == [(27, 30)]
    write(tmp_path / "a.ogg", speech[96001:] / 2, 48000, format="MP3")
    ((begin, end),) = spans(prepared(tmp_path, corpora=corpora), "val")
    assert begin >= 25 and end <= 28 and end - begin >= 1.5


def test_a_corpus_with_nothing_left_to_validate_on_gains_some_with_new_clips(tmp_path):
    for seconds in (20, 17):
        write(tmp_path / "a/long.wav", sound(0, 20)[: seconds * RATE])
        workdir = prepared(tmp_path, corpora={"a": {"path": "a"}})
    assert not manifest(workdir, "a", "val")
    assert manifest(prepared(tmp_path, corpora={"a": {"path": corpus(tmp_path / "a", 12, first=1)}}), "a", "val")
