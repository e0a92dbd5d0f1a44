"""A small network that tells, for each frame, whether it is speech and how much of its energy is.

It runs in NumPy, on pairs of frames, at over 30,000 times real time. tools/speech_detector/ trains it.
"""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vocoderlib.audio.spectrogram import Powers

WEIGHTS = Path(__file__).with_name("speech.npz")
DILATIONS = (1, 2, 4)
PERCENTILES = (0.15, 0.5, 0.9)
FLOOR = 1e-7  # of a band's power, against the mean power of a frame
Activations = NDArray[np.float32]


class SpeechFrames(NamedTuple):
    is_speech: NDArray[np.bool_]
    speech_energy_share: NDArray[np.float32]
    """Of `audible_energies`."""


def audible_energies(powers: Powers) -> NDArray[np.float32]:
    """Without the first band. Many microphones pick up more rumble than speech, and nobody hears it."""
    energies: NDArray[np.float32] = np.einsum("ij->i", powers[:, 1:])
    return energies


def find_speech(powers: Powers) -> SpeechFrames:
    """Give it from a few frames to ten seconds of them. It judges each against all the others, at any level."""
    count = len(powers)
    level = audible_energies(powers).sum() / count + np.float32(1e-20)
    features = np.zeros((count + count % 2, powers.shape[1]), np.float32)
    np.multiply(powers, 1 / level, out=features[:count])
    features += np.float32(FLOOR)
    features = np.log(features, out=features)
    features *= np.float32(1 / 4)
    features += np.float32(2)
    # Each band's percentiles show the noise floor.
    ranks = [int(percentile * count) for percentile in PERCENTILES]
    spread = np.sort(features[:count].T)[:, ranks].ravel()

    hidden = _relu(_linear("input", features.reshape(len(features) // 2, -1)) + _linear("spread", spread))
    for number, dilation in enumerate(DILATIONS):
        hidden += _relu(_linear(f"convolutions.{number}", _with_neighbours(hidden, dilation)))
    context = _relu(_linear("context", np.einsum("ij->j", hidden) / len(hidden)))
    hidden = _relu(_linear("mix", hidden) + _linear("mix_context", context))
    speech_logit, energy_logit = _linear("output", hidden).reshape(-1, 2)[:count].T
    return SpeechFrames(speech_logit > 0, (1 + np.tanh(energy_logit / 2)) / 2)


def _with_neighbours(frames: Activations, distance: int) -> Activations:
    """Each frame between the ones `distance` before and after it, so that one product is a convolution."""
    count, channels = frames.shape
    joined = np.zeros((count, 3, channels), np.float32)
    joined[distance:, 0] = frames[:-distance]
    joined[:, 1] = frames
    joined[:-distance, 2] = frames[distance:]
    return joined.reshape(count, -1)


def _linear(layer: str, inputs: Activations) -> Activations:
    weights = _weights()
    outputs: Activations = inputs @ weights[f"{layer}.weight"]
    outputs += weights[f"{layer}.bias"]
    return outputs


def _relu(values: Activations) -> Activations:
    return np.maximum(values, 0, out=values)


@cache
def _weights() -> dict[str, Activations]:
    with np.load(WEIGHTS) as stored:
        return {name: np.ascontiguousarray(stored[name].T, np.float32) for name in stored.files}
