"""Carrying a generator's weights over to another mel."""

import logging

import numpy as np
import soxr
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vocoderlib.audio.stream import Samples
from vocoderlib.config.mel import MelSpec
from vocoderlib.config.recipe import Recipe
from vocoderlib.data.batch import make_batch
from vocoderlib.model_io.weights import State, Weights, folded, load_weights
from vocoderlib.models.generator import Generator, PlainModule
from vocoderlib.models.network import Network
from vocoderlib.models.ops.spectral import MelSpectrogram

log = logging.getLogger(__name__)
_FRAMES_A_SECOND = 50  # which is a whole hop at every usual rate
_MARGIN = 2  # frames to either side that a window may reach
_RIDGE = 1e-4  # of the features' variance
_PROBE_FRAMES = 16
_NAMED = 3


def adapted(weights: Weights, origin: str, recipe: Recipe, audio: Samples) -> Weights:
    """The same weights for `recipe`, which has another mel. `audio` is (examples, samples) of the training data."""
    old_recipe = Recipe.model_validate(weights.recipe)
    old, new = Network(old_recipe).eval(), Network(recipe).eval()
    load_weights(old.generator, weights.generator, origin)
    source, fresh = folded(old.generator.state_dict()), folded(new.generator.state_dict())
    state = new.generator.carried_over(source, old_recipe.mel)
    fitting = {key: tensor for key, tensor in state.items() if key in fresh and tensor.shape == fresh[key].shape}
    load_weights(new.generator, fresh | fitting, origin)

    if _frame_values(old_recipe.mel) != _frame_values(recipe.mel):
        new_features = _features(new.generator, recipe.mel, audio, recipe.sample_rate)
        old_features = _features(old.generator, old_recipe.mel, audio, recipe.sample_rate)
        matrix, offsets = _linear_map(new_features, old_features)
        for layer in _first_layers(new, recipe):
            fitting |= _mapped_layer(layer, source, matrix, offsets)

    mapped = [key for key, tensor in fitting.items() if tensor is not source[key]]
    _tell(origin, len(fitting) - len(mapped), mapped, [key for key in fresh if key not in fitting])
    return weights._replace(recipe=recipe.model_dump(mode="json"), generator=fresh | fitting)


def _frame_values(spec: MelSpec) -> dict[str, object]:
    """The settings that decide a frame's values, and not only where it lies."""
    return {name: value for name, value in spec.resolved().items() if name not in ("hop", "padding")}


@torch.no_grad()
def _features(generator: Generator, spec: MelSpec, audio: Samples, sample_rate: int) -> Tensor:
    """(frames, bands) of what the first layers are given, where there is sound. All mels get the same times."""
    frames = audio.shape[1] * _FRAMES_A_SECOND // sample_rate
    # In digital silence two mels are at floors that have nothing to do with each other.
    peaks = F.adaptive_max_pool1d(torch.from_numpy(audio).abs(), frames)
    has_sound = (peaks > 0).unfold(1, 2 * _MARGIN, 1).all(-1)[:, :-1]
    if spec.sample_rate != sample_rate:
        audio = np.ascontiguousarray(soxr.resample(audio.T, sample_rate, spec.sample_rate).T)
    aligned = spec.model_copy(update={"hop": round(spec.sample_rate / _FRAMES_A_SECOND), "padding": "centered"})
    mel = MelSpectrogram(aligned)(torch.from_numpy(audio))
    return generator.mel_features(mel)[..., _MARGIN : frames - _MARGIN].mT[has_sound].double()


def _linear_map(new: Tensor, old: Tensor) -> tuple[Tensor, Tensor]:
    """By ridge regression, the matrix and offsets for which `new @ matrix + offsets` is nearest to `old`."""
    centred = new - new.mean(0)
    covariance = centred.T @ centred
    ridge = _RIDGE * covariance.diagonal().mean() + 1e-9
    matrix = torch.linalg.solve(covariance + ridge * torch.eye(len(covariance)), centred.T @ (old - old.mean(0)))
    return matrix.float(), (old.mean(0) - new.mean(0) @ matrix).float()


@torch.no_grad()
def _first_layers(network: Network, recipe: Recipe) -> list[str]:
    """The names of the convolutions and linear layers that are given the mel's features."""
    generator = network.generator
    samples = _PROBE_FRAMES * recipe.hop + recipe.segment_samples
    noise = np.random.default_rng(0).normal(0, 0.1, (1, samples)).astype(np.float32)
    batch = network.with_mel(make_batch(noise, None, generator.signals, recipe.mel))
    assert batch.mel is not None
    features = generator.mel_features(batch.mel)
    root = generator.module if isinstance(generator, PlainModule) else generator
    names = {layer: name for name, layer in root.named_modules()}
    found = []

    def note(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        is_convolution = isinstance(layer, nn.Conv1d) and layer.groups == 1 and torch.equal(inputs[0], features)
        if is_convolution or (isinstance(layer, nn.Linear) and torch.equal(inputs[0], features.mT)):
            found.append(names[layer])

    for layer in names:
        layer.register_forward_pre_hook(note)
    network(batch)
    if not found:
        log.warning("No layer of this generator takes the mel as it is, so none is mapped to the new one.")
    return found


def _mapped_layer(layer: str, source: State, matrix: Tensor, offsets: Tensor) -> State:
    """It gives for the new features what it gave for the old."""
    weight, bias = f"{layer}.weight", f"{layer}.bias"
    mapped = {weight: torch.einsum("no,co...->cn...", matrix, source[weight])}
    if bias in source:
        shift = torch.einsum("o,co...->c...", offsets, source[weight])
        mapped[bias] = source[bias] + shift.reshape(len(shift), -1).sum(1)
    return mapped


def _tell(origin: str, kept: int, mapped: list[str], fresh: list[str]) -> None:
    def listed(keys: list[str]) -> str:
        layers = list(dict.fromkeys(key.removesuffix(".weight").removesuffix(".bias") for key in keys))
        more = f" and {len(layers) - _NAMED} more layers" if len(layers) > _NAMED else ""
        return f"{len(keys)} ({', '.join(layers[:_NAMED])}{more})" if keys else "none"

    log.info(
        "Adapted %s to the new mel. Tensors kept: %d. Mapped: %s. New: %s.", origin, kept, listed(mapped), listed(fresh)
    )
