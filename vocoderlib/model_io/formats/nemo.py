"""A .nemo archive, and NeMo's HiFi-GAN in one."""

import io
import math
import re
import tarfile
from pathlib import Path

import numpy as np

from vocoderlib.config.foreign_keys import ForeignKeys
from vocoderlib.config.loading import MAX_BYTES, parse_yaml, plain
from vocoderlib.config.presets import Tree
from vocoderlib.errors import DataError
from vocoderlib.model_io.formats.nemo_codec import read_codec
from vocoderlib.model_io.formats.shared import GENERATOR_KEYS, has_paired_convs, upsampler_settings
from vocoderlib.model_io.torch_file import read_tensors
from vocoderlib.model_io.weights import Weights, renamed, under

_MOST_BYTES = {"model_config.yaml": MAX_BYTES, "model_weights.ckpt": 2**32}
_GUARDS = {"tiny": float(np.finfo(np.float32).tiny), "eps": float(np.finfo(np.float32).eps)}
# These act only in training, or on frames past a clip's end.
_HARMLESS = "_target_|dither|pad_to|pad_value|max_duration|rng|nb_augmentation_prob|nb_max_freq"


def read_nemo(path: Path) -> Weights:
    files = _members(path)
    config = plain(parse_yaml(files["model_config.yaml"].decode(errors="replace"), str(path)))
    state = read_tensors(io.BytesIO(files.pop("model_weights.ckpt")), path)
    if "audio_encoder" in config:
        return read_codec(config, state, path)
    top = ForeignKeys(config, path)
    version = tuple(map(int, re.findall(r"\d+", str(top.take("nemo_version", "1.0")))[:2]))
    keys = top.section("generator")
    if "hifigan" not in str(target := keys.take("_target_", "hifigan")).lower():
        raise keys.refusal("_target_", target, "only NeMo's HiFi-GAN and its audio codec load")
    shape = upsampler_settings(keys)
    keys.finish("resblock|initial_input_size|apply_weight_init_conv_pre")
    mel = _mel(top.section("preprocessor"), version)

    count = len(shape["block_kernels"])
    flat = {
        re.sub(r"^resblocks\.(\d+)\.(\d+)", lambda at: f"resblocks.{int(at[1]) * count + int(at[2])}", key): tensor
        for key, tensor in under("generator.", state).items()
    }
    recipe = {
        "preset": "hifigan-nemo" if mel["log"] == "log1p" else "hifigan-v1",
        "generator": shape | {"paired_convs": has_paired_convs(flat)},
        "mel": mel,
    }
    families = {"period": under("mpd.", state), "scale": under("msd.", state)}
    return Weights(recipe, renamed(flat, GENERATOR_KEYS), {kind: state for kind, state in families.items() if state})


def _members(path: Path) -> dict[str, bytes]:
    """In one pass, since each step back in a gzipped archive unpacks it again from its start."""
    files = {}
    with tarfile.open(path) as archive:
        for member in archive:
            name = Path(member.name).name
            if name in _MOST_BYTES and (file := archive.extractfile(member) if member.isreg() else None):
                if member.size > _MOST_BYTES[name]:
                    raise DataError(
                        f"{path}: its {name} is over {_MOST_BYTES[name] >> 20:,} MB, too large for a vocoder."
                    )
                files[name] = file.read()
    return files


def _mel(keys: ForeignKeys, version: tuple[int, ...]) -> Tree:
    if normalization := keys.take("normalize", "per_feature"):
        raise keys.refusal("normalize", normalization, "a mel that is scaled by its own clip cannot be stated here")
    keys.choice("window", "hann")
    keys.choice("log", True)
    keys.choice("frame_splicing", 1)

    # Until version 1.8 there was also a transform by convolution, with a window and a setting for padding of its own.
    by_convolution = keys.take("stft_conv", False) and version < (1, 8)
    pads_early = keys.take("stft_exact_pad", False) and version < (1, 8)
    is_exact = keys.take("exact_pad", False) or pads_early
    reflects = version < (2, 5)
    paddings = ("reflect", "centered") if reflects else ("zeros", "centered-zeros")

    window_length = keys.take("n_window_size", 320)
    mel = {
        "convention": "nemo",
        "sample_rate": keys.take("sample_rate", 16000),
        "preemphasis": keys.take("preemph", 0.97) or 0,
        "n_fft": keys.take("n_fft", None) or 2 ** math.ceil(math.log2(window_length)),
        "hop": keys.take("n_window_stride", 160),
        "window_length": window_length,
        "window": "periodic" if by_convolution else "symmetric",
        "padding": paddings[0] if is_exact else paddings[1],
        "epsilon": 1e-5 if keys.take("use_grads", False) and not by_convolution else 0,
        "spectrum": "power" if keys.choice("mag_power", 2, 1) == 2 else "magnitude",
        "bands": keys.take("nfilt", 64),
        "fmin": keys.take("lowfreq", 0),
        "fmax": keys.take("highfreq", None),
        "area_normalized": keys.choice("mel_norm", "slaney", None) == "slaney",
        "log": "ln",
    }
    guard = keys.take("log_zero_guard_value", 2**-24)
    guard = float(_GUARDS.get(guard, guard))
    if keys.choice("log_zero_guard_type", "add", "clamp") == "clamp":
        mel["floor"] = guard
    else:
        mel |= {"log": "log1p"} if guard == 1 else {"log_offset": guard}
    keys.finish(_HARMLESS)
    return mel
