import json

import numpy as np
import pytest
from support import RATE, untrained, vocoder, write

from vocoderlib.cli.demo import babble
from vocoderlib.release.export import export


@pytest.mark.slow
def test_a_model_and_a_folder_are_compared_as_json_and_on_a_page(tmp_path):
    export(untrained("tiny"), "safetensors", tmp_path / "model")
    for name in ("speech", "recordings"):
        write(tmp_path / name / "silent.wav", np.zeros(RATE))
        for seed in range(2):
            write(tmp_path / name / f"{seed}.wav", babble(np.random.default_rng(seed), 1, RATE))
    said = vocoder("evaluate", "model", "recordings", "speech", "--json", "--report", "page.html", cwd=tmp_path)
    result = json.loads(said.stdout)
    assert [entry["model"] for entry in result["scores"]] == ["model", "./recordings", "griffin-lim", "recordings"]
    assert all({"mos", "dnsmos", "mel"} <= entry["metrics"].keys() for entry in result["scores"])
    assert len(result["clips"]) == 8 and {entry["against"] for entry in result["differences"]} == {
        "./recordings",
        "griffin-lim",
    }
    assert [entry["reason"] for entry in result["left_out"]] == ["rejected"] and "silent.wav" in said.stderr
    assert (tmp_path / "page.html").read_text().count("<audio") == 8


def test_a_corpus_alone_is_refused(tmp_path):
    assert "at least one model" in vocoder("evaluate", tmp_path, status=2).stderr
