"""fsspec's file systems, against real servers on loopback."""

import os
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support import background, checked, corpus, free_port, snapshot, wait_for

from vocoderlib.outputs.copying import replace_files
from vocoderlib.utils.locations import exists, forget_remote_state, reaching, signature


def test_ftp_is_read_and_written_also_after_the_server_has_hung_up(tmp_path):
    corpus(tmp_path / "site/a", 2)
    (new := tmp_path / "new").write_bytes(b"new")
    address = f"ftp://127.0.0.1:{(port := free_port())}"
    command = [sys.executable, "-m", "pyftpdlib", "-i", "127.0.0.1", "-p", port, "-d", tmp_path / "site", "--write"]

    def answers():
        forget_remote_state()
        try:
            return exists(f"{address}/a")
        except OSError:
            return False

    with background(*command):
        wait_for(answers, 20)
        clips, findings = checked(f"{address}/a")
        assert [clip["seconds"] for clip in clips] == [0.5, 0.5] and not findings
        replace_files({"weights": new}, f"{address}/model")
    new.write_bytes(b"newer")
    with background(*command):
        wait_for(answers, 20)
        replace_files({"weights": new}, f"{address}/model")
    assert snapshot(tmp_path / "site/model") == {"weights": b"newer"}


def test_webhdfs_gets_the_addresss_host():
    with reaching("webhdfs://127.0.0.1:9870/speech") as fs:
        assert fs.url.startswith("http://127.0.0.1:9870/")


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # from fsspec's half-made object
def test_an_address_without_a_host_is_no_passing_fault():
    with pytest.raises(OSError, match="host") as caught:
        exists("ftp:///model")
    assert caught.value.errno == 22


def test_a_file_on_http_that_keeps_its_size_is_seen_to_change(tmp_path):
    (path := tmp_path / "a.wav").write_bytes(b"1")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/a.wav"
        before = signature(address)
        assert signature(address) == before
        os.utime(path, (1e9, 1e9))
        assert signature(address) != before
        server.shutdown()
