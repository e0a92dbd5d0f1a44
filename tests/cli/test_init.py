import damage
import numpy as np
import pytest
from support import RATE, corpus, jsonl, prepared, vocoder, write

from vocoderlib import load_config
from vocoderlib.cli.init_corpora import config_from_corpora
from vocoderlib.config.data import Checks

NEMO_YAML = """\
batch_size: 8
train_ds_meta: ???
rate: 44100
model:
  sample_rate: ${rate}
  train_ds: {dataset: {min_duration: 0.4}}
"""
NEMO_CORPORA = [
    "+train_ds_meta.lj.manifest_path=lj.json",
    "+train_ds_meta.lj.sample_weight=0.1",
    "+val_ds_meta.lj.manifest_path=v.json",
    "+train_ds_meta.vctk={manifest_path:vctk.json,audio_dir:/audio,sample_weight:0.9}",
]


def test_init_writes_a_config_that_loads(tmp_path):
    corpus(tmp_path / "my data/wavs", 3, seconds=0.2, rate=48000)
    vocoder("init", "my data/wavs", cwd=tmp_path)
    config = load_config(tmp_path / "vocoder.yaml")
    assert (config.sample_rate, config.audio.pad_short_clips) == (48000, True)
    assert config.corpora["my-data"].path == [str(tmp_path / "my data/wavs")]


@pytest.mark.parametrize(("commands", "preset", "minutes"), [([], "fast-v2", 60), (["nvidia-smi"], "hifigan-v1", None)])
def test_init_recommends_what_the_machine_can_train(tmp_path, clips, monkeypatch, commands, preset, minutes):
    for command in commands:
        (tmp_path / command).touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    (path := tmp_path / "vocoder.yaml").write_text(config_from_corpora([str(clips)], path))
    config = load_config(path)
    assert (config.model.preset, config.training.max_minutes) == (preset, minutes)


def test_init_proposes_filters_that_cost_what_it_says(tmp_path, sentences):
    for number, audio in enumerate(sentences[2:12]):
        write(tmp_path / f"speech/{number}.wav", audio)
    hiss = np.random.default_rng(0).standard_normal(3 * RATE)
    write(tmp_path / "speech/noisy.wav", damage.mixed(sentences[0][: 3 * RATE], hiss, 5) / 2)
    write(tmp_path / "speech/quieter.wav", sentences[2] / 2)
    vocoder("init", "speech", cwd=tmp_path)
    text, drop = (tmp_path / "vocoder.yaml").read_text(), load_config(tmp_path / "vocoder.yaml").corpora["speech"].drop
    assert drop == ["duplicate", "noisy"] and "- noisy  # 1 clip, 3.0 s" in text and "leaves out 2 clips" in text
    workdir = prepared(
        tmp_path, corpora={"speech": {"path": "speech", "drop": drop}}, checks={"noisy_snr": Checks().noisy_snr}
    )
    assert workdir.validation_record().summary["speech"].filtered == 2


def test_init_does_not_drop_what_most_of_a_corpus_is_like(tmp_path, clips):
    vocoder("init", clips, cwd=tmp_path)
    assert "# - no_speech" in (tmp_path / "vocoder.yaml").read_text()
    assert not any(corpus.drop for corpus in load_config(tmp_path / "vocoder.yaml").corpora.values())


def test_init_leaves_an_existing_config_alone(tmp_path, clips):
    (tmp_path / "vocoder.yaml").write_text("mine")
    assert "exists" in vocoder("init", clips, cwd=tmp_path, status=2).stderr
    assert (tmp_path / "vocoder.yaml").read_text() == "mine"


@pytest.fixture
def from_nemo(tmp_path):
    """Converts a NeMo config of two corpora, and gives ours and what the command said."""
    for name, count in (("lj", 131), ("vctk", 441)):
        rows = [{"audio_filepath": "a.wav", "duration": 1}] * count
        jsonl(tmp_path / f"{name}.json", [*rows, {"audio_filepath": "a.wav", "duration": 0.1}])
    (tmp_path / "nemo.yaml").write_text(NEMO_YAML)

    def convert(*arguments):
        said = vocoder("init", "--from-nemo", "nemo.yaml", *NEMO_CORPORA, *arguments, cwd=tmp_path).stderr
        return load_config(tmp_path / "vocoder.yaml"), said

    return convert


@pytest.mark.parametrize(("flags", "weight"), [([], 0.1), (["--keep-nemo-mix"], 0.032)])
def test_init_from_nemo_shows_both_mixes_and_writes_the_chosen_one(from_nemo, flags, weight):
    config, said = from_nemo("weighted_sampling_steps_per_epoch=500", *flags)
    assert "3.2%" in said and "10.0%" in said
    assert config.corpora["lj"].weight == pytest.approx(weight, abs=1e-3)


@pytest.mark.parametrize("steps", ["weighted_sampling_steps_per_epoch", "weighted_sample_steps"])
def test_init_from_nemo_carries_the_settings_over(tmp_path, from_nemo, steps):
    config, _ = from_nemo(f"{steps}=500")
    assert (config.sample_rate, config.model.preset) == (44100, "hifigan-nemo")
    assert (config.training.steps_per_epoch, config.training.batch_size) == (500, 8)
    assert config.corpora["lj"].val.path == [str(tmp_path / "v.json")]
    assert config.corpora["lj"].weight == pytest.approx(0.1, abs=1e-3)


def test_init_from_nemo_ignores_the_weights_where_nemo_did(from_nemo):
    config, said = from_nemo()
    assert (config.training.sampling, config.corpora["lj"].weight) == ("shuffle", None)
    assert "22.9%" in said


def test_init_from_nemo_carries_every_override_over(tmp_path, from_nemo):
    from_nemo()
    wandb = "+exp_manager.wandb_logger_kwargs={project:tts,name:first}"
    overrides = ["sample=44100", "mel_dim=128", "highfreq=16000", "trainer.precision=bf16-mixed", "log_dir=logs"]
    overrides += ["exp_manager.exp_dir=exp", "exp_manager.create_wandb_logger=true", wandb]
    stderr = vocoder("init", "--from-nemo", *NEMO_CORPORA, *overrides, "-o", "b.yaml", cwd=tmp_path).stderr
    config = load_config(tmp_path / "b.yaml")
    mel = config.model.mel
    assert (config.sample_rate, mel.bands, mel.fmax, mel.hop, config.training.precision) == (
        44100,
        128,
        16000,
        512,
        "bf16",
    )
    assert (config.logging.wandb.project, config.logging.wandb.name) == ("tts", "first")
    assert config.workdir == tmp_path / "exp/b" and "not carried over: log_dir" in stderr


@pytest.mark.parametrize("key", ["bacth_size", "train_ds_meta.lj.sample_wieght", "model.generator._target_"])
def test_init_from_nemo_refuses_an_override_that_it_cannot_carry_over(tmp_path, from_nemo, key):
    assert key in vocoder("init", "--from-nemo", "nemo.yaml", *NEMO_CORPORA, f"{key}=2", status=2, cwd=tmp_path).stderr
    assert not (tmp_path / "vocoder.yaml").exists()
