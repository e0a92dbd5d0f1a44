"""Strict loading of weights, in whichever form their normalisation was saved."""

import re
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from vocoderlib.config.presets import Tree
from vocoderlib.errors import DataError

State = dict[str, Tensor]
_GAIN, _DIRECTION = "parametrizations.weight.original0", "parametrizations.weight.original1"
_SPECTRAL = {"weight_orig": "original", "weight_u": "0._u", "weight_v": "0._v"}


def renamed(state: State, rules: dict[str, str | None]) -> State:
    """Apply each pattern in turn to each key. A replacement of None drops the tensor."""
    result = {}
    for key, tensor in state.items():
        for pattern, replacement in rules.items():
            if replacement is None and re.search(pattern, key):
                break
            key = re.sub(pattern, replacement or "", key)
        else:
            result[key] = tensor
    return result


def under(prefix: str, state: State) -> State:
    return {key.removeprefix(prefix): tensor for key, tensor in state.items() if key.startswith(prefix)}


def _norm(weight: Tensor) -> Tensor:
    norm: Tensor = torch.linalg.vector_norm(weight, dim=tuple(range(1, weight.ndim)), keepdim=True)
    return norm


def folded(state: State) -> State:
    """With each gain and direction joined into a plain `weight`."""
    result = {key: tensor for key, tensor in state.items() if not key.endswith((_GAIN, _DIRECTION))}
    for layer in (key.removesuffix(_GAIN) for key in state if key.endswith(_GAIN)):
        direction = state[layer + _DIRECTION]
        result[layer + "weight"] = direction * (state[layer + _GAIN] / _norm(direction))
    return result


def with_old_weight_norm(state: State) -> State:
    """`weight_g` and `weight_v` for each plain `weight`."""
    result: State = {}
    for key, tensor in state.items():
        result |= {f"{key}_g": _norm(tensor), f"{key}_v": tensor} if key.endswith(".weight") else {key: tensor}
    return result


def load_weights(module: nn.Module, state: State, origin: object) -> None:
    wanted, given = module.state_dict(), {}
    for key, tensor in state.items():
        if not isinstance(tensor, Tensor):
            raise DataError(f"{origin} is not the kind of checkpoint that its config is for: its `{key}` is no tensor.")
        layer, _, name = key.rpartition(".")
        if f"{layer}.weight_orig" in state and name in _SPECTRAL:
            given[f"{layer}.parametrizations.weight.{_SPECTRAL[name]}"] = tensor
        elif name in ("weight_g", "weight_v"):
            given[f"{layer}.{_GAIN if name == 'weight_g' else _DIRECTION}"] = tensor
        elif name == "weight" and f"{layer}.{_GAIN}" in wanted:
            given |= {f"{layer}.{_GAIN}": _norm(tensor.float()), f"{layer}.{_DIRECTION}": tensor}
        else:
            given[key] = tensor
    for key in given.keys() & wanted.keys():
        if given[key].shape == (*wanted[key].shape, 1):  # the period discriminators' (5, 1) kernels
            given[key] = given[key][..., 0]
    faults = {
        "lacks": sorted(wanted.keys() - given.keys()),
        "has no place for": sorted(given.keys() - wanted.keys()),
        "has another shape of": [key for key in wanted if key in given and given[key].shape != wanted[key].shape],
        "has NaN or infinite values in": [key for key, tensor in given.items() if not tensor.isfinite().all()],
    }
    problems = []
    for verb, keys in faults.items():
        if keys:
            more = f" and {len(keys) - 1} more" if len(keys) > 1 else ""
            problems.append(f"{verb} {keys[0]}{more}")
    if problems:
        raise DataError(
            f"{origin} does not fit its config: it {'; it '.join(problems)}. Use the config that it was trained with."
        )
    module.load_state_dict(given)


class Weights(NamedTuple):
    recipe: Tree
    generator: State
    discriminators: dict[str, State]
    """By kind of family; empty if the source holds none."""
    lineage: dict[str, Any] = {}
    """Empty for another project's weights."""
