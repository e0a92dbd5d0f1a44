"""Which clips are scored, and what is said of the others."""

from pathlib import Path

import numpy as np
import pytest
import soxr
from support import RATE, clip_names_in, jsonl, prepared, write

from vocoderlib.cli.demo import babble
from vocoderlib.errors import DataError
from vocoderlib.evaluation.comparison import evaluate
from vocoderlib.evaluation.contenders import Contenders, by_name, open_contenders
from vocoderlib.evaluation.selection import clips_at
from vocoderlib.evaluation.trained_on import training_data


def voice(seed, seconds=2):
    return babble(np.random.default_rng(seed), seconds, RATE)


def voices(folder, seeds):
    for seed in seeds:
        write(folder / f"{seed}.wav", voice(seed))
    return folder


def names(selection):
    return {Path(clip.name).name for clip in selection.clips}


def reasons(left_out):
    return {Path(entry["clip"]).name: entry["reason"] for entry in left_out}


def scored(corpus, *folders):
    contenders = open_contenders({folder.name: str(folder) for folder in folders})
    return evaluate(contenders.models, clips_at(str(corpus), None, 10, contenders), ["mel"], floor=False)


def test_others_take_the_place_of_clips_that_check_rejects(tmp_path):
    write(voices(tmp_path, [1, 3, 4]) / "0.wav", np.zeros(RATE))
    (tmp_path / "2.wav").write_text("no")
    selection = clips_at(str(tmp_path), None, 3)
    assert names(selection) == {"1.wav", "3.wav", "4.wav"}
    assert reasons(selection.left_out) == {"0.wav": "rejected", "2.wav": "unreadable"}


def test_every_row_of_a_manifest_is_scored_or_named(tmp_path):
    write(voices(tmp_path, [0]) / "copy.wav", voice(0))
    rows = [{"path": name} for name in ("0.wav", "copy.wav", "gone.wav")] + [{"text": "no path"}]
    selection = clips_at(str(jsonl(tmp_path / "m.json", rows)), None, 10)
    assert len(selection.clips) + len(selection.left_out) == 4
    assert "0.wav" in names(selection) and {"gone.wav", "m.json:4"} <= reasons(selection.left_out).keys()


