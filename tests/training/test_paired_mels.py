"""Training on an acoustic model's mels, from the files to the scores."""

import json

import numpy as np
import pytest
import soundfile as sf
from support import RATE, metrics, sound, untrained, write, write_config

import vocoderlib
from vocoderlib.workdir import Workdir


def paired_corpus(folder, model, change):
    """Clips with silence at both ends, and lengths that are no whole number of frames."""
    (folder / "mels").mkdir(parents=True)
    for seed in range(6):
        audio = np.r_[np.zeros(3001 + 97 * seed), sound(seed), np.zeros(4003)].astype(np.float32)
        write(folder / f"audio/{seed}.wav", audio)
        np.save(folder / f"mels/{seed}.npy", change(untrained(model).mel(audio)))
    return {"a": {"path": folder / "audio", "mel_dir": folder / "mels"}}


@pytest.mark.parametrize("padding", ["reflect", "centered"])
def test_trimmed_clips_with_paired_mels_train_and_give_samples_and_scores(tmp_path, flows, padding):
    model = {"preset": "tiny", "mel": {"padding": padding}}
    corpora = paired_corpus(tmp_path, model, lambda mel: mel)
    settings = {"audio": {"trim_silence": True}, "evaluation": {"metrics": ["mel"]}, "training": {"max_epochs": 1}}
    workdir = Workdir(flows.pipeline(write_config(tmp_path, model=model, corpora=corpora, **settings)))
    (reference,), (generated,) = (list(workdir.samples.glob(f"{name}/a/*.wav")) for name in ("reference", "epoch_0001"))
    assert 0.5 * RATE < sf.info(generated).frames == sf.info(reference).frames < 0.65 * RATE
    assert json.loads(workdir.evaluation_file.read_text())["scores"][0]["metrics"]["mel"]["unscored"] == 0


@pytest.mark.slow
def test_the_model_learns_the_paired_mels_and_not_the_audios_own(tmp_path, flows):
    def upside_down(mel):
        return -6 - mel

    corpora = paired_corpus(tmp_path, "tiny", upside_down)
    training = {"steps_per_epoch": 150, "max_epochs": 1, "batch_size": 4}
    model = {"preset": "tiny", "adversarial": {"warmup_steps": 1000}}
    settings = {"model": model, "corpora": corpora, "training": training, "checks": {"mel_difference": None}}
    workdir = Workdir(flows.pipeline(write_config(tmp_path, **settings)))
    rows = metrics(workdir)
    assert float(rows[-1]["val_loss"]) < float(rows[0]["val_loss"]) / 2

    trained = vocoderlib.load(workdir.root)
    own = trained.mel(sf.read(tmp_path / "audio/0.wav", dtype="float32")[0])
    paired_error, own_error = (np.abs(trained.mel(trained(mel)) - own).mean() for mel in (upside_down(own), own))
    assert paired_error < own_error / 2
