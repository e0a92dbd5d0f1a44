"""What the formats that descend from HiFi-GAN's own have in common."""

from pathlib import Path
from typing import Any

from safetensors.torch import load_file
from torch import Tensor

from vocoderlib.config.foreign_keys import ForeignKeys
from vocoderlib.config.loading import validated
from vocoderlib.config.mel import MelSpec
from vocoderlib.config.presets import Tree, with_convention
from vocoderlib.errors import DataError
from vocoderlib.mels.filters import mel_filters
from vocoderlib.model_io.torch_file import read_tensors
from vocoderlib.model_io.weights import State

# Their buffers hold filters and windows that we compute.
GENERATOR_KEYS: dict[str, str | None] = {
    r"\.filter$|^head\.istft\.": None,
    r"^upsampler\.": "ups.",
    r"^ups\.(\d+)\.0\.": r"ups.\1.",
    r"\.convs\.": ".convs1.",
    r"\.act\.": ".",
    r"^head\.out\.": "head.",
}


def read_state(path: Path) -> dict[str, Any]:
    return load_file(path) if path.suffix == ".safetensors" else read_tensors(path, path)


def upsampler_settings(keys: ForeignKeys, rates: str = "upsample_rates") -> Tree:
    return {
        "channels": keys.take("upsample_initial_channel"),
        "rates": keys.take(rates),
        "kernels": keys.take("upsample_kernel_sizes"),
        "block_kernels": keys.take("resblock_kernel_sizes"),
        "block_dilations": keys.take("resblock_dilation_sizes"),
    }


def check_filters(saved: Tensor | None, mel: Tree, path: Path) -> None:
    """Where a checkpoint holds its mel filters, (bins, bands), they show what its config may have left out."""
    if saved is None:
        return
    ours = mel_filters(validated(MelSpec, with_convention(mel, mel["sample_rate"]), f"{path}: its mel")).T
    if saved.shape != ours.shape or abs(saved.float().numpy() - ours).max() > 0.01 * ours.max():
        raise DataError(
            f"{path} holds other mel filters than its config states. Use the config that it was trained with, or add "
            "the `f_min`, `f_max`, `norm` and `mel_scale` that its code had."
        )


def has_paired_convs(generator: State) -> bool:
    """The weights tell the block type more surely than configs, which give it as "1" or as 1."""
    return any(".convs2." in key for key in generator)
