"""Choosing the device and the precision, and building the networks there."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from vocoderlib.config.losses import SIGNAL_LOSSES
from vocoderlib.config.settings import Config
from vocoderlib.errors import ConfigError
from vocoderlib.model_io.warm_start import start_from
from vocoderlib.model_io.weights import Weights
from vocoderlib.training.gan import Gan
from vocoderlib.utils.processes import keep_freed_memory

_DTYPES = {"float32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def choose_accelerator(config: Config) -> str:
    settings, gpus = config.training, torch.cuda.device_count()
    accelerator = "cuda" if settings.accelerator == "cuda" or (settings.accelerator == "auto" and gpus) else "cpu"
    if accelerator == "cuda" and gpus < settings.devices:
        raise ConfigError(
            f"`training.devices` is {settings.devices}, and torch sees {gpus} GPUs. Lower it, or check the driver."
        )
    return accelerator


def replays_graphs(config: Config, gan: Gan) -> bool:
    """A replay repeats no Python, so it would freeze any choice that someone's own generator or loss makes there."""
    if gan.device.type != "cuda":
        return False
    if config.training.cuda_graph is not None:
        return config.training.cuda_graph
    has_only_built_in_losses = set(config.model.signal_losses) <= set(SIGNAL_LOSSES)
    return gan.network.generator.is_replayable and has_only_built_in_losses


def choose_precision(config: Config, device: torch.device) -> str:
    if config.training.precision != "auto":
        return config.training.precision
    if device.type == "cpu":
        return "float32"
    return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"


def describe_device(config: Config, device: torch.device) -> str:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
    return f"{name}, in {choose_precision(config, device)}"


def tune_backends(accelerator: str) -> None:
    if accelerator == "cpu":
        keep_freed_memory()
    torch.backends.cudnn.benchmark = True
    torch.set_flush_denormal(True)


@contextmanager
def untuned_convolutions() -> Iterator[None]:
    """For shapes that come once, where timing cuDNN's algorithms takes far longer than it saves."""
    tuned, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, False
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = tuned


def seed_step(device: torch.device, seed: int) -> None:
    """Noise depends on the step alone, so a checkpoint needs no generator state."""
    random = torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator
    random.manual_seed(seed)


def build_gan(
    config: Config, device: torch.device, start: dict[str, Any] | Weights | None, origin: str
) -> tuple[Gan, bool]:
    """From a checkpoint, from weights or from nothing, the same on every rank.

    Also gives whether new discriminators face a trained generator.
    """
    gc.collect()
    torch.manual_seed(config.seed)
    gan = Gan(config.model, device, _DTYPES[choose_precision(config, device)], config.training.accumulate)
    catching_up = False
    if isinstance(start, Weights):
        catching_up = not start_from(start, origin, config.model, gan.network.generator, gan.discriminators)
        gan.restart_average()
    elif start:
        gan.restore(start)
    return gan, catching_up
