"""Lists as public corpora and toolkits write them."""

import json
import os
import random

import pytest
from support import sound, write

from vocoderlib.config.data import Source
from vocoderlib.corpora import read_corpus
from vocoderlib.errors import DataError
from vocoderlib.prepare.missing_files import missing_files_hint
from vocoderlib.utils.columns import with_columns


def listed(folder, text, files=(), name="list.txt"):
    """The files are empty: only their names count."""
    for file in [*files, name]:
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / file).touch()
    (folder / name).write_text(text)
    return folder / name


def read(path, *columns, **options):
    clips = read_corpus(Source(path=path, **options), with_fields=True).to_pylist()
    for clip in clips:
        clip["path"] = os.path.relpath(clip["path"], path.parent)
        clip["text"] = json.loads(clip["fields"]).get("text")
    return [tuple(clip[name] for name in columns) for clip in clips]


@pytest.mark.parametrize(
    ("line", "speaker", "text"),
    [
        ("a.wav|Some text.|102", "102", "Some text."),
        ("a.wav|102|Some text.", "102", "Some text."),
        ("a|Some text.|102", "102", "Some text."),
        ("a.wav|Hello|102", "102", "Hello"),
        ("a.wav|p1|Hello", "p1", "Hello"),
        ("a.wav|今天天气很好。|7", "7", "今天天气很好。"),
        ("a.wav|Mary Ann|Some text.", "Mary Ann", "Some text."),
        ("a.wav|Some text.|Mary Ann", "Mary Ann", "Some text."),
        ("a.wav|anna|EN|Some text.", "anna", "Some text."),
        ("a.wav|Some text.|en|anna", "anna", "Some text."),
        ("a.wav|Dr. No.|Doctor No.", None, "Dr. No."),
        ("a|Yes|yes", None, "Yes"),
        ("a.wav|mels/a.npy|Some text.", None, "Some text."),
        ("a|anna|{S AH1 M}|some text", "anna", "some text"),
        ("102|a.wav|Some text.", "102", "Some text."),
        ("Some text.\ta.wav", None, "Some text."),
        ("anna,Some text.,a.wav", "anna", "Some text."),
        ('a|"Yes," he said.', None, '"Yes," he said.'),
        ("a SOME TEXT, AND MORE", None, "SOME TEXT, AND MORE"),
    ],
)
def test_columns_are_told_by_what_they_hold(tmp_path, line, speaker, text):
    assert read(listed(tmp_path, line, ["a.wav"]), "path", "speaker", "text") == [("a.wav", speaker, text)]


@pytest.mark.parametrize("seed", range(20))
def test_the_order_of_the_columns_does_not_matter(tmp_path, seed):
    chance = random.Random(seed)
    speakers = chance.choice([["7", "102"], ["anna", "ben"], ["Mary Ann", "John Smith"], ["p225", "p226"]])
    words = ["file", "text", "audio", "12", "stop", "Yes", "the"]
    rows = [
        (f"wav/{number}.wav", chance.choice(speakers), " ".join(chance.choices(words, k=chance.randint(1, 9))))
        for number in range(30)
    ]
    order, delimiter = chance.sample(range(3), 3), chance.choice("|\t;,")
    lines = [delimiter.join(row[at] for at in order) for row in [("Datei", "Wer", "Was"), *rows][seed % 2 :]]
    assert read(listed(tmp_path, "\n".join(lines)), "path", "speaker", "text") == rows


@pytest.mark.parametrize(
    "text",
    [
        "fname,transcription,spk\na1.wav,Some text.,anna",
        "utt|words|reader\na1|Some text.|anna",
        "My corpus\n\nsentence;clip;gender;speaker\nSome text.;a1;f;anna",
        "ID,clip,spk_id\nu1,a1.wav,anna",
        "0,1,2\na1.wav,Some text.,anna",
        "audio,speaker\na1,anna",
    ],
)
def test_a_header_is_told_by_its_not_being_data(tmp_path, text):
    assert read(listed(tmp_path, text, ["a1.wav", "audio.wav"]), "path", "speaker") == [("a1.wav", "anna")]


@pytest.mark.parametrize("word", ["file", "text", "Hello"])
def test_the_row_of_a_missing_file_is_no_header(tmp_path, word):
    assert read(listed(tmp_path, f"a1|{word}\na2|yes", ["a2.wav"]), "path") == [("wavs/a1.wav",), ("a2.wav",)]


def test_two_columns_of_audio_need_a_choice(tmp_path):
    path = listed(tmp_path, "noisy,clean\nn/a.wav,c/a.wav")
    with pytest.raises(DataError, match=r"list\.txt:1: .*`audio_field` to one of noisy, clean"):
        read(path)
    assert read(path, "path", audio_field="clean") == [("c/a.wav",)]


@pytest.mark.parametrize(
    "text",
    [
        "a.wav 0.5 1.5 hi",
        "a.wav:0:48000",
        "a.wav|0|48000",
        "a.wav|1|3|Hi.\na.wav|4|6|So.",
        "a.wav,0,1.5\nb.wav,2,3",
        "clip,von,bis\na.wav,0.5,2",
    ],
)
def test_numbers_that_could_be_times_need_names(tmp_path, text):
    with pytest.raises(DataError, match="could be offsets or durations"):
        read(listed(tmp_path, text))


