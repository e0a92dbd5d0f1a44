"""The format of HiFi-GAN's official code."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import sound, untrained

import vocoderlib
from vocoderlib.release.export import export


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hifigan")
    model = untrained("hifigan-v1")
    export(model, "hifigan", folder)
    state = torch.load(folder / "g_00000000")["generator"]
    config = json.loads((folder / "config.json").read_text())
    return SimpleNamespace(model=model, state=state, config=config)


def test_an_export_has_the_official_layout(exported):
    assert len(exported.state) == 234
    assert exported.state["ups.0.weight_g"].shape == (32, 1, 1)
    assert exported.config["resblock"] == "1"


def test_a_checkpoint_as_the_official_code_writes_it_loads(tmp_path, exported):
    config = dict(exported.config)
    del config["vocoderlib_mel"]
    (tmp_path / "config.json").write_text(json.dumps(config))
    torch.save({"generator": exported.state}, tmp_path / "g_00000000", _use_new_zipfile_serialization=False)
    loaded = vocoderlib.load(tmp_path / "g_00000000")
    np.testing.assert_allclose(loaded.reconstruct(sound(0)), exported.model.reconstruct(sound(0)), atol=1e-4)
