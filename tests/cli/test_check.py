import json

import pandas as pd
import pytest
from support import corpus, jsonl, sound, vocoder, write


@pytest.fixture
def one_missing(tmp_path):
    corpus(tmp_path, 2)
    return jsonl(tmp_path / "m.json", [{"audio_filepath": f"000{n}.wav", "duration": 0.5} for n in range(3)])


def test_check_prints_one_json_object(one_missing):
    result = json.loads(vocoder("check", one_missing, "--json", status=1).stdout)
    assert (result["accepted"], result["rejected"], result["seconds"]) == (2, 1, 1.0)
    (finding,) = [finding for finding in result["findings"] if finding["severity"] != "warning"]
    assert (finding["line"], finding["severity"], finding["code"]) == (3, "error", "missing")


def test_check_writes_nothing(tmp_path, one_missing):
    before = sorted(tmp_path.rglob("*"))
    vocoder("check", one_missing, status=1, cwd=tmp_path)
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(("flags", "listed"), [([], 10), (["--all"], 12)])
def test_check_lists_ten_findings_of_a_kind_unless_asked_for_all(tmp_path, flags, listed):
    path = jsonl(tmp_path / "m.json", [{"audio_filepath": f"{n}.wav"} for n in range(12)])
    printed = vocoder("check", path, *flags, status=1).stdout
    assert printed.count("error: ") == listed
    assert ("... and 2 more [missing]" in printed) == (listed == 10)


@pytest.fixture
def messy(tmp_path):
    """A list of a good clip, its copy, one with an offset, a missing one and a segment."""
    corpus(tmp_path / "wavs", 2, seconds=1)
    write(tmp_path / "wavs/offset.wav", sound(5) + 0.1)
    rows = [{"audio_filepath": f"wavs/{name}.wav"} for name in ("0000", "0000", "offset", "gone", "0001")]
    rows[0] |= {"text": "Grüße", "speaker": 7, "tags": {"mood": ["calm"]}}
    rows[4] |= {"offset": 0.25, "duration": 0.5, "speaker": "=cmd()"}
    return jsonl(tmp_path / "m.json", rows)


def test_keep_writes_the_clips_that_are_left_with_their_own_fields(tmp_path, messy):
    kept = tmp_path / "out/kept.json"
    arguments = ["check", messy, "--drop", "duplicate", "dc_offset", "--keep", kept, "--json"]
    result = json.loads(vocoder(*arguments, status=1).stdout)
    assert (result["accepted"], result["filtered"], result["rejected"]) == (2, 2, 1)
    first, second = (str(tmp_path / f"wavs/000{number}.wav") for number in range(2))
    assert [json.loads(line) for line in kept.read_text().splitlines()] == [
        {"audio_filepath": first, "duration": 1, "text": "Grüße", "speaker": 7, "tags": {"mood": ["calm"]}},
        {"audio_filepath": second, "duration": 0.5, "offset": 0.25, "speaker": "=cmd()"},
    ]
    assert json.loads(vocoder("check", kept, "--json").stdout)["seconds"] == 1.5


@pytest.mark.parametrize(("name", "read"), [("t.csv", pd.read_csv), ("t.parquet", pd.read_parquet)])
def test_table_has_every_clip_and_measurement(tmp_path, messy, name, read):
    vocoder("check", messy, "--drop", "duplicate", "--table", tmp_path / name, status=1)
    table = read(tmp_path / name)
    assert list(table.status) == ["kept", "filtered", "kept", "rejected", "kept"]
    assert "dc_offset" in table.findings[2].split() and table["mean"][2] == pytest.approx(0.1, abs=0.01)
    assert table[["snr", "speech_share", "bandwidth", "quality"]].drop(3).notna().all(axis=None)
    assert table.speaker[4] == ("'=cmd()" if name == "t.csv" else "=cmd()")


@pytest.mark.parametrize(("option", "name"), [("--keep", "k.json"), ("--table", "t.csv"), ("--table", "t.parquet")])
def test_check_replaces_its_own_files_and_no_others(tmp_path, clips, option, name):
    arguments = ["check", clips, "--no-quality", option, output := tmp_path / name]
    for _ in range(2):
        vocoder(*arguments)
    output.write_bytes(mine := b"mine\n" + output.read_bytes()[:-1])
    assert "--force" in vocoder(*arguments, status=2).stderr and output.read_bytes() == mine


def test_keep_never_replaces_the_manifest_that_is_checked(messy):
    before = messy.read_bytes()
    for path in (messy, messy.with_name("m*.json")):
        vocoder("check", path, "--keep", messy, "--force", status=2)
    assert messy.read_bytes() == before


def test_the_table_has_the_warnings_of_clips_that_a_shells_glob_excluded(tmp_path, messy):
    excluded = [tmp_path / "wavs/offset.wav", tmp_path / "wavs/0001.wav"]
    vocoder("check", messy, "--exclude", *excluded, "--table", tmp_path / "t.csv", "--no-quality", status=1)
    table = pd.read_csv(tmp_path / "t.csv")
    assert list(table.status) == ["kept", "kept", "filtered", "rejected", "filtered"]
    assert table.findings[2].split()[:2] == ["excluded", "dc_offset"]