def test_a_column_that_holds_the_files_lengths_is_the_duration(tmp_path):
    write(tmp_path / "book/a.wav", sound(0, 1.5))
    assert read(listed(tmp_path, "book/a.wav|In 1850.|In eighteen fifty.|1.50"), "duration", "speaker") == [(1.5, None)]


def test_fairseqs_paths_start_at_the_root_on_its_first_line(tmp_path):
    path = listed(tmp_path, f"{tmp_path}/audio\ns1/a.flac\t16000\nb.flac\t8000", ["audio/s1/a.flac"], "lists/train.tsv")
    assert read(path, "path", "line", "text") == [("../audio/s1/a.flac", 2, None), ("../audio/b.flac", 3, None)]


def test_a_root_may_be_relative(tmp_path):
    assert read(listed(tmp_path, "audio\na.flac\t16000", ["audio/a.flac"]), "path") == [("audio/a.flac",)]


def test_a_root_that_has_moved_is_replaced(tmp_path):
    path = listed(tmp_path, "/old/audio\ns1/a.flac\t16000", ["new/s1/a.flac"])
    assert read(path, "path", audio_dir=tmp_path / "new") == [("new/s1/a.flac",)]
    assert read(path, "path", remap={"/old/audio": tmp_path / "new"}) == [("new/s1/a.flac",)]
    assert read(path.rename(tmp_path / "new/train.tsv"), "path") == [("s1/a.flac",)]


CORPORA = {
    "AISHELL-3": ("S011.wav\t你 ni3\nS021.wav\t好 hao3", {"wav/S01/S011.wav": "S01", "wav/S02/S021.wav": "S02"}),
    "MLS": ("7_1_000\tone two\n9_4_000\tthree", {"audio/7/1/7_1_000.flac": "7", "audio/9/4/9_4_000.opus": "9"}),
    "JSUT": ("BASIC_0001:水を:買う。\nBASIC_0002:木曜日", {"wav/BASIC_0001.wav": None, "wav/BASIC_0002.wav": None}),
    "FastSpeech 2": ("01|anna|{HH AY1}|hi\n01|ben|{N OW1}|no", {"raw/anna/01.wav": "anna", "raw/ben/01.wav": "ben"}),
    "ids alone": ("p1_001\np2_001", {"wav48/p1/p1_001.wav": "p1", "wav48/p2/p2_001.wav": "p2"}),
    "a header": ("file,text\na.wav,Hi.\nb.wav,No.", {"s1/a.wav": "s1", "s2/b.wav": "s2"}),
}  # fmt: skip


@pytest.mark.parametrize("name", CORPORA)
def test_bare_ids_are_found_in_subfolders(tmp_path, name):
    text, speakers = CORPORA[name]
    assert read(listed(tmp_path, text, speakers), "path", "speaker") == list(speakers.items())


def test_an_id_that_two_files_have_is_rejected(tmp_path):
    path = listed(tmp_path, "a1|Hi.\na2|No.", ["s1/a1.wav", "s2/a1.wav", "s2/a2.wav"])
    first, second = read(path, "code", "message")
    assert (first[0], second) == ("bad_row", (None, None))
    assert "'a1' could be s1/a1.wav or s2/a1.wav" in first[1]


def test_another_speakers_file_never_stands_in_for_a_missing_one(tmp_path):
    path = listed(tmp_path, "01|anna|Hi.\n01|ben|No.", ["anna/01.wav", "ben/02.wav"])
    assert read(path, "path") == [("anna/01.wav",), ("wavs/01.wav",)]


def test_a_file_missing_from_wavs_is_not_sought_elsewhere(tmp_path):
    path = listed(tmp_path, "a1|Hi.\na2|No.", ["wavs/a1.wav", "synthesised/a1.wav", "synthesised/a2.wav"])
    assert read(path, "path") == [("wavs/a1.wav",), ("wavs/a2.wav",)]


def test_ids_whose_audio_is_elsewhere_are_told_its_folder(tmp_path):
    files = [f"raw_data/{speaker}/{speaker}{number}.wav" for speaker in ("anna", "ben") for number in range(3)]
    lines = [f"{file[:-4].split('/')[2]}|{file.split('/')[1]}|{{HH AY1}}|hi" for file in files]
    path = listed(tmp_path, "\n".join(lines), files, "preprocessed_data/corpus/train.txt")
    clips = read_corpus(Source(path=path))
    clips = with_columns(clips, code=["missing"] * len(clips))
    assert f"`audio_dir: {tmp_path / 'raw_data'}`" in missing_files_hint(clips, Source(path=path))


@pytest.mark.parametrize("name", ["Smith, John/a.wav", "books/One, two; three/a.wav", "my take.wav"])
def test_a_bare_path_may_hold_delimiters(tmp_path, name):
    assert read(listed(tmp_path, name, [name]), "path") == [(name,)]


def test_a_short_title_is_no_header_of_one_column(tmp_path):
    path = listed(tmp_path, "Corpus\na.wav|Some text.|7\nEnd")
    assert read(path, "path", "speaker", "code")[0] == ("a.wav", "7", None)
