import io
import os
import tarfile

import pytest
import torch
from support import untrained

import vocoderlib
from vocoderlib.errors import DataError
from vocoderlib.model_io.torch_file import read_tensors
from vocoderlib.release.export import export


@pytest.fixture
def old_file(tmp_path):
    """A file in torch's format from before version 1.6, and what it holds."""
    shared = torch.arange(12.0)
    saved = {"views": [shared[2:5], shared.view(3, 4).T], "state": {0: torch.tensor([7]), 1: torch.ones(0)}, "step": 3}
    path = tmp_path / "g_0"
    torch.save(saved, path, _use_new_zipfile_serialization=False)
    return path, saved


def test_torchs_old_format_is_read_exactly(old_file):
    path, saved = old_file
    torch.testing.assert_close(read_tensors(path, path), saved, rtol=0, atol=0)


def test_torchs_old_format_is_refused_when_cut_short_anywhere(old_file):
    path, _ = old_file
    content = path.read_bytes()
    for length in range(len(content)):
        with pytest.raises(DataError, match="damaged"):
            read_tensors(io.BytesIO(content[:length]), path)


@pytest.mark.parametrize("zipped", [True, False])
def test_checkpoints_never_run_code(tmp_path, zipped):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    export(untrained("tiny"), "hifigan", tmp_path)
    for name in ("g_00000000", "model_weights.ckpt"):
        torch.save({"generator": Payload()}, tmp_path / name, _use_new_zipfile_serialization=zipped)
    with tarfile.open(tmp_path / "a.nemo", "w") as tar:
        tar.add(tmp_path / "model_weights.ckpt", "model_weights.ckpt")
        tar.add(tmp_path / "config.json", "model_config.yaml")
    for name in ("g_00000000", "model_weights.ckpt", "a.nemo"):
        with pytest.raises(DataError, match="pickled"):
            vocoderlib.load(tmp_path / name)
    assert not (tmp_path / "ran").exists()
