import numpy as np
import pytest
import torch

from vocoderlib.cli.demo import babble
from vocoderlib.config.metrics import usable_metrics
from vocoderlib.evaluation.comparison import evaluate
from vocoderlib.evaluation.contenders import open_contenders
from vocoderlib.evaluation.mos import _network, distill_mos
from vocoderlib.evaluation.selection import clips_at


@pytest.mark.parametrize("seconds", [0.3, 2.01, 7.3])
def test_skipping_the_padding_gives_the_packages_own_score(seconds):
    audio = babble(np.random.default_rng(0), 8, 16000)[: round(seconds * 16000)]
    with torch.no_grad():
        theirs = float(_network()(torch.from_numpy(audio)[None]))
    assert distill_mos(audio, 16000) == pytest.approx(theirs, abs=1e-3)


@pytest.mark.slow
def test_mos_hears_that_a_trained_gan_beats_griffin_lim_and_pesq_does_not(real_data):
    contenders = open_contenders({"univnet": str(real_data / "libritts/univnet-c32")})
    selection = clips_at(str(real_data / "libritts/reference"), None, 12, contenders)
    result = evaluate(contenders.models, selection, usable_metrics(["mos", "pesq"]))
    means = [entry["metrics"][metric]["mean"] for entry in result["scores"] for metric in ("pesq", "mos")]
    assert means == pytest.approx([3.03, 4.40, 3.35, 3.85, 4.64, 4.46], abs=0.03)
    assert {entry["metric"]: entry["verdict"] for entry in result["differences"]} == {"mos": "better", "pesq": "worse"}
