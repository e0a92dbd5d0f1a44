"""The Descript Audio Codec: its own weights file, which holds its config too, or the form of transformers."""

import re
from pathlib import Path
from typing import Any

from vocoderlib.config.foreign_keys import ForeignKeys
from vocoderlib.config.presets import Tree
from vocoderlib.model_io.formats.shared import read_state
from vocoderlib.model_io.weights import State, Weights, renamed

_STAGE_LAYERS = 5  # three residual units, an activation and a change of rate
_UNIT = {"snake1": 0, "conv1": 1, "snake2": 2, "conv2": 3}
_HARMLESS = (
    "architectures|_name_or_path|(torch_)?dtype|transformers_version|(commitment|codebook)_loss_weight"
    "|hidden_size|hop_length|upsampling_ratios|frame_rate"  # which follow from the rest
)


def is_own_file(content: dict[str, Any]) -> bool:
    metadata = content.get("metadata")
    return isinstance(metadata, dict) and "encoder_rates" in metadata.get("kwargs", ())


def read_own_file(content: dict[str, Any], path: Path) -> Weights:
    keys = ForeignKeys(content["metadata"]["kwargs"], path, "metadata.kwargs")
    channels, encoder_rates = keys.take("encoder_dim"), list(keys.take("encoder_rates"))
    keys.choice("latent_dim", None, channels << len(encoder_rates))
    generator = {
        "encoder_channels": channels,
        "encoder_rates": encoder_rates,
        "channels": keys.take("decoder_dim"),
        "rates": list(keys.take("decoder_rates")),
    }
    recipe = _recipe(keys, generator, keys.take("sample_rate"))
    keys.finish()
    flat = {
        re.sub(r"^(encoder)\.block\.|^(decoder)\.model\.", r"\1\2.", key): tensor
        for key, tensor in content["state_dict"].items()
    }
    return Weights(recipe, _flattened(flat, recipe), {})


def _recipe(keys: ForeignKeys, generator: Tree, sample_rate: int) -> Tree:
    keys.take("quantizer_dropout", None)  # it acts only in training
    generator |= {"codebooks": keys.take("n_codebooks"), "codebook_size": keys.take("codebook_size")}
    generator["code_dimensions"] = keys.take("codebook_dim")
    return {"preset": "codec-rvq", "generator": generator, "mel": {"sample_rate": sample_rate}}


def _flattened(state: State, recipe: Tree) -> State:
    """Descript nests each stage's layers in a block, and we list them all in one."""
    stages = {"encoder": len(recipe["generator"]["encoder_rates"]), "decoder": len(recipe["generator"]["rates"])}

    def place(at: re.Match[str]) -> str:
        part, outer, inner = at[1], int(at[2]), at[3]
        stages_before = min(max(outer - 1, 0), stages[part])
        return f"{part}.{outer + (_STAGE_LAYERS - 1) * stages_before + int(inner or 0)}"

    return {
        re.sub(r"^(encoder|decoder)\.(\d+)(?:\.block\.(\d+))?", place, key): tensor for key, tensor in state.items()
    }


def recognises(config: Tree) -> bool:
    return config.get("model_type") == "dac"


def read(config: Tree, origin: Path, path: Path, with_discriminators: bool) -> Weights:
    keys = ForeignKeys(config, origin)
    encoder_rates = list(keys.take("downsampling_ratios"))
    generator = {
        "encoder_channels": keys.take("encoder_hidden_size"),
        "encoder_rates": encoder_rates,
        "channels": keys.take("decoder_hidden_size"),
        "rates": encoder_rates[::-1],
    }
    recipe = _recipe(keys, generator, keys.take("sampling_rate"))
    keys.finish("model_type", _HARMLESS)
    return Weights(recipe, _flattened(_as_descript_names(read_state(path), len(encoder_rates)), recipe), {})


def _as_descript_names(state: State, stages: int) -> State:
    rules: dict[str, str | None] = {}
    for name, index in _UNIT.items():
        rules[rf"(res_unit\d)\.{name}"] = rf"\1.block.{index}"
    layers = {
        "encoder": ["res_unit1", "res_unit2", "res_unit3", "snake1", "conv1"],
        "decoder": ["snake1", "conv_t1", "res_unit1", "res_unit2", "res_unit3"],
    }
    for part, names in layers.items():
        for stage in range(stages):
            rules |= {
                rf"^{part}\.block\.{stage}\.{name}": f"{part}.{stage + 1}.block.{index}"
                for index, name in enumerate(names)
            }
        outer = {"conv1": 0, "snake1": stages + 1, "conv2": stages + 2}
        rules |= {rf"^{part}\.{name}": f"{part}.{index}" for name, index in outer.items()}
    return renamed(state, rules)
