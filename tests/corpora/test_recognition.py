"""Which format reads a path, and how a new one joins."""

import json
import os
import shutil
from pathlib import Path

import pytest
from support import corpus, jsonl, sound, vocoder, write

import vocoderlib
from vocoderlib.config.data import Source
from vocoderlib.corpora import read_corpus
from vocoderlib.errors import ConfigError, DataError

PLAYLIST_FORMAT = """
from vocoderlib.corpora.formats import CorpusFormat, RecognisedBy
from vocoderlib.corpora.text import numbered_lines


def _recognises(manifest):
    return manifest.opening.startswith("[playlist]")


def _read(manifest):
    return manifest.tables(
        {"line": number, "path": manifest.resolve_one(line.partition("=")[2])}
        for number, line in numbered_lines(manifest.location)
        if line.startswith("File")
    )


FORMAT = CorpusFormat(read=_read, recognised_by=RecognisedBy.CONTENT, recognises_file=_recognises)
"""


@pytest.fixture(scope="module")
def with_playlists(tmp_path_factory):
    """The environment of a copy of the package that has gained one file."""
    site = tmp_path_factory.mktemp("site")
    shutil.copytree(Path(vocoderlib.__file__).parent, site / "vocoderlib")
    (site / "vocoderlib/corpora/formats/playlist.py").write_text(PLAYLIST_FORMAT)
    return os.environ | {"PYTHONPATH": str(site)}


def test_a_format_in_one_new_file_is_recognised(tmp_path, with_playlists):
    path = corpus(tmp_path, 3) / "songs.pls"
    path.write_text("[playlist]\nFile1=0000.wav\nFile2=0002.wav\nNumberOfEntries=2\n")
    result = json.loads(vocoder("check", path, "--json", env=with_playlists).stdout)
    assert (result["accepted"], result["rejected"]) == (2, 0)


def test_a_format_in_one_new_file_can_be_named(tmp_path, with_playlists):
    path = corpus(tmp_path, 3) / "headless.txt"
    path.write_text("File1=0001.wav\n")
    result = json.loads(vocoder("check", path, "--format", "playlist", "--json", env=with_playlists).stdout)
    assert (result["accepted"], result["rejected"]) == (1, 0)


def test_an_unknown_format_in_a_config_is_refused_with_its_line(tmp_path):
    (config := tmp_path / "a.yaml").write_text("corpora:\n  a:\n    path: x\n    format: kaldy\n")
    with pytest.raises(ConfigError, match=r"a\.yaml:4: corpora\.a\.format: unknown format 'kaldy'.*'kaldi'"):
        vocoderlib.load_config(config)


def test_an_unknown_format_is_refused_before_the_path_is_read(tmp_path):
    said = vocoder("check", tmp_path / "absent", "--format", "xyz", status=2).stderr
    assert "unknown format 'xyz': choose from folder, json, jsonl, kaldi" in said


@pytest.mark.parametrize("name", ["json", "jsonl"])
def test_json_has_two_names(tmp_path, name):
    path = jsonl(tmp_path / "m.scp", [{"audio_filepath": "a.wav"}])
    assert read_corpus(Source(path=path, format=name))["path"].to_pylist() == [str(tmp_path / "a.wav")]


def test_a_named_format_overrides_what_a_folder_looks_like(tmp_path):
    (corpus(tmp_path, 3) / "wav.scp").write_text("a 0000.wav\n")
    assert [len(read_corpus(Source(path=tmp_path, format=name))) for name in (None, "kaldi", "folder")] == [1, 1, 3]


def test_a_format_of_files_leaves_a_folder_to_be_listed(tmp_path):
    assert len(read_corpus(Source(path=corpus(tmp_path, 2), format="tar"))) == 2


def test_the_folder_format_takes_a_file_of_any_name_for_audio(tmp_path):
    path = write(tmp_path / "take.bin", sound(0), format="WAV")
    assert read_corpus(Source(path=path, format="folder"))["path"].to_pylist() == [str(path)]


@pytest.mark.parametrize("content", [b"PK\x03\x04", b'PK\n{"audio_filepath": "a.wav"}\n'])
def test_a_zip_file_is_refused_whatever_it_holds(tmp_path, content):
    (path := tmp_path / "corpus.ZIP").write_bytes(content)
    with pytest.raises(DataError, match="spreadsheet or a zip file"):
        read_corpus(Source(path=path))
