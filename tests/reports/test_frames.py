import numpy as np
import pandas as pd
import pytest
from support import clip_names_in, corpus, jsonl, prepared, sound, write

from vocoderlib.errors import DataError, VocoderError
from vocoderlib.reports import frames
from vocoderlib.utils.parquet import read_table, write_table
from vocoderlib.workdir import SPLITS, Workdir


def by_name(frame):
    return frame.set_index(frame["path"].str.rpartition("/")[2])


def splits_of(frame):
    return frame["split"].fillna("unused").tolist()


@pytest.fixture(scope="module")
def workdir(tmp_path_factory):
    """`big` has 24 sound clips, then a clipped, a silent, a very short and a missing one."""
    folder = tmp_path_factory.mktemp("frames")
    big = corpus(folder / "big", 24)
    write(big / "clipped.wav", (4 * sound(50) + 0.2).clip(-1, 1))
    write(big / "silent.wav", np.zeros(11025))
    write(big / "short.wav", sound(51, 0.05))
    names = [f"{number:04d}" for number in range(24)] + ["clipped", "silent", "short", "missing"]
    jsonl(big / "m.json", [{"audio_filepath": f"{name}.wav", "speaker": "anna"} for name in names])
    corpus(folder / "small", 4, first=30)
    write(folder / "long.wav", sound(60, 20))
    corpora = {"big": {"path": "big/m.json"}, "small": {"path": "small"}, "long": {"path": "long.wav"}}
    return prepared(folder, corpora=corpora)


@pytest.fixture(scope="module")
def frame(workdir):
    return frames.clips(workdir.root)


def test_every_clip_that_was_read_has_a_row(frame):
    assert frame["corpus"].tolist() == ["big"] * 28 + ["small"] * 4 + ["long"]


def test_the_columns_are_the_origin_the_measurements_and_the_findings(frame):
    origin = ["corpus", "path", "split", "seconds", "manifest", "line", "member", "offset", "speaker"]
    assert list(frame.columns[:9]) == origin and frame.columns[-1] == "findings"
    assert {"source_rate", "peak", "level", "bandwidth", "silent_share"} <= set(frame.columns)
    assert not {"key", "code", "content", "pack", "first_block", "samples", "stored_peak"} & set(frame.columns)


def test_a_row_tells_where_its_clip_came_from_and_what_was_measured(workdir, frame):
    row = by_name(frame).loc["0002.wav"]
    assert (row["manifest"], row["line"], row["speaker"]) == (str(workdir.root.parent / "big/m.json"), 3, "anna")
    assert (row["seconds"], row["source_rate"], row["peak"]) == (0.5, 22050, abs(sound(2)).max())


def test_findings_are_lists_of_codes(frame):
    findings = by_name(frame)["findings"]
    assert findings["0000.wav"] == [] and findings["clipped.wav"] == ["clipped", "dc_offset"]
    assert (findings["silent.wav"], findings["missing.wav"]) == (["silent"], ["missing"])


def test_a_clip_that_was_not_decoded_has_no_measurements(frame):
    assert by_name(frame).loc["missing.wav", ["seconds", "source_rate", "peak"]].isna().all()


@pytest.mark.parametrize("split", SPLITS)
def test_the_splits_are_those_of_the_manifests(workdir, frame, split):
    shown = by_name(frame[(frame["corpus"] == "big") & (frame["split"] == split)])
    assert len(shown) and set(shown.index) == clip_names_in(workdir, "big", split)


def test_rejected_and_filtered_clips_have_no_split(frame):
    assert set(by_name(frame[frame["split"].isna()]).index) == {"silent.wav", "short.wav", "missing.wav"}


def test_a_validation_clip_that_is_also_logged_shows_val(workdir, frame):
    (name,) = clip_names_in(workdir, "small", "log")
    assert by_name(frame).loc[name, "split"] == "val"


def test_a_recording_that_is_split_by_time_shows_train(workdir, frame):
    assert clip_names_in(workdir, "long", "val") == {"long.wav"}
    assert by_name(frame).loc["long.wav", "split"] == "train"


def test_a_file_that_is_listed_for_every_split_shows_what_became_of_each_row(tmp_path):
    folder = corpus(tmp_path / "a", 3)
    workdir = prepared(tmp_path, corpora={"a": {"path": "a", "val": folder / "0000.wav", "log": folder / "0000.wav"}})
    frame = frames.clips(str(workdir.root))
    assert splits_of(frame) == ["unused", "train", "train", "val", "log"]
    assert "train_val_overlap" in frame["findings"][0]


def test_clips_can_be_looked_at_after_a_failed_validation(tmp_path):
    rows = [{"audio_filepath": f"{number:04d}.wav"} for number in range(10)]
    with pytest.raises(DataError, match="lost 8 of its 10"):
        prepared(tmp_path, corpora={"a": {"path": jsonl(corpus(tmp_path / "a", 2) / "m.json", rows)}})
    frame = frames.clips(tmp_path / "run")
    assert frame["findings"].tolist() == [[]] * 2 + [["missing"]] * 8
    assert frame["split"].isna().all()


def test_after_a_failed_validation_the_last_dataset_gives_the_splits(tmp_path, clips):
    before = frames.clips(prepared(tmp_path, corpora={"a": {"path": clips}}).root)
    gone = jsonl(tmp_path / "m.json", [{"audio_filepath": "gone.wav"}])
    with pytest.raises(DataError, match="'new' is empty"):
        prepared(tmp_path, corpora={"new": {"path": gone}, "a": {"path": clips}})
    assert splits_of(frames.clips(tmp_path / "run")) == ["unused", *splits_of(before)]


def test_a_measurement_that_an_older_folder_lacks_is_missing(run):
    workdir = run()
    write_table(workdir.validated, read_table(workdir.validated).drop_columns("bandwidth"))
    assert frames.clips(workdir.root)["bandwidth"].isna().all()


@pytest.mark.parametrize("name", ["", "absent"])
@pytest.mark.parametrize(("read", "remedy"), [(frames.clips, "vocoder prepare"), (frames.metrics, "vocoder run")])
def test_a_folder_with_nothing_in_it_is_refused(tmp_path, name, read, remedy):
    with pytest.raises(VocoderError, match=remedy):
        read(tmp_path / name)


def test_metrics_leave_out_a_line_that_is_half_written(tmp_path):
    Workdir(tmp_path).metrics.write_text("step,loss,val\n1,2.5,\n2,1.5,0.5\n3,1")
    expected = pd.DataFrame({"step": [1, 2], "loss": [2.5, 1.5], "val": [np.nan, 0.5]})
    pd.testing.assert_frame_equal(frames.metrics(str(tmp_path)), expected)


@pytest.mark.parametrize("content", ["", "step\n", "step,loss\n1,2."])
def test_metrics_are_refused_until_the_first_step_is_written(tmp_path, content):
    Workdir(tmp_path).metrics.write_text(content)
    with pytest.raises(VocoderError, match="no trained steps"):
        frames.metrics(tmp_path)
