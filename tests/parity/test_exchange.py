"""Checkpoints, mels and manifests that pass between us and the peers."""

import json
from collections import Counter

import peers
import pytest
import torch
from support import corpus, prepared, recipe
from test_networks import close, seeded_and_without_gradients  # noqa: F401

import vocoderlib
from vocoderlib.inference.model import Model
from vocoderlib.model_io.sources import read_source
from vocoderlib.model_io.warm_start import start_from
from vocoderlib.model_io.weights import renamed
from vocoderlib.models.discriminators.multi import build_discriminators
from vocoderlib.models.network import Network
from vocoderlib.release.export import export


def louder(network):
    """Random weights that give more than a constant."""
    for name, parameter in network.named_parameters():
        if name.endswith(("alpha", "beta")):
            parameter.normal_(0, 0.3)
        elif name.endswith("weight_g"):
            parameter.fill_(0.8)
    return network.eval()


@pytest.mark.parametrize("version", [1, 2, 3])
def test_nemo_archives_load(version, speech, tmp_path):
    from omegaconf import OmegaConf

    target = "nemo.collections.asr.parts.preprocessing.features.FilterbankFeatures"
    generator = {"_target_": "nemo.collections.tts.modules.hifigan_modules.Generator"} | peers.hifigan_config(version)
    config = {
        "preprocessor": {"_target_": target} | peers.nemo_mel_config(version == 2),
        "generator": generator,
        "l1_loss_factor": 45,
    }
    config["train_ds"] = {
        "dataset": {"_target_": "nemo.collections.tts.data.dataset.VocoderDataset"},
        "defer_setup": True,
    }
    theirs = peers.nemo("models").HifiGanModel(OmegaConf.create(config))
    louder(theirs.generator)
    theirs.save_to(str(tmp_path / "model.nemo"))
    ours = vocoderlib.load(tmp_path / "model.nemo")
    mel = theirs.audio_to_melspec_precessor(speech, torch.tensor([speech.shape[1]]))[0][..., :40]
    assert (ours.mel(speech)[..., :40] - mel).abs().mean() < 1e-4
    close(ours(mel), theirs.convert_spectrogram_to_audio(spec=mel))
    assert start_from(
        read_source(tmp_path / "model.nemo", with_discriminators=True),
        "peer",
        ours.recipe,
        Network(ours.recipe).generator,
        build_discriminators(ours.recipe),
    )


@pytest.mark.parametrize("v2", [False, True])
def test_bigvgan_checkpoints_load(v2, speech, tmp_path):
    theirs, period, second = peers.bigvgan(v2)
    louder(theirs)._save_pretrained(tmp_path)
    torch.save(
        {"mpd": period.state_dict(), "mrd": second.state_dict(), "steps": 1},
        tmp_path / "bigvgan_discriminator_optimizer.pt",
    )
    ours = vocoderlib.load(tmp_path)
    close(ours(mel := ours.mel(speech)[..., :24]), theirs(mel)[:, 0])
    assert start_from(
        read_source(tmp_path, with_discriminators=True),
        "peer",
        ours.recipe,
        Network(ours.recipe).generator,
        build_discriminators(ours.recipe),
    )


def test_vocos_checkpoints_load(speech, tmp_path):
    theirs = peers.vocos(tmp_path).eval()
    torch.save(theirs.state_dict(), tmp_path / "pytorch_model.bin")
    close(vocoderlib.load(tmp_path)(mel := theirs.feature_extractor(speech)), theirs.decode(mel))


def test_speecht5_checkpoints_load(speech, tmp_path):
    from transformers import SpeechT5HifiGan, SpeechT5HifiGanConfig

    theirs = SpeechT5HifiGan(SpeechT5HifiGanConfig(initializer_range=0.025)).eval()
    theirs.mean.normal_(-2, 0.5), theirs.scale.uniform_(0.5, 1)
    theirs.save_pretrained(tmp_path)
    ours = vocoderlib.load(tmp_path)
    close(ours(mel := ours.mel(speech)[..., :40]), theirs(mel.mT))


@pytest.mark.parametrize("version", [1, 3])
def test_our_hifigan_export_loads_strictly_into_nemo(version, speech, tmp_path):
    shape = recipe(f"hifigan-v{version}")
    export(ours := Model(shape, Network(shape).generator.state_dict(), "new"), "hifigan", tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    theirs = peers.nemo("modules.hifigan_modules").Generator(
        **{key: config[key] for key in peers.hifigan_config(1)} | {"resblock": int(config["resblock"])}
    )
    state = renamed(
        torch.load(tmp_path / "g_00000000")["generator"],
        {r"resblocks\.(\d+)": lambda at: "resblocks.{}.{}".format(*divmod(int(at[1]), 3))},
    )
    theirs.load_state_dict(state, strict=True)
    close(ours(mel := ours.mel(speech)[..., :40]), theirs(x=mel)[:, 0])


def test_nemo_reads_our_manifests_and_draws_our_shares(tmp_path):
    from omegaconf import OmegaConf

    corpora = {
        "few": {"path": corpus(tmp_path / "few", 10), "weight": 0.3},
        "many": {"path": corpus(tmp_path / "many", 300, first=10), "weight": 0.7},
    }
    block = OmegaConf.load(prepared(tmp_path, corpora=corpora).manifests / "nemo_ds_meta.yaml")
    dataset = peers.nemo("data.vocoder_dataset").VocoderDataset(
        block.train_ds_meta, 22050, n_samples=4096, weighted_sampling_steps_per_epoch=1000
    )
    drawn = Counter(dataset.data_samples[index].dataset_name for index in dataset.get_sampler(16, 1))
    assert drawn["few"] / 16000 == pytest.approx(0.3, abs=0.015)
    assert dataset[0]["audio"].shape == (4096,)
