"""Arithmetic that is coarser and quicker than float32. It is used only when it is asked for by name."""

from contextlib import AbstractContextManager, nullcontext
from typing import Literal, get_args

import torch
from torch import nn

from vocoderlib.errors import ConfigError
from vocoderlib.models.layers import ConvNeXtBlock
from vocoderlib.models.ops.products import Int8Product

Precision = Literal["float32", "bf16", "int8"]


def check_precision(precision: str, device: torch.device) -> None:
    if precision not in get_args(Precision):
        raise ConfigError(f"There is no precision '{precision}'. Choose from {', '.join(get_args(Precision))}.")
    if precision == "bf16" and not _has_bf16(device):
        raise ConfigError(f"This {device.type} device has no bf16 arithmetic, and would only be slower. Use float32.")
    if precision == "int8" and not (device.type == "cpu" and torch.backends.mkldnn.is_available()):
        raise ConfigError("int8 needs a CPU, and a torch that has oneDNN. Use float32.")


def _has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    features = torch.cpu.get_capabilities()
    return device.type == "cpu" and any(features.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


def lower_precision(network: nn.Module, precision: Precision) -> None:
    """Of a frozen network."""
    if precision != "int8":
        return
    blocks = [module for module in network.modules() if isinstance(module, ConvNeXtBlock)]
    if not blocks:
        raise ConfigError("int8 is for ConvNeXt blocks, as `vocos` has, and this model has none. Use float32.")
    for block in blocks:
        for layer in (block.pwconv1, block.pwconv2):
            layer.frozen = Int8Product(layer.weight, layer.bias)


def computing_in(precision: Precision, device: torch.device) -> AbstractContextManager[object]:
    return torch.autocast(device.type, torch.bfloat16) if precision == "bf16" else nullcontext()
