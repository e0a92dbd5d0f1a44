"""Other projects' checkpoints load right, or not at all. `make parity` compares them with their own code."""

import gzip
import hashlib
import io
import json
import os
import subprocess
import sys
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import torch
import torchaudio
from support import sound, untrained, write_config

import vocoderlib
from vocoderlib.errors import DataError
from vocoderlib.model_io.sources import read_source
from vocoderlib.model_io.weights import renamed
from vocoderlib.release.export import export


@pytest.fixture(scope="module")
def official(tmp_path_factory):
    """A generator's weights and config, as the official HiFi-GAN code has them."""
    export(untrained("hifigan-v1"), "hifigan", folder := tmp_path_factory.mktemp("official"))
    config = json.loads((folder / "config.json").read_text())
    del config["vocoderlib_mel"]
    return torch.load(folder / "g_00000000")["generator"], config


def vocos(folder, features=(), head=(), **extra_tensors):
    features = {"sample_rate": 24000, "n_fft": 1024, "hop_length": 256, "n_mels": 100} | dict(features)
    parts = {
        "feature_extractor": {"class_path": "vocos.feature_extractors.MelSpectrogramFeatures", "init_args": features},
        "backbone": {"init_args": {"input_channels": 100, "dim": 64, "intermediate_dim": 128, "num_layers": 2}},
        "head": {"init_args": {"dim": 64, "n_fft": 1024, "hop_length": 256, "padding": "center"} | dict(head)},
    }
    state = renamed(untrained("vocos", 24000).network.generator.state_dict(), {r"^head\.": "head.out."})
    (folder / "config.yaml").write_text(json.dumps(parts))
    torch.save(state | extra_tensors, folder / "pytorch_model.bin")
    return parts, state


def test_vocoss_filters_are_those_of_its_config(tmp_path):
    settings = {"f_max": 8000, "norm": "slaney", "mel_scale": "slaney"}
    theirs = torchaudio.transforms.MelSpectrogram(24000, 1024, hop_length=256, n_mels=100, power=1, **settings)
    filters = {"feature_extractor.mel_spec.mel_scale.fb": theirs.mel_scale.fb}
    vocos(tmp_path, settings, **filters)
    audio = torch.from_numpy(sound(0))
    torch.testing.assert_close(vocoderlib.load(tmp_path).mel(audio), theirs(audio).log(), atol=1e-3, rtol=0)

    vocos(tmp_path, **filters)
    with pytest.raises(DataError, match="other mel filters than its config states"):
        vocoderlib.load(tmp_path)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"features": {"preemphasis": 0.97}}, "`feature_extractor.init_args.preemphasis`"),
        ({"features": {"padding": "causal"}}, "is causal"),
        ({"head": {"padding": "same"}}, "`head.init_args.padding` is same"),
    ],
)
def test_vocos_settings_that_are_not_known_are_refused(tmp_path, changes, words):
    vocos(tmp_path, **changes)
    with pytest.raises(DataError, match=words):
        vocoderlib.load(tmp_path)


def test_the_last_checkpoint_of_vocoss_trainer_loads(tmp_path):
    parts, state = vocos(tmp_path)
    published = vocoderlib.load(tmp_path)
    (tmp_path / "config.yaml").write_text(json.dumps({"model": {"init_args": parts}, "trainer": {}}))
    (last := tmp_path / "checkpoints/last.ckpt").parent.mkdir()
    torch.save({"epoch": 3, "state_dict": state | {"melspec_loss.mel_spec.window": torch.ones(1)}}, last)
    np.testing.assert_array_equal(vocoderlib.load(last).reconstruct(sound(0)), published.reconstruct(sound(0)))


def test_an_official_config_with_a_forks_setting_is_refused(tmp_path, official):
    state, config = official
    torch.save({"generator": state}, tmp_path / "g_00000001")
    (tmp_path / "config.json").write_text(
        json.dumps(config | {"num_gpus": 1, "resblock_initial_channel": 256, "fmax_loss": None, "gen_istft_n_fft": 16})
    )
    with pytest.raises(DataError, match=r"change the result: `gen_istft_n_fft`\."):
        vocoderlib.load(tmp_path)


def test_a_checkpoint_that_is_not_its_configs_kind_is_told(tmp_path, official):
    torch.save({"epoch": 3, "state_dict": official[0]}, tmp_path / "last.ckpt")
    (tmp_path / "config.json").write_text(json.dumps(official[1]))
    with pytest.raises(DataError, match="`epoch` is no tensor"):
        vocoderlib.load(tmp_path)


def nemo(path, official, version=None, **features):
    state, config = official
    generator = {key: value for key, value in config.items() if key.startswith(("upsample", "resblock"))}
    preprocessor = {"sample_rate": 22050, "n_window_size": 1024, "n_window_stride": 256, "nfilt": 80, "normalize": None}
    settings = {"generator": generator, "preprocessor": preprocessor | features}
    nested = renamed(state, {r"resblocks\.(\d+)": lambda at: "resblocks.{}.{}".format(*divmod(int(at[1]), 3))})
    torch.save({f"generator.{key}": tensor for key, tensor in nested.items()}, weights := io.BytesIO())
    settings |= {"nemo_version": version} if version else {}
    members = {"./model_weights.ckpt": weights.getvalue(), "./model_config.yaml": json.dumps(settings).encode()}
    with tarfile.open(path, "w:gz") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


