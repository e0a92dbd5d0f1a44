import os
import subprocess
import sys

import pytest
from support import ROOT

from vocoderlib.workdir import Workdir


@pytest.mark.slow
def test_the_demo_runs_from_a_wheel_outside_the_checkout(tmp_path):
    subprocess.run(["git", "clone", "-q", ROOT, tmp_path / "clone"], check=True)
    subprocess.run(
        [
            sys.executable,
            "-m",
            "pip",
            "install",
            "-q",
            "--no-deps",
            "--target",
            tmp_path / "site",
            f"git+{(tmp_path / 'clone').as_uri()}",
        ],
        check=True,
    )
    assert {path.name.partition("-")[0] for path in (tmp_path / "site").iterdir()} == {"bin", "vocoderlib"}
    program = "from vocoderlib import cli; assert '/site/' in cli.__file__; cli.main()"
    subprocess.run(
        [sys.executable, "-c", program, "demo", "--set", "training.steps_per_epoch=5"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
        check=True,
    )
    assert Workdir(tmp_path / "runs/demo/run").status()["state"] == "finished"
