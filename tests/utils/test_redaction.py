"""No secret in an address reaches a log, a report or a file, and no file's name drives the terminal."""

import logging

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import checked, flaky_server, jsonl, snapshot, sound, untrained, vocoder, write, write_config

from vocoderlib.errors import ConfigError
from vocoderlib.launch.configure import load_config
from vocoderlib.release.export import export
from vocoderlib.utils.redaction import holds_secret, redacted

SECRET = "hunter2"
ADDRESSES = [
    f"http://user:{SECRET}@HOST/a.wav",
    f"https://{SECRET}@HOST/a.wav",
    f"http://user:{SECRET}/{SECRET}@HOST/a.wav",
    f"http://user:12/{SECRET}@HOST/a.wav",
    f"http://user:a@{SECRET} x@HOST/a.wav",
    f"http://HOST/a.wav?password={SECRET}",
    f"http://HOST/a.wav?v=1&X-Amz-Signature={SECRET}",
]


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    """What HOST stands for: an empty server on loopback, in case an address is opened after all."""
    with flaky_server(tmp_path_factory.mktemp("empty")) as server:
        yield server.url.removeprefix("http://")


@pytest.fixture(scope="module")
def address(host):
    return ADDRESSES[0].replace("HOST", host)


@pytest.mark.parametrize("value", [*ADDRESSES, f"simplecache::{ADDRESSES[0]}", f"pipe:curl -u me:{SECRET} x"])
@pytest.mark.parametrize("setting", ["publish_to", "corpora.a.path", "corpora.a.audio_dir", "store"])
def test_a_location_with_a_secret_is_refused_without_repeating_it(tmp_path, host, setting, value):
    override = f"{setting}='{value.replace('HOST', host)}'"
    with pytest.raises(ConfigError) as error:
        load_config(write_config(tmp_path, corpora={"a": {"path": "a"}}), [override])
    assert SECRET not in str(error.value)


@pytest.mark.parametrize(
    "override", ["init_from={}", "preparation.dask_scheduler={}", "corpora.a.remap={{'{}': b}}", "seed={}", "{}"]
)
def test_a_secret_in_any_other_setting_is_refused_without_repeating_it(tmp_path, address, override):
    with pytest.raises(ConfigError) as error:
        load_config(write_config(tmp_path, corpora={"a": {"path": "a"}}), [override.format(address)])
    assert SECRET not in str(error.value)


@pytest.mark.parametrize(
    "address",
    [
        "s3://bucket/take@2.wav",
        "hf://datasets/org/name@main/a.parquet",
        "http://127.0.0.1:8080/a@b.wav",
        "abfs://container@account.dfs.core.windows.net/a",
        "sftp://anna@host/a",
        "https://host/a.wav?download=1&author=anna",
        "/data/anna:1@home/a.wav",
    ],
)
def test_an_address_with_no_secret_is_taken(address):
    assert not holds_secret(address)


@settings(derandomize=True, database=None, deadline=None)
@given(st.text("ab1:/@%. #?&=", max_size=12), st.text("ab1:/@%. ", max_size=12))
def test_no_password_outlives_redaction(before, after):
    password = f"{before}{SECRET}{after}".replace("://", "")
    once = redacted(f"m.json:3: ftp://anna:{password}@host/a.wav: it is missing")
    assert SECRET not in once
    assert once.endswith("@host/a.wav: it is missing")
    assert redacted(once) == once


@pytest.fixture
def listing(tmp_path, clips, host, address):
    """A manifest of eight good rows, and then ten with a secret."""
    secret_paths = [template.replace("HOST", host) for template in ADDRESSES]
    rows = [{"path": path} for path in [*clips.iterdir(), *secret_paths, f"curl -u me:{SECRET} {address} |"]]
    rows += [{"path": clips / "0000.wav", "mel_filepath": address}, {"path": "x.wav", "duration": address}]
    return jsonl(tmp_path / "m.json", rows)


def test_rows_with_a_secret_are_rejected_without_repeating_it(listing, caplog):
    caplog.set_level(logging.INFO, "vocoderlib")
    clips, findings = checked(listing)
    codes = [clip["code"] for clip in clips[8:]]
    assert codes == ["secret_in_address"] * 7 + ["command_source", "secret_in_address", "bad_row"]
    assert SECRET not in str(clips) + str(findings) + caplog.text


def test_check_prints_no_secret_of_a_manifests_rows(listing):
    result = vocoder("check", listing, "--json", status=1)
    assert SECRET not in result.stdout + result.stderr


def test_prepare_writes_no_secret_of_a_manifests_rows_to_a_file_or_a_log(tmp_path, listing, flows, caplog):
    flows.prepare(write_config(tmp_path, corpora={"a": {"path": listing}}, checks={"tolerated_rejections": 20}))
    assert SECRET not in caplog.text
    assert not [name for name, content in snapshot(tmp_path / "run").items() if SECRET.encode() in content]


@pytest.fixture
def beside_a_model(tmp_path):
    export(untrained("tiny"), "safetensors", tmp_path / "model")
    return tmp_path


@pytest.mark.parametrize("command", ["init", "run", "status x", "synth model -o out"])
def test_a_command_repeats_no_secret_of_its_arguments(beside_a_model, address, command):
    result = vocoder(*command.split(), address, status=2, cwd=beside_a_model)
    assert SECRET not in result.stdout + result.stderr


@pytest.mark.parametrize(
    ("command", "status", "words"), [("check", 2, "holds a secret"), ("status", 1, "Nothing has run")]
)
def test_an_error_about_an_address_gives_the_reason_and_not_the_secret(tmp_path, address, command, status, words):
    result = vocoder(command, address, status=status, cwd=tmp_path)
    assert words in result.stderr
    assert SECRET not in result.stdout + result.stderr


def test_an_escape_in_a_files_name_is_spelt_out(beside_a_model):
    recording = write(beside_a_model / "a\x1b[2J.wav", sound(0))
    result = vocoder("synth", "model", recording, "-o", "out", cwd=beside_a_model)
    assert result.stdout == "Wrote out/a\\x1b[2J.wav.\n"