@pytest.mark.parametrize(
    ("version", "features", "padding", "window"),
    [
        (None, {"stft_exact_pad": True}, "reflect", "symmetric"),
        (None, {"stft_exact_pad": True, "stft_conv": True}, "reflect", "periodic"),
        (None, {}, "centered", "symmetric"),
        ("1.8.0", {"stft_exact_pad": True, "stft_conv": True}, "centered", "symmetric"),
        ("2.5.0", {"exact_pad": True}, "zeros", "symmetric"),
        ("2.5.0", {}, "centered-zeros", "symmetric"),
    ],
)
def test_nemos_padding_is_that_of_its_version(tmp_path, official, version, features, padding, window):
    mel = read_source(nemo(tmp_path / "a.nemo", official, version, **features)).recipe["mel"]
    assert (mel["padding"], mel["window"]) == (padding, window)


def test_a_gzipped_archive_is_unpacked_once(tmp_path, official, monkeypatch):
    path, rewinds = nemo(tmp_path / "a.nemo", official), []
    rewind = gzip._GzipReader._rewind
    monkeypatch.setattr(gzip._GzipReader, "_rewind", lambda reader: rewinds.append(rewind(reader)))
    vocoderlib.load(path)
    assert len(rewinds) <= 1


def test_coquis_hifigan_takes_coquis_mel(tmp_path, official):
    state, config = official
    shape = {key: value for key, value in config.items() if key.startswith(("upsample", "resblock_"))}
    shape["upsample_factors"] = shape.pop("upsample_rates")
    settings = {"generator_model": "hifigan_generator", "generator_model_params": shape, "audio": {"mel_fmin": 50}}
    (tmp_path / "config.json").write_text(json.dumps(settings))
    torch.save({"model": {f"model_g.{key}": tensor for key, tensor in state.items()}}, tmp_path / "best_model.pth")
    loaded = vocoderlib.load(tmp_path)
    assert (loaded.mel_spec.fmin, loaded.mel_spec.clip) == (50, (-4, 4))
    np.testing.assert_allclose(loaded(mel := loaded.mel(sound(0))), untrained("hifigan-v1")(mel), atol=1e-4)


def test_parallel_wavegans_latest_hifigan_takes_its_scaled_mel(tmp_path, official):
    names = {
        "conv_pre": "input_conv",
        r"^ups\.(\d)": r"upsamples.\1.1",
        r"resblocks\.(\d+\.convs\d\.\d)": r"blocks.\1.1",
        "conv_post": "output_conv.1",
    }
    torch.save({"model": {"generator": renamed(official[0], names)}}, tmp_path / "checkpoint-1000000steps.pkl")
    (tmp_path / "checkpoint-950000steps.pkl").write_text("an earlier one")
    np.save(tmp_path / "stats.npy", [np.full(80, -2.0), np.full(80, 0.5)])
    config = {"sampling_rate": 22050, "fft_size": 1024, "hop_size": 256, "num_mels": 80}
    config |= {"generator_type": "HiFiGANGenerator", "generator_params": {"channels": 32}}
    (tmp_path / "config.yml").write_text(json.dumps(config))
    loaded = vocoderlib.load(tmp_path)
    assert loaded.mel_spec.deviation == [0.5] * 80
    np.testing.assert_allclose(loaded(mel := loaded.mel(sound(0))), untrained("hifigan-v1")(mel), atol=1e-4)

    (tmp_path / "config.yml").write_text(json.dumps(config | {"generator_type": "MelGANGenerator"}))
    with pytest.raises(DataError, match="--from-tts"):
        vocoderlib.load(tmp_path)


@pytest.mark.slow
def test_reading_a_config_fetches_a_hub_models_discriminators_for_training_offline(tmp_path, official, clips):
    files = {"config.json": json.dumps(official[1]).encode()}
    for name, content in (("g_00000001", {"generator": official[0]}), ("do_00000001", {"mpd": {"a": torch.ones(1)}})):
        torch.save(content, buffer := io.BytesIO())
        files[name] = buffer.getvalue()
    commit = "a" * 40

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            name = self.path.split("?")[0].rsplit("/", 1)[1]
            listing = [{"type": "file", "path": path, "size": len(files[path]), "oid": commit} for path in files]
            about = {"id": "a/b", "sha": commit, "siblings": [{"rfilename": path} for path in files]}
            self.body = files.get(name) or json.dumps(listing if "/tree/" in self.path else about).encode()
            self.send_response(200)
            for header in (
                ("X-Repo-Commit", commit),
                ("ETag", hashlib.sha1(self.body).hexdigest()),
                ("Content-Length", len(self.body)),
            ):
                self.send_header(*header)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(self.body)

        def log_message(self, *arguments):
            pass

    config = write_config(tmp_path, model={}, init_from="a/b", corpora={"a": {"path": clips}})
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_CACHE": str(tmp_path / "cache")}
        hub["HF_HUB_ETAG_TIMEOUT"] = "10"  # the client overflows on the huge ones that some environments set
        python(f"vocoderlib.load_config({str(config)!r})", hub)
        server.shutdown()
    offline = (
        "from vocoderlib.model_io.sources import read_source; print(*read_source('a/b', None, True).discriminators)"
    )
    assert python(offline, hub | {"HF_HUB_OFFLINE": "1"}) == "period"


def python(code, environment):
    command = [sys.executable, "-c", f"import vocoderlib; {code}"]
    return subprocess.run(
        command, env=os.environ | environment, check=True, text=True, stdout=subprocess.PIPE
    ).stdout.strip()
