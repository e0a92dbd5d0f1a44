"""A command's output replaces only what vocoderlib wrote."""

import pytest
from support import corpus, flaky_server, jsonl, snapshot, vocoder, write_config

from vocoderlib.cli.demo import write_demo
from vocoderlib.errors import ConfigError


@pytest.fixture
def listing(tmp_path, clips):
    return jsonl(tmp_path / "m.json", [{"audio_filepath": clips / "0000.wav"}])


def test_a_report_does_not_replace_another_file(listing, clips):
    before = listing.read_bytes()
    vocoder("check", "--report", listing, clips, status=2)
    assert listing.read_bytes() == before


def test_a_report_does_not_replace_its_input_even_with_force(listing):
    before = listing.read_bytes()
    vocoder("check", "--report", listing, listing, "--force", status=2)
    assert listing.read_bytes() == before


def test_a_report_replaces_a_report(tmp_path, clips):
    for _ in range(2):
        vocoder("check", "--report", tmp_path / "r.html", clips)
    assert "Check of" in (tmp_path / "r.html").read_text()


@pytest.fixture
def project(tmp_path, flows):
    """A corpus in a/, a manifest m.json, and a prepared work folder run/."""
    flows.prepare(write_config(tmp_path, corpora={"a": {"path": corpus(tmp_path / "a", 3)}}))
    jsonl(tmp_path / "m.json", [{"path": "a/0000.wav"}])
    return tmp_path


def test_no_output_replaces_an_input_or_a_runs_file_even_with_force(project):
    before = snapshot(project)
    for command in (
        "check a --report run/report.html",
        "check a --report a/0001.wav",
        "init m.json -o m.json",
        "init a -o run/config.json",
        "synth run a -o m.json",
    ):
        vocoder(*command.split(), "--force", status=2, cwd=project)
        assert snapshot(project) == before, command


def test_an_output_cannot_be_an_address(project):
    before = snapshot(project)
    with flaky_server(project) as server:
        result = vocoder("export", "run", "-o", f"{server.url}/model", "--force", status=2, cwd=project)
    assert "publish_to" in result.stderr
    assert snapshot(project) == before


def test_the_demo_spares_a_folder_of_recordings(tmp_path):
    mine = tmp_path / "studio/00.wav"
    mine.parent.mkdir()
    mine.write_text("mine")
    with pytest.raises(ConfigError, match=r"00\.wav"):
        write_demo(tmp_path)
    assert mine.read_text() == "mine"
