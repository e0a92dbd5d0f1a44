"""Parquet rows whose audio is a list of samples, a file's bytes or a path."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import RATE, checked, corpus, sound, write

from vocoderlib.audio.decode import read_audio, with_stream
from vocoderlib.audio.embedded import Containers
from vocoderlib.config.data import Source
from vocoderlib.corpora import read_corpus
from vocoderlib.errors import DataError

SOUNDS = [sound(number, 0.1) for number in range(3)]
PCM = [np.round(audio * 32768).astype(np.int64) for audio in SOUNDS]


def saved(folder, columns, **options):
    pq.write_table(pa.table(columns), folder / "data.parquet", **{"row_group_size": 2} | options)
    return folder / "data.parquet"


def rows(path, **options):
    return read_corpus(Source(path=path, **options)).to_pylist()


def decoded(path, **options):
    return [read_audio(row, RATE) for row in rows(path, **options)]


def structs(arrays, rate=RATE):
    return [{"array": array, "path": "gone.wav", "sampling_rate": rate} for array in arrays]


def lists(arrays, kind):
    return pa.array([array.tolist() for array in arrays], kind)


LAYOUTS = {
    "struct": {"audio": structs(SOUNDS)},
    "struct of doubles": {"audio": structs(audio.tolist() for audio in SOUNDS)},
    "struct beside its rate": {"audio": [{"array": audio} for audio in SOUNDS], "sample_rate": [RATE] * 3},
    "flattened struct": {"audio.array": SOUNDS, "audio.sampling_rate": [RATE] * 3},
    "bare list": {"audio": SOUNDS, "rate": [4.5] * 3, "sampling_rate": [RATE] * 3},
    "bare list beside a path": {"Waveform": SOUNDS, "path": ["gone.wav"] * 3, "SR": [float(RATE)] * 3},
    "large list": {"wav": lists(SOUNDS, pa.large_list(pa.float32())), "sr": [str(RATE)] * 3},
    "fixed size": {"wav": lists(SOUNDS, pa.list_(pa.float32(), len(SOUNDS[0]))), "sr": [RATE] * 3},
    "int16": {"audio": structs(pcm.astype(np.int16) for pcm in PCM)},
    "uint16": {"audio": structs((pcm + 32768).astype(np.uint16) for pcm in PCM)},
    "16 bits in int64": {"audio": structs(PCM)},
    "24 bits in int32": {"audio": structs((pcm << 8).astype(np.int32) for pcm in PCM)},
    "int32": {"audio": structs((pcm << 16).astype(np.int32) for pcm in PCM)},
    "one channel first": {"audio": structs([audio.tolist()] for audio in SOUNDS)},
}


@pytest.mark.parametrize("statistics", [True, False])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_lists_of_samples_give_those_samples(tmp_path, layout, statistics):
    np.testing.assert_array_equal(decoded(saved(tmp_path, LAYOUTS[layout], write_statistics=statistics)), SOUNDS)


def test_samples_are_the_same_clips_as_their_files(tmp_path):
    files, _ = checked(corpus(tmp_path / "files", 3, 0.1))
    clips, _ = checked(saved(tmp_path, {"audio": structs(SOUNDS), "speaker_id": [7, 8, 9], "start": [5.0] * 3}))
    assert [clip["content"] for clip in clips] == [clip["content"] for clip in files]
    assert [(clip["line"], clip["speaker"]) for clip in clips] == [(1, "7"), (2, "8"), (3, "9")]


def test_a_quiet_row_has_the_bit_depth_of_its_column(tmp_path):
    path = saved(tmp_path, {"audio": structs([PCM[0] << 8, PCM[1] << 8, PCM[2]])})
    np.testing.assert_array_equal(decoded(path)[2], SOUNDS[2] / 256)


@pytest.mark.parametrize("axis", [0, 1])
def test_channels_may_be_either_axis(tmp_path, axis):
    path = saved(tmp_path, {"audio": structs([np.stack(SOUNDS[:2], axis).tolist()])})
    np.testing.assert_array_equal(decoded(path, channel=1), [SOUNDS[1]])


def test_each_row_has_its_own_rate_in_any_order(tmp_path):
    path = saved(tmp_path, {"audio": SOUNDS, "sr": [8000, 16000, 48000]})
    with Containers() as containers:
        rates = [with_stream(rows(path)[row], containers, lambda stream: stream.sample_rate) for row in (2, 1, 0, 0, 2)]
    assert rates == [48000, 16000, 8000, 8000, 48000]


def test_audio_field_chooses_among_columns_of_samples(tmp_path):
    path = saved(tmp_path, {"audio": structs(SOUNDS[::-1], 8000), "clean": structs(SOUNDS)})
    np.testing.assert_array_equal(decoded(path, audio_field="clean"), SOUNDS)


def test_a_files_bytes_may_be_a_list(tmp_path):
    content = np.fromfile(write(tmp_path / "a.flac", SOUNDS[0]), np.uint8)
    np.testing.assert_array_equal(decoded(saved(tmp_path, {"audio": [content], "sr": [RATE]})), SOUNDS[:1])


@pytest.mark.parametrize(
    ("array", "rate", "cause"),
    [
        ([[0.1] * 99, [0.1] * 98], RATE, "differ in length"),
        ([[0.1] * 99] * 80, RATE, "no waveform"),
        ([[0.1] * 99], None, "sample rate as None"),
        ([[0.1] * 99], 0, "sample rate as 0"),
        ([[0.1, None] * 50], RATE, "NaN"),
        ([[]], RATE, "no samples"),
    ],
)
def test_a_bad_cell_is_named_and_spares_the_next(tmp_path, array, rate, cause):
    bad, good = rows(saved(tmp_path, {"audio": [array, [SOUNDS[0].tolist()]], "sr": [rate, RATE]}))
    with pytest.raises(DataError, match=cause):
        read_audio(bad, RATE)
    np.testing.assert_array_equal(read_audio(good, RATE), SOUNDS[0])


def test_samples_with_no_rate_are_refused(tmp_path):
    with pytest.raises(DataError, match=r"sample rate of 'audio'.*sampling_rate"):
        rows(saved(tmp_path, {"audio": SOUNDS}))


def test_a_flat_list_of_several_channels_is_refused(tmp_path):
    with pytest.raises(DataError, match=r"data\.parquet:2: 'channels' is 2"):
        rows(saved(tmp_path, {"audio": SOUNDS, "sr": [RATE] * 3, "channels": [1, 2, 2]}))


@pytest.mark.parametrize("options", [{}, {"row_group_size": 1}, {"write_statistics": False}])
@pytest.mark.parametrize(("field", "absent"), [("bytes", None), ("array", None), ("array", [])])
def test_a_row_with_no_audio_is_read_from_its_path(tmp_path, field, absent, options):
    files = sorted(corpus(tmp_path / "wavs", 3, 0.1).iterdir())
    cells = [file.read_bytes() for file in files] if field == "bytes" else [audio.tolist() for audio in SOUNDS]
    cells[1] = absent
    paths = ["gone.wav", "wavs/0001.wav", None]
    audio = [{field: cell, "path": path, "sampling_rate": RATE} for cell, path in zip(cells, paths, strict=True)]
    path = saved(tmp_path, {"audio": audio}, **options)
    np.testing.assert_array_equal(decoded(path), SOUNDS)
    places = [(row["line"], row["member"], row["position"]) for row in rows(path)]
    assert places == [(1, f"audio.{field}", 0), (2, None, None), (3, f"audio.{field}", 2)]


def test_a_column_of_empty_bytes_is_read_from_its_paths(tmp_path):
    path = saved(tmp_path, {"audio": [{"bytes": b"", "path": "a.wav"}]})
    assert rows(path)[0]["path"] == str(tmp_path / "a.wav")


def test_own_fields_follow_their_rows_and_hold_no_samples(tmp_path):
    columns = {"samples": [None, SOUNDS[0]], "path": ["a.wav", None], "sr": [RATE] * 2, "text": ["one", "two"]}
    fields = read_corpus(Source(path=saved(tmp_path, columns)), with_fields=True)["fields"].to_pylist()
    assert list(map(json.loads, fields)) == [{"sr": RATE, "text": "one"}, {"sr": RATE, "text": "two"}]


def test_a_path_among_embedded_rows_starts_at_audio_dir_and_keeps_its_times(tmp_path):
    columns = {"audio": [b"RIFF", None, None], "file": [None, "a.wav", None], "start": [9.0, 1.0, None]}
    found = rows(saved(tmp_path, columns), audio_dir="/disk")
    assert [(row["path"], row["offset"], row["code"]) for row in found] == [
        (str(tmp_path / "data.parquet"), None, None),
        ("/disk/a.wav", 1.0, None),
        (None, None, "bad_row"),
    ]


def test_a_large_row_group_is_never_held_whole(tmp_path):
    count, length = 400, 25_000
    samples = np.random.default_rng(0).random(count * length, np.float32)
    offsets = pa.array(range(0, len(samples) + 1, length), pa.int32())
    columns = {"audio": pa.ListArray.from_arrays(offsets, samples), "sr": [RATE] * count}
    path = saved(tmp_path, columns, row_group_size=count, use_dictionary=False, compression=None)
    before = pa.total_allocated_bytes()
    held = []
    with Containers(lambda: held.append(pa.total_allocated_bytes() - before)) as containers:
        last = with_stream(rows(path)[-1], containers, lambda stream: next(stream.blocks))
    np.testing.assert_array_equal(last[:, 0], samples[-length:])
    assert max(held) < samples.nbytes / 3
