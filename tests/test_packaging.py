import os
import tomllib

from support import ROOT

import vocoderlib


def test_the_wheel_lists_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = [folder for folder, _, files in os.walk(ROOT / "vocoderlib", followlinks=True) if "__init__.py" in files]
    assert sorted(listed) == sorted(os.path.relpath(folder, ROOT).replace("/", ".") for folder in folders)


def test_every_public_name_imports():
    for name in vocoderlib.__all__:
        assert getattr(vocoderlib, name).__name__ == name
