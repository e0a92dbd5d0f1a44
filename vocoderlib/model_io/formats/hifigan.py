"""The official HiFi-GAN format, a g_* file with its config.json. BigVGAN's checkpoints have it too."""

import json
import logging
import re
from pathlib import Path

import torch

from vocoderlib.config.conventions import CONVENTIONS
from vocoderlib.config.foreign_keys import ForeignKeys
from vocoderlib.config.generators.hifigan import HifiGanSettings
from vocoderlib.config.mel import MelSpec
from vocoderlib.config.presets import Tree
from vocoderlib.config.recipe import Recipe
from vocoderlib.errors import ConfigError, DataError
from vocoderlib.model_io.formats.shared import GENERATOR_KEYS, has_paired_convs, read_state, upsampler_settings
from vocoderlib.model_io.weights import State, Weights, renamed, with_old_weight_norm

log = logging.getLogger(__name__)
GENERATOR_FILE = "g_00000000"
_MEL_KEYS = {
    "sample_rate": "sampling_rate", "n_fft": "n_fft", "hop": "hop_size", "window_length": "win_size",
    "bands": "num_mels", "fmin": "fmin", "fmax": "fmax",
}  # fmt: skip
# Of training, of the discriminators, and what the weights show.
_HARMLESS = (
    r"resblock(_initial_channel)?|num_freq|seed|segment_size|fmax(_for)?_loss|dist_config|clip_grad_norm",
    r"use_cuda_kernel|normalize_volume",
    r"(num|batch|learning|adam|lr|lambda|mpd|mrd|mbd|cqtd|discriminator)_\w+|resolutions",
    r"use_(spectral_norm|mbd_instead_of_mrd|multiscale_melloss)",
)


def recognises(config: Tree) -> bool:
    return "upsample_rates" in config


def read(config: Tree, origin: Path, path: Path, with_discriminators: bool) -> Weights:
    keys = ForeignKeys(config, origin)
    official_mel = {"convention": "hifigan"} | {ours: keys.take(theirs) for ours, theirs in _MEL_KEYS.items()}
    mel = keys.take("vocoderlib_mel", None) or official_mel
    content = read_state(path)
    generator = renamed(content.get("generator", content), GENERATOR_KEYS)
    shape = upsampler_settings(keys)
    if "activation" in config:
        if (keys.take("activation"), keys.take("snake_logscale"), has_paired_convs(generator)) != (
            "snakebeta",
            True,
            True,
        ):
            raise DataError(
                f"{path}: of BigVGAN's variants, only the released one (snakebeta, log scale, block 1) is supported."
            )
        shape["tanh_output"] = keys.take("use_tanh_at_final", True)
        shape["output_bias"] = keys.take("use_bias_at_final", True)
        preset = "bigvgan-v2" if keys.take("use_cqtd_instead_of_mrd", False) else "bigvgan-base"
    else:
        shape["paired_convs"] = has_paired_convs(generator)
        preset = "hifigan-v1"
    keys.finish(*_HARMLESS)

    others = path.with_name(re.sub(r"^g_", "do_", path.name).replace("generator", "discriminator_optimizer"))
    discriminators = {}
    if with_discriminators and others != path and others.exists():
        kinds = {"mpd": "period", "msd": "scale", "mrd": "cqt" if preset == "bigvgan-v2" else "resolution"}
        constants: dict[str, str | None] = {r"cqt_transform|resample\.": None}
        discriminators = {
            kinds[name]: renamed(state, constants) for name, state in read_state(others).items() if name in kinds
        }
    return Weights({"preset": preset, "generator": shape, "mel": mel}, generator, discriminators)


def official_shape(recipe: Recipe) -> tuple[HifiGanSettings, list[int]]:
    """The generator's settings and its upsampling kernels, if the official code can build it."""
    shape = recipe.generator
    if not isinstance(shape, HifiGanSettings) or shape.standardize_input:
        raise ConfigError(
            "The hifigan format holds only plain HiFi-GAN generators. Export this one as safetensors or onnx."
        )
    kernels = shape.kernels or [2 * rate for rate in shape.rates]
    has_official_blocks = all(len(block) == (3 if shape.paired_convs else 2) for block in shape.block_dilations)
    pads_evenly = all((kernel - rate) % 2 == 0 for kernel, rate in zip(kernels, shape.rates, strict=True))
    if not (has_official_blocks and pads_evenly):
        raise ConfigError(
            "The official HiFi-GAN code cannot build these blocks or strides. Export as safetensors or onnx."
        )
    return shape, list(kernels)


def write_official(recipe: Recipe, weights: State, folder: Path) -> None:
    mel = recipe.mel
    shape, kernels = official_shape(recipe)
    official = MelSpec(**CONVENTIONS["hifigan"] | mel.model_dump(include=set(_MEL_KEYS)))
    if official != mel:
        log.warning("This model's mel is not HiFi-GAN's own. Feed it the one under `vocoderlib_mel` in config.json.")
    config = {
        "resblock": "1" if shape.paired_convs else "2",
        "upsample_rates": shape.rates,
        "upsample_kernel_sizes": kernels,
        "upsample_initial_channel": shape.channels,
        "resblock_kernel_sizes": shape.block_kernels,
        "resblock_dilation_sizes": shape.block_dilations,
        "segment_size": recipe.segment_samples,
        "num_mels": mel.bands,
        "num_freq": mel.n_fft // 2 + 1,
        "n_fft": mel.n_fft,
        "hop_size": mel.hop,
        "win_size": mel.window_samples,
        "sampling_rate": mel.sample_rate,
        "fmin": mel.fmin,
        "fmax": mel.fmax,
        "fmax_for_loss": None,
        "seed": 1234,
        "vocoderlib_mel": {"convention": "hifigan", **mel.model_dump()},
    }
    state = with_old_weight_norm({name: tensor.cpu() for name, tensor in weights.items()})
    state = state if shape.paired_convs else renamed(state, {r"\.convs1\.": ".convs."})
    torch.save({"generator": state}, folder / GENERATOR_FILE)
    (folder / "config.json").write_text(json.dumps(config, indent=1))
