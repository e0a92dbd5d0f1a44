"""Vocos: a published pytorch_model.bin or a checkpoint of its trainer, with the config.yaml of either."""

from pathlib import Path
from typing import Any

from vocoderlib.config.foreign_keys import ForeignKeys
from vocoderlib.config.presets import Tree
from vocoderlib.model_io.formats.shared import GENERATOR_KEYS, check_filters, read_state
from vocoderlib.model_io.weights import Weights, renamed, under

_PADDINGS = {"center": "centered", "same": "reflect"}
_DISCRIMINATOR_KEYS: dict[str, str | None] = {"spec_fn": None, r"band_convs\.(\d+)": r"bands.\1.convs"}


def recognises(config: Tree) -> bool:
    return "backbone" in _parts(config)


def _parts(config: Tree) -> Any:
    """The trainer's config has them further in."""
    trained = config.get("model")
    return trained.get("init_args", {}) if isinstance(trained, dict) else config


def read(config: Tree, origin: Path, path: Path, with_discriminators: bool) -> Weights:
    def arguments(part: str, class_name: str) -> ForeignKeys:
        keys = ForeignKeys(_parts(config).get(part), origin, part)
        if not str(named := keys.take("class_path", class_name)).endswith(class_name):
            raise keys.refusal("class_path", named, f"only {class_name} is supported")
        return keys.section("init_args")

    features = arguments("feature_extractor", "MelSpectrogramFeatures")
    n_fft, hop = features.take("n_fft", 1024), features.take("hop_length", 256)
    padding = features.choice("padding", *_PADDINGS)
    features.choice("win_length", n_fft, None)
    mel = {
        "convention": "vocos",
        "sample_rate": features.take("sample_rate", 24000),
        "n_fft": n_fft,
        "hop": hop,
        "padding": _PADDINGS[padding],
        "spectrum": "power" if features.choice("power", 1, 2) == 2 else "magnitude",
        "bands": features.take("n_mels", 100),
        "fmin": features.take("f_min", 0) or 0,
        "fmax": features.take("f_max", None),
        "scale": features.choice("mel_scale", "htk", "slaney", None) or "htk",
        "area_normalized": features.choice("norm", None, "slaney") == "slaney",
        "floor": features.take("clip_val", 1e-7),
    }
    features.finish()

    backbone = arguments("backbone", "VocosBackbone")
    backbone.choice("adanorm_num_embeddings", None)
    shape = {
        "channels": backbone.take("dim"),
        "hidden_channels": backbone.take("intermediate_dim"),
        "layers": backbone.take("num_layers"),
    }
    backbone.finish("input_channels|layer_scale_init_value")  # the weights have these

    # Our inverse transform has the mel's own frames.
    head = arguments("head", "ISTFTHead")
    for key, default, wanted in (("n_fft", n_fft, n_fft), ("hop_length", hop, hop), ("padding", "same", padding)):
        if (value := head.take(key, default)) != wanted:
            raise head.refusal(key, value, f"the mel's is {wanted}, and the two must be the same")
    head.finish("dim")

    content = read_state(path)
    state = content.get("state_dict", content)
    check_filters(state.get("feature_extractor.mel_spec.mel_scale.fb"), mel, path)
    generator = {key: tensor for key, tensor in state.items() if key.startswith(("backbone.", "head."))}
    families = {"period": under("multiperioddisc.", state), "banded": under("multiresddisc.", state)}
    discriminators = {kind: renamed(own, _DISCRIMINATOR_KEYS) for kind, own in families.items() if own}
    return Weights(
        {"preset": "vocos", "generator": shape, "mel": mel}, renamed(generator, GENERATOR_KEYS), discriminators
    )
