"""A fault in reading is retried, and never stored as a verdict. The faults come from a real server and from libc."""

import shutil
import subprocess
import tarfile

import numpy as np
import pytest
from support import (
    RATE,
    checked,
    corpus,
    flaky_server,
    free_port,
    jsonl,
    manifest,
    prepared,
    sound,
    vocoder,
    write,
    write_config,
)

from vocoderlib.audio.mel_files import read_array
from vocoderlib.config.data import Source
from vocoderlib.corpora import read_corpus
from vocoderlib.errors import TransientError, explained
from vocoderlib.workdir import Workdir

# While the file $FAULTS has bytes left, each read past the first 5,000 bytes of a "bad" file takes one, and fails.
FAILING_DISK = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

ssize_t read(int fd, void *buffer, size_t count) {
    ssize_t (*real)(int, void *, size_t) = dlsym(RTLD_NEXT, "read");
    char link[64], path[4096] = {0};
    struct stat faults;
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (readlink(link, path, sizeof path - 1) > 0 && strstr(path, "/bad.") && lseek(fd, 0, SEEK_CUR) + count > 5000
        && !stat(getenv("FAULTS"), &faults) && faults.st_size && !truncate(getenv("FAULTS"), faults.st_size - 1)) {
        errno = EIO;
        return -1;
    }
    return real(fd, buffer, count);
}
"""


@pytest.fixture
def disk_faults(tmp_path, monkeypatch):
    """Child processes get the failing disk. Gives a function that sets how many reads fail."""
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    library = tmp_path / "failing.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library, "-ldl"], input=FAILING_DISK.encode(), check=True
    )
    monkeypatch.setenv("LD_PRELOAD", str(library))
    monkeypatch.setenv("FAULTS", str(tmp_path / "faults"))
    return lambda count: (tmp_path / "faults").write_bytes(bytes(count))


def seconds(workdir):
    return sum(row["duration"] for split in ("train", "val") for row in manifest(workdir, "a", split))


@pytest.mark.parametrize("suffix", ["wav", "flac", "mp3", "ogg"])
def test_one_failed_read_of_a_local_file_leaves_no_trace(tmp_path, disk_faults, suffix):
    path = write(tmp_path / f"bad.{suffix}", sound(0, 5))
    (clean,), findings = checked(path)
    for count in (1, 2):
        disk_faults(count)
        assert checked(path) == ([clean], findings) and not (tmp_path / "faults").stat().st_size


def test_a_lasting_local_fault_stops_preparation_and_is_forgotten_when_it_ends(tmp_path, disk_faults):
    write(corpus(tmp_path / "a", 3) / "bad.wav", sound(9, 5))
    disk_faults(1000)
    assert [found["code"] for found in checked(tmp_path / "a")[1]] == ["io_error"]
    with pytest.raises(TransientError, match=r"bad\.wav: it could not be read \(Input/output error\)"):
        prepared(tmp_path, corpora={"a": {"path": "a"}})
    disk_faults(0)
    assert seconds(prepared(tmp_path, corpora={"a": {"path": "a"}})) == pytest.approx(6.5, abs=1e-3)


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_a_fault_in_a_tar_is_no_broken_archive(tmp_path, clips, disk_faults, mode):
    with tarfile.open(tmp_path / "bad.tar", mode) as tar:
        tar.add(clips, "a")
    disk_faults(1)
    assert checked(tmp_path / "bad.tar")[1] == []  # this process lists it, and a decoder meets the fault
    disk_faults(1)
    result = vocoder("check", tmp_path / "bad.tar", status=1)
    assert "Input/output error" in result.stderr and "broken_archive" not in result.stdout


@pytest.mark.parametrize("status", [503, 403])
def test_a_refusal_part_way_never_shortens_or_rejects_a_clip(tmp_path, status):
    write(tmp_path / "served/long.wav", sound(0, 195))
    with flaky_server(tmp_path / "served") as server:
        settings = {"corpora": {"a": {"path": jsonl(tmp_path / "m.json", [{"path": f"{server.url}/long.wav"}])}}}
        server.fail_from_byte, server.failures = 10**6, 10**6
        server.status = status
        with pytest.raises(TransientError, match=rf"long\.wav.*HTTP {status}"):
            prepared(tmp_path, **settings)
        server.failures = 1
        assert seconds(prepared(tmp_path, **settings)) == pytest.approx(195, abs=1e-3) and not server.failures


def test_an_outage_is_not_a_missing_file_a_bad_mel_or_a_bad_manifest(tmp_path, clips):
    shutil.copytree(clips, tmp_path / "served")
    jsonl(tmp_path / "served/m.json", [{"path": "0000.wav"}, {"path": "gone.wav"}])
    np.save(tmp_path / "served/mel.npy", np.zeros((80, RATE // 512), np.float32))
    with flaky_server(tmp_path / "served") as server:
        assert [clip["code"] for clip in checked(f"{server.url}/m.json")[0]] == [None, "missing"]
        server.fail_from_byte, server.failures = 0, 10**6
        for read in (
            lambda: read_corpus(Source(path=f"{server.url}/m.json")),
            lambda: checked(jsonl(tmp_path / "m.json", [{"path": f"{server.url}/0000.wav"}])),
            lambda: read_array(f"{server.url}/mel.npy"),
        ):
            with pytest.raises(OSError, match="HTTP 503") as error:
                read()
            assert isinstance(explained(error.value), TransientError)


def test_botocores_errors_are_faults_that_may_pass(tmp_path, monkeypatch):
    """The client is pointed at a closed port on loopback."""
    settings = {"ENDPOINT_URL": f"http://127.0.0.1:{free_port()}", "EC2_METADATA_DISABLED": "true", "MAX_ATTEMPTS": "1"}
    for name, value in (settings | {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
    monkeypatch.setattr("s3fs.S3FileSystem.cachable", False)
    for path in ("s3://speech/a", jsonl(tmp_path / "m.json", [{"path": "s3://speech/a.wav"}])):
        with pytest.raises(OSError, match="s3://speech/a") as error:
            prepared(tmp_path, corpora={"a": {"path": path}})
        assert isinstance(explained(error.value), TransientError)


def test_the_flow_outlasts_an_outage_by_itself(tmp_path, flows, caplog):
    write(corpus(tmp_path / "served", 2) / "long.wav", sound(9, 195))
    with flaky_server(tmp_path / "served") as server:
        rows = [{"path": f"{server.url}/{path.name}"} for path in (tmp_path / "served").iterdir()]
        config = write_config(tmp_path, corpora={"a": {"path": jsonl(tmp_path / "m.json", rows)}})
        server.fail_from_byte, server.failures = 10**6, 4
        workdir = Workdir(flows.prepare(config))
    assert "HTTP 503" in caplog.text and seconds(workdir) == pytest.approx(196, abs=1e-3)
