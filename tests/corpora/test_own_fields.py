"""What each row held besides its audio's place and length."""

import datetime
import json
import tarfile

import lhotse
import pyarrow as pa
import pyarrow.parquet as pq
from support import corpus, jsonl, sound, write

from vocoderlib.config.data import Source
from vocoderlib.corpora import read_corpus, read_sources


def fields(path, **options):
    table = read_corpus(Source(path=path, **options), with_fields=True)
    assert table.drop_columns("fields") == read_corpus(Source(path=path, **options))
    return [json.loads(text or "{}") for text in table["fields"].to_pylist()]


def test_json_keeps_every_other_key_with_its_type(tmp_path):
    own = {"text": "é", "speaker": 7, "file": "source.mp3", "tags": [1, {"a": None}], "checked": True}
    path = jsonl(tmp_path / "m.json", [{"audio_filepath": "a.wav", "start": 1, "end": 2, "duration": 1} | own])
    assert fields(path) == [own]


def test_a_tarred_manifest_keeps_its_keys(tmp_path):
    with tarfile.open(tmp_path / "audio_0.tar", "w") as tar:
        tar.add(write(tmp_path / "a.wav", sound(0)), "a.wav")
    path = jsonl(tmp_path / "tarred_audio_manifest.json", [{"audio_filepath": "a.wav", "text": "hi"}])
    assert fields(path) == [{"text": "hi"}]


def test_a_table_keeps_its_named_columns_and_whole_transcripts(tmp_path):
    (path := tmp_path / "m.csv").write_text("path,text,duration,age\na.wav,one, two,1.5,30\n")
    assert fields(path) == [{"text": "one, two", "age": "30"}]


def test_ljspeech_has_two_texts(tmp_path):
    (path := tmp_path / "metadata.csv").write_text("LJ1|In 1850.|In eighteen fifty.\n")
    assert fields(path) == [{"text": "In 1850.", "normalized_text": "In eighteen fifty."}]


def test_kaldi_gives_text_and_speaker(tmp_path):
    (tmp_path / "wav.scp").write_text("u1 a.wav\nu2 b.wav\n")
    (tmp_path / "text").write_text("u1 hi there\n")
    (tmp_path / "utt2spk").write_text("u1 anna\nu2 ben\n")
    assert fields(tmp_path) == [{"id": "u1", "text": "hi there", "speaker": "anna"}, {"id": "u2", "speaker": "ben"}]


def test_a_cut_gives_what_its_supervisions_say(tmp_path):
    cut = lhotse.Recording.from_file(write(tmp_path / "a.wav", sound(0, 2))).to_cut()
    cut.supervisions = [
        lhotse.SupervisionSegment(text, "a", start, 0.5, text=text, speaker=text, language="en", custom={"n": 1})
        for start, text in [(0, "one"), (1, "two")]
    ]
    cut.target_audio, cut.origin = cut.recording, "radio"
    lhotse.CutSet.from_cuts([cut]).to_file(path := tmp_path / "cuts.jsonl")
    shared = {"origin": "radio", "language": "en", "n": 1}
    assert fields(path) == [shared | {"text": "one two"}]
    assert fields(path, trim_to_supervisions=True) == [shared | {"text": n, "speaker": n} for n in ("one", "two")]


def test_parquet_keeps_its_plain_columns(tmp_path):
    row = {"audio": {"path": "a.wav", "bytes": b"RIFF"}, "image": b"x", "start": 9.0, "day": datetime.date(2020, 1, 2)}
    pq.write_table(pa.Table.from_pylist([row | {"n": n} for n in range(3)]), tmp_path / "m.parquet", row_group_size=2)
    assert fields(tmp_path / "m.parquet") == [{"day": "2020-01-02", "n": n} for n in range(3)]


def test_parquet_may_hold_nothing_but_audio(tmp_path):
    pq.write_table(pa.table({"path": ["a.wav", "b.wav"]}), tmp_path / "m.parquet")
    assert fields(tmp_path / "m.parquet") == [{}, {}]


def test_a_folders_files_have_none(tmp_path):
    manifest = jsonl(tmp_path / "m.json", [{"audio_filepath": "a.wav", "text": "hi"}])
    sources = [("a", "train", Source(path=corpus(tmp_path / "a", 1))), ("b", "train", Source(path=manifest))]
    assert read_sources(sources, with_fields=True)["fields"].to_pylist() == [None, '{"text": "hi"}']
