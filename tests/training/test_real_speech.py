"""Every family learns real speech, through the command."""

import json

import pytest
import torch
from support import metrics, narrow, vocoder, write_config

import vocoderlib
from vocoderlib.evaluation.comparison import evaluate
from vocoderlib.evaluation.selection import clips_at
from vocoderlib.inference.model import Model
from vocoderlib.models.network import build_generator
from vocoderlib.workdir import Workdir

pytestmark = pytest.mark.slow


@pytest.fixture
def run(tmp_path, server, real_data):
    def go(name, **settings):
        config = write_config(tmp_path / name, **{"corpora": {"lj": {"path": real_data / "ljspeech"}}} | settings)
        vocoder("run", config, env=server.environment | {"OMP_NUM_THREADS": "1"})
        rows = [row for row in metrics(Workdir(tmp_path / name / "run")) if row["val_loss"]]
        print(name, [(row["step"], row["val_loss"], row.get("codebook_use")) for row in rows])
        return [float(row["val_loss"]) for row in rows], rows[-1]

    return go


# Short paths through the network, and for a codec a short hop, are what learn within a minute.
SHORT_HOP = {"rates": [4, 4], "encoder_rates": [4, 4], "channels": 32}
UNIVNET = {"generator": {"dilations": [1], "noise_channels": 8}, "losses": {"mel": 5}}


@pytest.mark.parametrize(
    ("preset", "steps", "optimizer", "changes"),
    [
        pytest.param(
            "univnet", 1000, {"lr": 2e-3, "betas": [0.8, 0.99], "clip_generator": 1}, UNIVNET, marks=pytest.mark.long
        ),
        pytest.param(
            "bigvgan-v2",
            500,
            {"lr": 2e-3, "clip_generator": 10},
            {"generator": {"rates": [8, 8, 4]}},
            marks=pytest.mark.long,
        ),
        ("vocos", 400, {"lr": 3e-3}, {}),
        ("codec-fsq", 500, {"lr": 1e-3, "clip_generator": 10}, {"generator": SHORT_HOP | {"encoder_channels": 8}}),
        pytest.param(
            "codec-rvq", 600, {"lr": 1e-3, "clip_generator": 10}, {"generator": SHORT_HOP}, marks=pytest.mark.long
        ),
    ],
)
def test_a_narrow_version_halves_its_validation_error(run, preset, steps, optimizer, changes):
    adversarial = {"warmup_steps": steps - 40}
    model = narrow(preset, optimizer=optimizer, segment_samples=2560, adversarial=adversarial, **changes)
    errors, last = run(preset, model=model, training={"steps_per_epoch": steps // 4, "max_epochs": 4, "batch_size": 4})
    assert errors[-1] < errors[0] / 2
    assert not preset.startswith("codec") or float(last["codebook_use"]) > 0.5


def before_and_after(workdir, metrics):
    """The held-out clips' scores from new weights, and from the trained ones."""
    trained = vocoderlib.load(workdir)
    torch.manual_seed(0)
    new = Model(trained.recipe, build_generator(trained.recipe).state_dict(), "new")
    scores = evaluate({"new": new, "trained": trained}, clips_at(str(workdir), None, 10), metrics, floor=False)[
        "scores"
    ]
    return ({name: score["mean"] for name, score in entry["metrics"].items()} for entry in scores)


def test_fast_improves_on_its_first_guess_for_held_out_speech(run, tmp_path):
    """Untrained, it already has a PESQ of 3, so its errors fall by a tenth and not by half."""
    training = {"steps_per_epoch": 500, "max_epochs": 1, "batch_size": 4}
    run("fast", model="fast", training=training, split={"val_share": 0.15})
    before, after = before_and_after(tmp_path / "fast/run", ["mel", "stft", "pesq"])
    assert after["mel"] < 0.95 * before["mel"]
    assert after["stft"] < 0.95 * before["stft"]
    assert after["pesq"] > before["pesq"] + 0.05


def test_fast_v2_learns_what_its_projections_alone_do_not_give(run, tmp_path):
    training = {"steps_per_epoch": 200, "max_epochs": 1, "batch_size": 2}
    run("v2", model="fast-v2", training=training, split={"val_share": 0.3})
    before, after = before_and_after(tmp_path / "v2/run", ["stft", "pesq"])
    assert after["stft"] < 0.95 * before["stft"]
    assert after["pesq"] > before["pesq"] + 0.03


@pytest.mark.timeout(1500)  # it runs niced, beside the other half of the tests
def test_two_corpora_and_then_a_new_speaker(run, real_data, tmp_path):
    corpora = {
        "lj": {"path": real_data / "ljspeech/wavs", "weight": 0.7},
        "fsdd": {"path": [path for path in real_data.glob("fsdd/*/") if path.name != "jackson"], "weight": 0.3},
    }
    errors, last = run("both", corpora=corpora, training={"steps_per_epoch": 250, "batch_size": 8})
    assert errors[-1] < errors[0] / 2 and float(last["share/lj"]) == pytest.approx(0.7, abs=0.04)
    new = {
        "corpora": {"new": {"path": real_data / "fsdd/jackson"}},
        "training": {"steps_per_epoch": 25, "batch_size": 4},
    }
    assert run("tuned", init_from=tmp_path / "both/run", **new)[0][-1] < 0.8 * run("afresh", **new)[0][-1]
    scored = vocoder("evaluate", "tuned/run", "afresh/run", "tuned/run", "--json", "--max-clips=4", cwd=tmp_path).stdout
    tuned, afresh = (entry["metrics"]["mel"]["mean"] for entry in json.loads(scored)["scores"][:2])
    assert tuned < afresh


def test_hifigan_v1_steps_saves_and_resumes(run, real_data):
    corpora = {
        "lj": {"path": real_data / "ljspeech/wavs", "weight": 0.7},
        "fsdd": {"path": real_data / "fsdd", "weight": 0.3},
    }
    training = {"steps_per_epoch": 2, "batch_size": 1, "validation_segments": 2}
    settings = {"model": "hifigan-v1", "corpora": corpora, "split": {"log_clips": 1}, "logging": {"log_epochs": []}}
    first, _ = run("v1", training=training | {"max_epochs": 1}, **settings)
    second, last = run("v1", training=training, **settings)
    assert (second[:2], last["step"]) == (first, "4")
