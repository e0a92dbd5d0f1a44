import os
import subprocess
import sys

import pytest
from support import corpus, prepared, vocoder


@pytest.mark.parametrize(
    ("module", "absent"),
    [
        ("vocoderlib.cli", "numpy pydantic pandas rich.table"),
        ("vocoderlib.prepare.standalone_check", "torch prefect vocoderlib.config.settings"),
        ("vocoderlib.inference.files", "prefect pytorch_lightning"),
        ("vocoderlib.training.fit", "prefect wandb"),
    ],
)
def test_what_is_not_imported(module, absent):
    code = f"import sys, {module}; print(*(name for name in {absent.split()} if name in sys.modules))"
    imported = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True, check=True).stdout
    assert imported.split() == []


def modules_imported_by(*arguments, **options):
    said = vocoder(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}, **options).stderr
    return {line.rpartition("|")[2].strip() for line in said.splitlines() if line.startswith("import time:")}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With a corpus in a/, a manifest of it, and its work folder in run/."""
    folder = tmp_path_factory.mktemp("quick")
    corpus(folder / "a", 4)
    (folder / "a.csv").write_text("path,duration,speaker\na/0000.wav,0.5,anna\na/0000.wav,0.5,anna\n")
    prepared(folder, corpora={"a": {"path": "a"}})
    return folder


@pytest.mark.parametrize("command", ["--help", "check a a.csv", "init a", "compact run", "status run"])
def test_the_quick_commands_do_not_import_pandas(folder, command):
    modules = modules_imported_by(*command.split(), cwd=folder)
    # Python also lists an import that failed, so look for a part of pandas.
    assert "cyclopts" in modules and "pandas.core" not in modules


def test_pandas_can_still_be_used_once_pyarrow_was_kept_from_it():
    code = (
        "from vocoderlib.cli.startup import keep_pyarrow_from_importing_pandas as keep; keep()\n"
        "import pyarrow; print(pyarrow.table({'a': [1, 2]}).to_pandas()['a'].sum())"
    )
    assert subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True).stdout == "3\n"