def test_a_clip_that_one_folder_lacks_is_left_out_for_all(tmp_path, caplog):
    whole, partial = voices(tmp_path / "whole", range(5)), voices(tmp_path / "partial", [0, 1])
    write(partial / "2.wav", voice(2)[: RATE // 2])
    (partial / "3.wav").write_text("no")
    result = scored(voices(tmp_path / "c", range(5)), whole, partial)
    assert [entry["clips"] for entry in result["scores"]] == [2, 2] and result["unreadable"] == 0
    assert reasons(result["left_out"]) == dict.fromkeys(["2.wav", "3.wav", "4.wav"], "no_output")
    assert "no file in partial can be paired with it" in caplog.text


def test_segments_are_found_in_a_late_and_quiet_copy_of_their_recording(tmp_path):
    write(tmp_path / "talk.wav", talk := voice(0, 6))
    write(tmp_path / "out/talk_generated.wav", np.pad(talk, (441, 0)) / 2, subtype="FLOAT")
    rows = [{"path": "talk.wav", "offset": offset, "duration": 2} for offset in (0, 3)]
    result = scored(jsonl(tmp_path / "m.json", rows), tmp_path / "out")
    assert [(clip["start"], clip["delay_ms"]) for clip in result["clips"]] == [(0, 20), (3, 20)]
    assert result["scores"][0]["metrics"]["mel"]["mean"] < 0.02
    assert "a delay of about +20.0 ms" in result["notes"][0] and "-6.0 dB" in result["notes"][1]


def test_a_file_that_lacks_its_start_is_scored_on_the_rest(tmp_path):
    write(tmp_path / "out/0.wav", voice(0)[round(0.4 * RATE) :])
    (clip,) = scored(voices(tmp_path / "c", [0]), tmp_path / "out")["clips"]
    assert clip["delay_ms"] == pytest.approx(-400)


def test_the_signs_of_a_wrong_pairing_are_noted(tmp_path):
    write(voices(tmp_path / "out", [0]) / "1.wav", np.random.default_rng(0).normal(0, 0.1, 2 * RATE))
    notes = scored(voices(tmp_path / "c", [0, 1]), tmp_path / "out")["notes"]
    assert "out has the recording itself for 1 of 2 clips of c." in notes
    assert "out has audio that does not resemble the recording for 1 of 2 clips of c." in notes


def test_held_out_segments_are_not_paired_by_their_shuffled_places(tmp_path):
    write(tmp_path / "talk.wav", talk := np.concatenate([voice(seed) for seed in range(8)]))
    rows = [{"path": "talk.wav", "offset": 2 * number, "duration": 2} for number in range(8)]
    corpora = {"a": {"path": jsonl(tmp_path / "m.json", rows)}}
    run = prepared(tmp_path, corpora=corpora, split={"val_share": 0.4}).root
    for number in range(8):
        write(tmp_path / f"parts/talk~{number + 1}.wav", voice(number))
    with pytest.raises(DataError, match="can be paired"):
        scored(run, tmp_path / "parts")
    write(tmp_path / "whole/talk.wav", talk)
    errors = [clip["metrics"]["mel"] for clip in scored(run, tmp_path / "whole")["clips"]]
    assert len(errors) > 1 and max(errors) < 0.05


def test_a_folder_of_other_clips_is_refused(tmp_path):
    with pytest.raises(DataError, match="Give each file the stem of its clip"):
        scored(voices(tmp_path / "c", [0]), voices(tmp_path / "out", [1]))


def test_a_model_cannot_take_the_name_of_the_floor():
    assert list(by_name(["griffin-lim", "run@5"])) == ["./griffin-lim", "run@5"]


@pytest.fixture(scope="module")
def workdir(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    return prepared(folder, corpora={"a": {"path": voices(folder / "a", range(6))}})


def trained(location, lineage=None):
    return Contenders(training_data={"m": training_data(str(location), lineage or {})})


def test_of_its_own_corpus_only_the_held_out_clips_are_scored(workdir):
    selection = clips_at(str(workdir.root.parent / "a"), None, 10, trained(workdir.root))
    assert names(selection) == clip_names_in(workdir, "a", "val")
    assert reasons(selection.left_out) == dict.fromkeys(clip_names_in(workdir, "a", "train"), "trained_on")
    assert names(clips_at(str(workdir.root), None, 10, trained(workdir.root))) == names(selection)


def test_a_copy_of_what_an_ancestor_was_trained_on_is_left_out(workdir, tmp_path):
    seed = int(Path(min(clip_names_in(workdir, "a", "train"))).stem)
    write(voices(tmp_path, [50]) / "copy.flac", soxr.resample(voice(seed), RATE, 16000) / 2, 16000)
    selection = clips_at(str(tmp_path), None, 10, trained("gone", {"started_from": {"source": str(workdir.root)}}))
    assert (names(selection), reasons(selection.left_out)) == ({"50.wav"}, {"copy.flac": "trained_on"})
    assert "it may have heard these clips" in selection.notes[0]


def test_without_its_work_folder_a_models_whole_corpus_is_left_out_unless_it_is_asked_for(tmp_path):
    contenders = trained("gone", {"corpora": {"a": [str(voices(tmp_path, [0, 1]))]}})
    with pytest.raises(DataError, match="--keep-trained"):
        evaluate({}, clips_at(str(tmp_path), None, 10, contenders), ["mel"], floor=False)
    kept = clips_at(str(tmp_path), None, 10, contenders, keep_trained=True)
    assert len(kept.clips) == 2 and "m was trained on 2 of the scored clips" in kept.notes[0]
