"""SpeechT5's HiFi-GAN, as Hugging Face Transformers saves it."""

from pathlib import Path

from vocoderlib.config.foreign_keys import ForeignKeys
from vocoderlib.config.presets import Tree
from vocoderlib.model_io.formats.shared import GENERATOR_KEYS, read_state, upsampler_settings
from vocoderlib.model_io.weights import Weights, renamed

_HARMLESS = r"_\w+|architectures|(torch_)?dtype|transformers_version|initializer_range|return_dict|use_cache"


def recognises(config: Tree) -> bool:
    return "model_in_dim" in config


def read(config: Tree, origin: Path, path: Path, with_discriminators: bool) -> Weights:
    keys = ForeignKeys(config, origin)
    keys.choice("model_type", "hifigan", "speecht5_hifigan")  # other models' HiFi-GANs take other mels
    keys.choice("leaky_relu_slope", 0.1)
    standardized = keys.take("normalize_before", True)
    mel = {"convention": "speecht5", "sample_rate": keys.take("sampling_rate"), "bands": keys.take("model_in_dim")}
    shape = upsampler_settings(keys) | {"standardize_input": standardized}
    keys.finish(_HARMLESS)
    generator = renamed(read_state(path), GENERATOR_KEYS | ({} if standardized else {"^(mean|scale)$": None}))
    return Weights({"preset": "hifigan-v1", "generator": shape, "mel": mel, "normalize": "none"}, generator, {})
