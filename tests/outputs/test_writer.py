"""The output writer, and that nothing else replaces or deletes a user's file."""

import ast
import json
import os

import pytest
from support import ROOT, snapshot

from vocoderlib.errors import ConfigError
from vocoderlib.outputs.reserved import RESERVED_DIRECTORIES, RESERVED_FILES
from vocoderlib.outputs.sidecar import SIDECAR_NAME, Sidecar
from vocoderlib.outputs.writer import OutputWriter
from vocoderlib.workdir import Workdir


def write_output(directory, content, source="x", **options):
    with OutputWriter(directory, "report", [source], **options) as writer:
        writer.write_bytes("sub/a", content, [source])


def test_an_unchanged_file_from_the_same_input_is_replaced(tmp_path):
    write_output(tmp_path, b"old")
    write_output(tmp_path, b"new")
    assert snapshot(tmp_path) == {"sub/a": b"new"} and len(Sidecar(tmp_path).read()["sub/a"]) == 1


@pytest.mark.parametrize(
    ("source", "change", "cause"),
    [
        ("y", lambda directory: None, "another input"),
        ("x", lambda directory: (directory / "sub/a").write_bytes(b"odd"), "has been changed"),
        ("x", lambda directory: (directory / SIDECAR_NAME).unlink(), "did not write"),
    ],
)
def test_any_other_file_is_replaced_only_by_force_even_without_validation(tmp_path, source, change, cause):
    write_output(tmp_path, b"old")
    change(tmp_path)
    before = snapshot(tmp_path)
    with pytest.raises(ConfigError, match=cause):
        write_output(tmp_path, b"new", source)
    assert snapshot(tmp_path) == before
    write_output(tmp_path, b"new", source, on_conflict="replace")
    write_output(tmp_path, b"newer", source)


def test_an_edit_between_validation_and_writing_is_not_lost(tmp_path):
    write_output(tmp_path, b"old")
    (writer := OutputWriter(tmp_path, "report", ["x"], "set_aside")).find_conflicts(["sub/a"])
    (tmp_path / "sub/a").write_bytes(b"edited")
    writer.write_bytes("sub/a", b"new")
    assert snapshot(tmp_path) == {"sub/a": b"new", "sub/a.backup-1": b"edited"}


def test_a_failure_between_recording_and_renaming_leaves_the_old_file_replaceable(tmp_path, monkeypatch):
    write_output(tmp_path, b"old")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(os, "replace", lambda *paths: 1 / 0)
        write_output(tmp_path, b"new")
    with (tmp_path / SIDECAR_NAME).open("a") as file:
        file.write('{"format_version": 1, "na')
    for content in (b"newer", b"newest"):
        write_output(tmp_path, content)
    assert snapshot(tmp_path) == {"sub/a": b"newest"}


def test_a_sidecar_cannot_name_a_file_outside_its_directory(tmp_path):
    write_output(tmp_path / "out", b"old")
    (tmp_path / "victim").write_bytes(b"old")
    entry = json.loads((tmp_path / "out" / SIDECAR_NAME).read_text())
    (tmp_path / "out" / SIDECAR_NAME).write_text(json.dumps(entry | {"name": "../victim"}))
    assert not OutputWriter(tmp_path / "out", "report").list_files()


def test_a_work_directory_reserves_every_name_that_it_uses(tmp_path):
    paths = [path for path in vars(Workdir(tmp_path)).values() if isinstance(path, os.PathLike) and path != tmp_path]
    names = {path.relative_to(tmp_path).parts[0] for path in paths if path.suffix != ".lock"}
    assert names | {"store"} == RESERVED_FILES | RESERVED_DIRECTORIES


MUTATING_CALLS = {
    "unlink", "rmtree", "rename", "rmdir", "truncate", "write_text", "os.remove", "os.replace", "shutil.move",
    "shutil.copy", "shutil.copy2", "shutil.copyfile", "shutil.copytree", "rm_file", "put_file", "atomic_file",
    "write_bytes", "write_json", "write_table", "replace_files", "remove_partial_files", "np.save", "torch.save",
}  # fmt: skip
# What these modules write is private: the state of a work directory, the store, or a temporary directory.
PRIVATE_STATE_WRITERS = {
    "cli/runs", "inference/tokenizing", "model_io/decisions", "model_io/formats/hifigan", "prepare/decode_stage",
    "prepare/levels", "prepare/mel_comparison", "prepare/paired_mels", "prepare/split_findings", "prepare/split_stage",
    "prepare/upgrade", "prepare/validate_stage", "prepare/ingest_stage", "release/export", "release/held_out_copy",
    "release/promotion", "release/pruning", "release/publishing", "reports/run", "store/compaction",
    "store/decoder_process", "store/decoder_watch", "store/index", "store/packs", "store/store", "tasks/opening",
    "training/checkpoints",
    "training/compiling", "training/metrics_file", "training/saved_run", "training/trackers", "utils/files",
    "utils/parquet", "workdir",
}  # fmt: skip


def is_mutating(call):
    name = ast.unparse(call.func)
    if name.startswith(("writer.", "cut.truncate", "workdir.write_json", "self._workdir.write_json")):
        return False
    modes = [argument.value for argument in call.args[:2] if isinstance(argument, ast.Constant)]
    opens_for_writing = name.rpartition(".")[2] == "open" and not name.startswith("gzip") and {"w", "wb"} & set(modes)
    return bool(opens_for_writing) or name in MUTATING_CALLS or name.rpartition(".")[2] in MUTATING_CALLS


def test_only_the_writer_and_the_owners_of_private_state_replace_or_delete_files():
    """The state machine in tests/flows/test_unattended.py checks that those owners touch nothing else."""
    package = ROOT / "vocoderlib"
    modules = {
        str(path.relative_to(package).with_suffix(""))
        for path in package.rglob("*.py", recurse_symlinks=True)
        if any(isinstance(node, ast.Call) and is_mutating(node) for node in ast.walk(ast.parse(path.read_text())))
    }
    assert {module for module in modules if not module.startswith("outputs/")} == PRIVATE_STATE_WRITERS
