import errno
import os

import pytest
from support import snapshot

from vocoderlib.outputs.copying import replace_files


@pytest.mark.parametrize("call", ["fsync", "replace"])
@pytest.mark.parametrize("failing", range(3))
def test_a_failed_write_leaves_the_old_files_whole(tmp_path, monkeypatch, call, failing):
    sources, real, calls = {name: tmp_path / name for name in "abc"}, getattr(os, call), []
    for path in sources.values():
        path.write_text("old")
    replace_files(sources, str(site := tmp_path / "site"))
    for path in sources.values():
        path.write_text("new")

    def fail_once(*arguments):
        assert {(site / name).read_text() for name in sources} <= {"old", "new"}
        calls.append(call)
        if len(calls) == failing + 1:
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(*arguments)

    monkeypatch.setattr(os, call, fail_once)
    with pytest.raises(OSError, match=f"site/{'abc'[failing]}"):
        replace_files(sources, str(site))
    assert snapshot(site) == dict.fromkeys(sources, b"old")


def test_replacing_a_file_clears_its_own_leftovers_and_no_other_writers(tmp_path):
    for name in ("new", ".a.onnx.0123abcd.partial", ".b.onnx.0123abcd.partial"):
        (tmp_path / name).write_text(name)
    replace_files({"a.onnx": tmp_path / "new"}, str(tmp_path))
    assert snapshot(tmp_path).keys() == {"new", "a.onnx", ".b.onnx.0123abcd.partial"}
