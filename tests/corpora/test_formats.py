import gzip
import io
import json
import os
import random
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import checked, corpus, jsonl, sound, vocoder, write

from vocoderlib.config.data import Source
from vocoderlib.corpora import read_corpus
from vocoderlib.errors import DataError


def rows(path, *columns, **options):
    table = read_corpus(Source(path=path, **options)).to_pylist()
    return [
        tuple(
            os.path.relpath(row[name], os.path.dirname(path)) if name == "path" and row[name] else row[name]
            for name in columns
        )
        for row in table
    ]


def test_every_bad_json_line_is_reported_with_its_number(tmp_path):
    good = '{"audio_filepath": "é.wav", "duration": 1}'
    lines = [
        "\ufeff" + good,
        "",
        good + good,
        "[1]",
        '{"duration": 1}',
        '{"audio_filepath": "a.wav", "duration": "long"}',
        "[" * 10**5,
        good,
    ]
    (path := tmp_path / "m.json").write_bytes("\r\n".join(lines).encode())
    assert rows(path, "line", "code") == [(1, None), *[(line, "bad_row") for line in range(3, 8)], (8, None)]
    assert rows(path, "path")[0] == ("é.wav",)


CLEAN = [("wavs/a.wav", 0.25, 1.5, "7"), ("wavs/b c.wav", 2.0, 0.5, "8")]
SAVED = {
    "plain.csv": "path,offset,duration,speaker\nwavs/a.wav,0.25,1.5,7\nwavs/b c.wav,2,0.5,8\n",
    "titled.csv": "My corpus, 2026,,\n,,,\n Audio FilePath ,OFFSET,Duration (s),Speaker ID\n\n"
    '"wavs/a.wav",0.25,1.5,7\n,,,\nwavs/b c.wav,2,0.5,8,,\n',
    "german.csv": "sep=;\r\npath;offset;duration;speaker\r\nwavs\\a.wav;0,250;1,500;7\r\nwavs\\b c.wav;2;0,5;8\r\n",
    "ends.tsv": 'text\tfile\tstart\tend\tspk\n"Hello\t./wavs/a.wav\t0.25\t1.75\t7\nbye"\twavs/b c.wav\t2\t2.5\t8',
    "multiline.csv": 'path,text,offset,duration,speaker\nwavs/a.wav,"one,\ntwo",0.25,1.5,7\n'
    'wavs/b c.wav,"open, and never closed,2,0.5,8\n',
    "strings.jsonl": '{"audio_filepath":"wavs/a.wav","offset":"0.25","duration":"1,5","speaker":7}\n'
    '{"Audio_Filepath":"wavs/b c.wav","offset":2,"duration":0.5,"speaker":"8","snr":NaN}',
    "array.json": json.dumps(
        [dict(zip(["audio", "offset", "duration", "speaker"], row, strict=True)) for row in CLEAN], indent=2
    ),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gzip"])
@pytest.mark.parametrize("name", SAVED)
def test_saved_forms_give_the_same_clips(tmp_path, name, encoding):
    path = tmp_path / (f"{name}.gz" if encoding == "gzip" else name)
    path.write_bytes(gzip.compress(SAVED[name].encode()) if encoding == "gzip" else SAVED[name].encode(encoding))
    assert rows(path, "path", "offset", "duration", "speaker", "code") == [(*row, None) for row in CLEAN]


def test_an_ambiguous_number_is_named_and_never_guessed(tmp_path):
    (path := tmp_path / "m.csv").write_text('path,offset\na.wav,"1,234"\n')
    assert "'1,234'" in rows(path, "message")[0][0]


def test_numbers_with_no_header_are_refused(tmp_path):
    (path := tmp_path / "m.csv").write_text("a.wav,0.5,1.5\nb.wav,2.5,1.5\n")
    with pytest.raises(DataError, match=r"m\.csv:1.*header"):
        rows(path)


def test_a_path_in_another_encoding_is_rejected(tmp_path):
    (path := tmp_path / "m.csv").write_bytes("path\ncafé.wav\n".encode("cp1252"))
    assert "UTF-8" in rows(path, "message")[0][0]


def test_ljspeech_lists_of_any_width_and_with_stray_quotes(tmp_path):
    for name in ("wavs/a.wav", "wavs/b.FLAC", "wav/c.wav"):
        write(tmp_path / name, sound(0))
    (path := tmp_path / "metadata.csv").write_text('Title row\na|"hi\nb|hi, you|hi"\nwav/c.wav|spk|hi\ngone|x\n')
    assert rows(path, "path", "line") == [("wavs/a.wav", 2), ("wavs/b.FLAC", 3), ("wav/c.wav", 4), ("wavs/gone.wav", 5)]


def test_a_list_with_no_header_may_name_speakers(tmp_path):
    (path := tmp_path / "metadata.csv").write_text("wav/c.wav|p1|hi there\nwavs/a.wav|p2|so | long\n")
    assert rows(path, "speaker") == [("p1",), ("p2",)]


def test_common_voice(tmp_path):
    write(tmp_path / "clips/x.mp3", sound(0))
    (path := tmp_path / "validated.tsv").write_text(
        'client_id\tpath\tsentence\tup_votes\nabc\tx.mp3\t"Open\t2\ndef\tx.mp3\tfile\t1\n'
    )
    assert rows(path, "path", "speaker") == [("clips/x.mp3", "abc"), ("clips/x.mp3", "def")]


@pytest.mark.parametrize("seed", range(20))
def test_no_transcript_adds_or_swallows_a_row(tmp_path, seed):
    chance = random.Random(seed)
    delimiter = chance.choice(",;\t|")
    texts = ["".join(chance.choices("ab \"',;|\\é", k=chance.randrange(12))) for _ in range(30)]
    (path := tmp_path / "m.csv").write_text(
        "\n".join([f"path{delimiter}text", *(f"{n}.wav{delimiter}{text}" for n, text in enumerate(texts))])
    )
    assert rows(path, "path", "code") == [(f"{n}.wav", None) for n in range(30)]


def test_relative_paths_never_start_at_the_current_folder(tmp_path, monkeypatch):
    write(tmp_path / "elsewhere/wavs/a.wav", sound(0))
    monkeypatch.chdir(tmp_path / "elsewhere")
    path = jsonl(tmp_path / "m.json", [{"audio_filepath": "wavs/a.wav"}])
    assert [(found["code"], found["path"]) for found in checked(path)[1]] == [("missing", str(tmp_path / "wavs/a.wav"))]
    assert f"audio_dir: {tmp_path / 'elsewhere'}" in vocoder("check", path, status=1).stderr
    assert not checked(path, audio_dir=tmp_path / "elsewhere")[1]


def test_a_moved_corpus_is_told_its_remap(tmp_path):
    corpus(tmp_path / "audio", 3)
    path = jsonl(tmp_path / "m.json", [{"audio_filepath": f"/old/disk/audio/000{n}.wav"} for n in range(3)])
    assert f"remap: {{'/old/disk': {tmp_path}}}" in vocoder("check", path, status=1).stderr
    vocoder("check", path, "--remap", f"/old/disk={tmp_path}")


def test_several_manifests_and_globs(tmp_path):
    for name in ("a1", "a2", "b[1]"):
        jsonl(tmp_path / f"{name}.json", [{"audio_filepath": f"{name}.wav"}])
    assert len(read_corpus(Source(path=[tmp_path / "a*.json", tmp_path / "b[1].json"]))) == 3


def test_folders(tmp_path):
    names = [
        "B.WAV",
        "LibriTTS/19/198/19_198_0.wav",
        "s1/001.wav",
        "s2/001.wav",
        "train/103/1240/103-1240-0.flac",
        "train_ride.wav",
        "wav48/p225/p225_001_mic1.flac",
    ]
    for name in [*names, "._a.wav", "__MACOSX/x.wav", ".cache/y.wav"]:
        write(tmp_path / "c" / name, sound(0))
    (tmp_path / "c/s1/loop").symlink_to(tmp_path / "c")
    speakers = [None, "19", "s1", "s2", "103", None, "p225"]
    assert rows(tmp_path / "c", "path", "speaker") == [
        (f"c/{name}", speaker) for name, speaker in zip(names, speakers, strict=True)
    ]
    assert "skipped 3 hidden" in vocoder("check", tmp_path / "c").stderr


def test_kaldi_segments_speakers_and_refused_commands(tmp_path):
    write(tmp_path / "my rec.wav", sound(0, 3))
    (tmp_path / "wav.scp").write_text(f"r1 my rec.wav\nr2 touch {tmp_path}/ran |\n")
    (tmp_path / "segments").write_text("u1 r1 0.5 1.5\nu2 r1 2 -1\nu3 r2 0 1\nu4 r9 0 1\nu5 r1 2 1\n")
    (tmp_path / "utt2spk").write_text("u1 anna\nu2 ben\n")
    clips, _ = checked(tmp_path)
    assert [(clip["seconds"], clip["speaker"], clip["code"]) for clip in clips] == [
        (1, "anna", None),
        (1, "ben", None),
        (None, None, "command_source"),
        (None, None, "bad_row"),
        (None, None, "bad_row"),
    ]
    assert not (tmp_path / "ran").exists()


def pack(path, members, mode="w"):
    with tarfile.open(path, mode) as tar:
        for name, content in members.items():
            (info := tarfile.TarInfo(name)).size = len(content)
            tar.addfile(info, io.BytesIO(content))
    return path


@pytest.fixture
def plain(tmp_path):
    """Three files' bytes, and the hashes of their samples."""
    folder = corpus(tmp_path / "plain", 3)
    return [path.read_bytes() for path in sorted(folder.iterdir())], [clip["content"] for clip in checked(folder)[0]]


@pytest.mark.parametrize("suffix", ["tar", "tar.gz"])
def test_webdataset(tmp_path, plain, suffix):
    members = {
        "a/1.wav": plain[0][0],
        "a/1.json": b'{"speaker_id": 5}',
        "b/1.wav": plain[0][1],
        "../../up.wav": plain[0][2],
    }
    clips, findings = checked(path := pack(tmp_path / f"x.{suffix}", members, "w:gz" if "gz" in suffix else "w"))
    assert ([clip["content"] for clip in clips], clips[0]["speaker"], findings) == (plain[1], "5", [])
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert "broken_archive" in {found["code"] for found in checked(path)[1]}


def test_nemo_tarred(tmp_path, plain):
    (folder := tmp_path / "tarred").mkdir()
    pack(folder / "audio_0.tar", {"x.wav": plain[0][0]})
    pack(folder / "audio_1.tar", {"x.wav": plain[0][1]})
    entries = [
        ("x.wav", 1, {}),
        ("x.wav", 0, {}),
        ("x-sub1.wav", 0, {"offset": 0.1, "duration": 0.2}),
        ("y.wav", 2, {}),
    ]
    jsonl(
        folder / "tarred_audio_manifest.json",
        [{"audio_filepath": name, "shard_id": shard, **rest} for name, shard, rest in entries],
    )
    clips, _ = checked(folder)
    assert [clip["content"] for clip in clips[:2]] == plain[1][1::-1]
    assert (clips[2]["seconds"], clips[3]["code"]) == (0.2, "missing")


def test_parquet_with_embedded_audio_or_paths(tmp_path, plain):
    embedded = pa.table(
        {"audio": [{"path": "x.wav", "bytes": content} for content in plain[0]], "speaker_id": [1, 2, 3]}
    )
    pq.write_table(embedded, tmp_path / "embedded.parquet", row_group_size=2)
    named = pa.array([{"path": f"plain/000{n}.wav", "bytes": None} for n in range(3)], embedded["audio"].type)
    pq.write_table(pa.table({"audio": named, "speaker_id": [1, 2, 3]}), tmp_path / "paths.parquet")
    for name in ("embedded", "paths"):
        clips, _ = checked(tmp_path / f"{name}.parquet")
        assert [(clip["content"], clip["speaker"]) for clip in clips] == list(zip(plain[1], "123", strict=True))


def test_transcripts_are_never_headers_or_comments(tmp_path):
    for name in ("c0", "#1", "c2"):
        write(tmp_path / f"wavs/{name}.wav", sound(0))
    (path := tmp_path / "metadata.csv").write_text(
        "c0|打开这个file\n#1|Hi\nc2|It takes images, text, audio, and video.\n"
    )
    assert rows(path, "path") == [("wavs/c0.wav",), ("wavs/#1.wav",), ("wavs/c2.wav",)]


def test_quotes_in_two_transcripts_do_not_join_their_rows(tmp_path):
    (path := tmp_path / "m.tsv").write_text('path\tsentence\tage\nc0.wav\t"Hello\nc1.wav\tmid\nc2.wav\tthere"\n')
    assert len(rows(path)) == 3


def test_a_list_that_starts_with_the_transcript_is_refused(tmp_path):
    write(tmp_path / "wavs/c0.wav", sound(0))
    (path := tmp_path / "metadata.csv").write_text("Hello there|c0\n")
    with pytest.raises(DataError, match="no column names audio"):
        rows(path)


def test_a_row_that_lacks_its_end_time_is_rejected(tmp_path):
    (path := tmp_path / "m.csv").write_text("path,start,stop\na.wav,1,3\na.wav,4\n")
    assert rows(path, "duration", "code") == [(2, None), (None, "bad_row")]


def test_times_in_frames_are_refused(tmp_path):
    (path := tmp_path / "m.csv").write_text("path,start_frame,end_frame\na.wav,1000,3000\n")
    with pytest.raises(DataError, match="not in seconds"):
        rows(path)


@pytest.fixture
def two_speakers(tmp_path):
    for speaker in range(2):
        corpus(tmp_path / f"s{speaker}", 2, first=2 * speaker)
    return tmp_path


@pytest.mark.parametrize("pattern", ["*", "*/*.wav"])
def test_globs_keep_speakers(two_speakers, pattern):
    assert rows(two_speakers / pattern, "speaker") == [("s0",), ("s0",), ("s1",), ("s1",)]


def test_a_shells_glob_is_one_corpus(two_speakers):
    assert len(json.loads(vocoder("check", *two_speakers.glob("*/*.wav"), "--json").stdout)["corpora"]) == 1
