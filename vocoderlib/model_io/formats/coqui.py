"""Coqui TTS's HiFi-GAN: a .pth file with its config.json."""

from pathlib import Path

from vocoderlib.config.foreign_keys import ForeignKeys
from vocoderlib.config.presets import Tree
from vocoderlib.errors import DataError
from vocoderlib.mels.systems import coqui
from vocoderlib.model_io.formats.shared import GENERATOR_KEYS, has_paired_convs, read_state, upsampler_settings
from vocoderlib.model_io.weights import Weights, renamed, under

recognises = coqui.recognises


def read(config: Tree, origin: Path, path: Path, with_discriminators: bool) -> Weights:
    if str(kind := config.get("generator_model") or config.get("model")).lower() != "hifigan_generator":
        raise DataError(
            f"{origin} is of Coqui's {kind}, and only its HiFi-GAN loads. "
            "To train a vocoder for this model's mel, give the config to `vocoder init --from-tts`."
        )
    mel = coqui.read_mel(config, origin, None)
    keys = ForeignKeys(config, origin).section("generator_model_params")
    keys.choice("cond_channels", 0)
    keys.choice("cond_in_each_up_layer", False)
    keys.choice("pre_linear", None)
    keys.choice("conv_post_bias", True)
    shape = upsampler_settings(keys, rates="upsample_factors")
    # The weights have these. Its padding at inference only adds some frames of audio at each end.
    keys.finish("resblock_type|in_channels|conv_(pre|post)_weight_norm|inference_padding")

    content = read_state(path)
    state = content.get("model", content)
    # Before version 0.0.15, the two networks were saved apart.
    generator = renamed(under("model_g.", state) or state, GENERATOR_KEYS)
    discriminators = content.get("model_disc") or under("model_d.", state)
    families = {"period": under("mpd.", discriminators), "scale": under("msd.", discriminators)}
    recipe = {"preset": "hifigan-v1", "generator": shape | {"paired_convs": has_paired_convs(generator)}, "mel": mel}
    if not coqui.peak_of(config):
        recipe["normalize"] = "none"
    return Weights(recipe, generator, {kind: own for kind, own in families.items() if own})
