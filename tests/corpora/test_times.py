"""Times in seconds, milliseconds and samples give the same segments."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import checked, jsonl, sound, write

from vocoderlib.config.data import Source
from vocoderlib.corpora import read_corpus
from vocoderlib.errors import DataError
from vocoderlib.utils.columns import BATCH_ROWS


@pytest.fixture
def folder(tmp_path):
    """With two files of 5 s: a.wav at 16 kHz, and b.wav at 8 kHz."""
    write(tmp_path / "a.wav", sound(0, 5, 16000), 16000)
    write(tmp_path / "b.wav", sound(1, 5, 8000), 8000)
    return tmp_path


def table(folder, text):
    (path := folder / "m.csv").write_text(text)
    return path


def segments(path):
    clips = read_corpus(Source(path=path)).to_pylist()
    return [clip["message"] or (clip["offset"], clip["duration"]) for clip in clips]


def test_speechbrains_duration_is_the_files_and_its_times_are_samples(folder):
    clips, findings = checked(table(folder, "ID,duration,wav,start,stop\nu,5.0,a.wav,0,48000\n"))
    assert ([clip["seconds"] for clip in clips], findings) == ([3], [])


SAME_SEGMENT = [
    {"start": 1, "end": 4},
    {"start": 1, "end": 4, "duration": 5.0},
    {"start": "00:00:01,000", "end": "0:04"},
    {"start": 1, "length": 3},
    {"start_ms": 1000, "end_ms": 4000},
    {"Offset (ms)": 1000, "Duration (ms)": 3000},
    {"offset": 1, "duration_ms": 3000},
    {"start": 1000, "end": 4000, "duration": 3.0},
    {"start_sample": 16000, "num_samples": 48000},
    {"start_sample": 48000, "end_sample": 192000, "sample_rate": 48000},
    {"start": 16000, "stop": 64000},
    {"start": 16000, "stop": 64000, "duration": 3.0},
    {"start": 16000, "stop": 64000, "duration": 48000},
    {"offset": 1, "duration": 3, "start": 7000, "end": 9000},
]


@pytest.mark.parametrize("times", SAME_SEGMENT, ids=str)
def test_every_format_reads_every_unit(folder, times):
    row = {"path": "a.wav"} | times
    pq.write_table(pa.Table.from_pylist([row]), folder / "m.parquet")
    text = "\t".join(row) + "\n" + "\t".join(map(str, row.values()))
    for path in (jsonl(folder / "m.json", [row]), table(folder, text), folder / "m.parquet"):
        assert segments(path) == [(1, 3)]


def test_samples_are_counted_at_each_files_own_rate(folder):
    assert segments(table(folder, "wav,start,stop\na.wav,8000,32000\nb.wav,8000,32000\n")) == [(0.5, 1.5), (1, 3)]


def test_a_unit_holds_for_later_rows_that_would_not_show_it(folder):
    text = "wav,start,stop\n" + "a.wav,0,48000\n" * BATCH_ROWS + "a.wav,0,4000\n"
    assert segments(table(folder, text))[-1] == (0, 0.25)


def test_whole_seconds_in_a_long_file_stay_seconds(tmp_path):
    write(tmp_path / "long.wav", sound(0, 200, 1000), 1000)
    assert segments(table(tmp_path, "path,start,end\nlong.wav,10,150\n")) == [(10, 140)]


def test_numbers_that_fit_two_units_are_refused(folder):
    with pytest.raises(DataError, match=r"m\.csv:2: 'start' and 'end' are 1000 and 4000.*`start_ms`"):
        segments(table(folder, "path,start,end\na.wav,1000,4000\n"))


def test_the_place_that_a_file_was_cut_from_is_not_taken_for_samples(folder):
    with pytest.raises(DataError, match="not in seconds"):
        segments(table(folder, "path,start,end,duration\na.wav,60000,65000,5.0\n"))


def test_a_row_in_another_unit_than_the_rest_is_rejected(folder):
    path = jsonl(folder / "m.json", [{"path": "a.wav", "offset": 1}, {"path": "a.wav", "start_ms": 2000}])
    assert "another unit" in segments(path)[1]


@pytest.mark.parametrize("times", ["1.0,4.0,2.0", "8000,32000,3.0"])
def test_a_duration_that_contradicts_the_end_is_rejected(folder, times):
    assert "its duration is" in segments(table(folder, f"path,start,end,duration\na.wav,{times}\n"))[0]


def test_a_missing_file_is_reported_as_missing_whatever_its_times(folder):
    clips, _ = checked(table(folder, "ID,duration,wav,start,stop\nu,5.0,gone.wav,0,48000\n"))
    assert clips[0]["code"] == "missing"


def test_samples_of_an_unknown_rate_are_rejected(folder):
    (folder / "c.m4a").write_bytes(b"\0\0\0\x18ftypM4A ")
    assert "`sample_rate`" in segments(table(folder, "path,start_sample,end_sample\nc.m4a,0,8000\n"))[0]


def test_speechbrains_json_is_an_object_of_records(folder):
    records = {
        "u1": {"wav": {"file": "{data_root}/a.wav", "start": 1600, "stop": 4000}, "spk_id": "anna"},
        "u2": {"wav": "{data_root}/b.wav", "length": 5.0, "spk_id": "ben"},
    }
    (path := folder / "train.json").write_text(json.dumps(records, indent=2))
    clips, _ = checked(path, remap={"{data_root}": folder})
    assert [(clip["line"], clip["seconds"], clip["speaker"]) for clip in clips] == [(2, 0.15, "anna"), (10, 5, "ben")]


def test_a_point_that_may_part_thousands_of_milliseconds_is_never_guessed(folder):
    assert "'1.250'" in segments(table(folder, "path;start_ms;end_ms\na.wav;1.250;3.500\n"))[0]
