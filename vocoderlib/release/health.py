"""The checks that every model must pass, whether or not there is a promoted one to compare it with."""

import logging
from typing import cast

import numpy as np
import torch

from vocoderlib.audio.stream import Samples
from vocoderlib.data.dataset import Dataset
from vocoderlib.errors import VocoderError
from vocoderlib.inference.model import Model
from vocoderlib.models.losses import full_band_mel
from vocoderlib.records.train_state import TrainState
from vocoderlib.release.held_out_copy import HeldOutSet
from vocoderlib.release.regression import compare_models
from vocoderlib.training.resuming import build_initial_weights

log = logging.getLogger(__name__)
_PROBE_CLIP_COUNT = 8
_PROBE_SECONDS = 3
_MIN_OUTPUT_DEVIATION = 1e-6
_MAX_CONSTANT_FRACTION = 0.9  # of the samples, as when the last activation saturates
_MAX_ERROR_RATIO = 1.3  # to the mel error of the initial weights
# Below this, a rise in predicted MOS excuses that. An untrained `fast-v2` minimises the mel error and sounds worse.
_MAX_EXCUSABLE_ERROR = 0.5
_MIN_CODE_FRACTION = 0.02  # of the codes that a codebook could have used on the probe clips

ProbeClips = list[tuple[Samples, Samples | None]]


def read_probe_clips(dataset: Dataset) -> ProbeClips:
    """Return a few held-out clips, or training clips if there are none."""
    rows = [
        row for extent in (dataset.rows("val") or dataset.rows("train")).values() for row in extent[:_PROBE_CLIP_COUNT]
    ]
    indices = np.unique(np.linspace(0, len(rows) - 1, _PROBE_CLIP_COUNT).astype(int))
    return [dataset.read_clip(rows[index], _PROBE_SECONDS) for index in indices]


def find_defect(model: Model, clips: ProbeClips) -> str | None:
    """Return why `model` must not be shipped, or None."""
    outputs = _synthesize(model, clips)
    if not all(np.isfinite(output).all() for output in outputs):
        return "its output is not finite"
    if all(map(_is_constant, outputs)):
        return "its output is constant"
    return None


def find_regression(model: Model, state: TrainState, dataset: Dataset, clips: ProbeClips) -> str | None:
    """Return how a first model is no result of training, judged against the weights that it started from, or None."""
    try:
        initial = Model(model.recipe, build_initial_weights(dataset, state), "the initial weights", str(model.device))
    except VocoderError as error:
        log.warning("The model is not compared with the weights that it started from: %s", error)
        return None
    parameters = zip(model.network.generator.parameters(), initial.network.generator.parameters(), strict=True)
    if state.skipped_updates and all(torch.allclose(trained, start) for trained, start in parameters):
        return "every update of its generator was skipped"
    mel_error, initial_error = (_compute_mel_error(each, clips) for each in (model, initial))
    if mel_error <= _MAX_ERROR_RATIO * initial_error:
        return None
    if mel_error <= _MAX_EXCUSABLE_ERROR:
        comparison = compare_models(model, initial, HeldOutSet([""] * len(clips), clips, {}), ["mos"], by_mean=True)
        if comparison and comparison.is_acceptable:
            return None
    return f"its mel error is {mel_error:.3f}, against {initial_error:.3f} for the weights that it started from"


def describe_collapsed_codebooks(model: Model, clips: ProbeClips) -> str | None:
    if model.recipe.takes_mel:
        return None
    codes = np.concatenate(model.encode([audio for audio, _ in clips], 1.0), -1)
    codebook_count, codebook_size = model.network.generator.codebook_shape()
    max_collapsed_count = max(_MIN_CODE_FRACTION * min(codebook_size, codes.shape[1]), 1)
    used_counts = [count for codebook in codes if (count := len(np.unique(codebook))) <= max_collapsed_count]
    if not used_counts:
        return None
    return (
        f"{len(used_counts)} of its {codebook_count} codebooks have collapsed, "
        f"to at most {max(used_counts)} of {codebook_size:,} codes in {codes.shape[1]:,} frames"
    )


def _synthesize(model: Model, clips: ProbeClips) -> list[Samples]:
    def synthesize_clip(audio: Samples, mel: Samples | None) -> Samples:
        if mel is None or model.network.generator.signals:
            return cast(Samples, model.reconstruct(audio, 1.0))
        return cast(Samples, model(mel))

    return [synthesize_clip(audio, mel) for audio, mel in clips]


def _is_constant(audio: Samples) -> bool:
    return bool(np.mean(np.abs(audio - np.median(audio)) < _MIN_OUTPUT_DEVIATION) > _MAX_CONSTANT_FRACTION)


def _compute_mel_error(model: Model, clips: ProbeClips) -> float:
    """The L1 distance of the log mels, as in the validation loss."""
    transform = full_band_mel(model.mel_spec)
    errors = []
    for (audio, _), output in zip(clips, _synthesize(model, clips), strict=True):
        sample_count = min(len(audio), len(output))
        pair = np.stack([audio[:sample_count], output[:sample_count]])
        target, prediction = transform(model.runner.whole_frames(torch.from_numpy(pair)))
        errors.append(float((target - prediction).abs().mean()))
    return float(np.mean(errors))
