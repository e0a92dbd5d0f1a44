"""NeMo's AudioCodecModel, with a HiFi-GAN encoder and decoder and grouped FSQ."""

import re
from math import prod

from vocoderlib.config.foreign_keys import ForeignKeys
from vocoderlib.config.presets import Tree
from vocoderlib.model_io.weights import State, Weights, renamed, under

_NAMES: dict[str, str | None] = {
    r"\.conv\.": ".",
    r"^audio_": "",
    "pre_conv": "conv_pre",
    "post_conv": "conv_post",
    "post_activation": "activation_post",
    "down_sample_conv_layers": "downs",
    "up_sample_conv_layers": "ups",
    r"activation\.snake_act": "snake",
    r"\.activation\.alpha": ".alpha",
    r"res_blocks\.(\d+)\.input_conv": r"convs1.\1",
    r"res_blocks\.(\d+)\.skip_conv": r"convs2.\1",
}
_DISCRIMINATOR_NAMES: dict[str, str | None] = {r"window$": None, r"\.conv\.": ".", "conv_layers": "convs"}
_FAMILIES = {
    "audio_codec_modules.MultiPeriodDiscriminator": ("period", {}),
    "audio_codec_modules.MultiResolutionDiscriminatorSTFT": ("banded", {r"\.discriminators": ".bands"}),
    "encodec_modules.MultiResolutionDiscriminatorSTFT": ("encodec", {r"^(discriminators\.\d+)": r"\1.stack"}),
}
_LOW_RATE_HOP = 1024


def read_codec(config: Tree, state: State, origin: object) -> Weights:
    top = ForeignKeys(config, origin)
    for name in ("semantic_codec", "semantic_codec_path"):
        if value := top.take(name, None):
            raise top.refusal(name, value, "a codec that holds another does not load")
    encoder, decoder = top.section("audio_encoder"), top.section("audio_decoder")
    generator = _networks(encoder, decoder) | _quantizer(top.section("vector_quantizer"))
    encoder.finish("encoded_dim")
    decoder.finish("input_dim")

    input_rate = top.take("sample_rate")
    rate = input_rate * prod(generator["rates"]) // prod(generator["encoder_rates"])
    top.choice("output_sample_rate", rate)
    is_low_rate = prod(generator["rates"]) >= _LOW_RATE_HOP
    recipe = {
        "preset": "codec-low-rate" if is_low_rate else "codec-fsq",
        "generator": generator,
        "mel": {"sample_rate": rate},
    }
    return Weights(recipe, generator_weights(state, len(generator["block_kernels"])), _discriminators(config, state))


def _class_of(keys: ForeignKeys, *supported: str) -> str:
    target = keys.take("_target_")
    if (name := str(target).rpartition(".")[2]) not in supported:
        raise keys.refusal("_target_", target, f"only {' or '.join(supported)} loads")
    return name


def _networks(encoder: ForeignKeys, decoder: ForeignKeys) -> Tree:
    causal_encoder = _class_of(encoder, "HiFiGANEncoder", "CausalHiFiGANEncoder").startswith("Causal")
    causal_decoder = _class_of(decoder, "HiFiGANDecoder", "CausalHiFiGANDecoder").startswith("Causal")
    encoder.choice("activation", "lrelu")
    for keys, output_kernel in ((encoder, 7), (decoder, 3)):
        keys.choice("in_kernel_size", 7)
        keys.choice("out_kernel_size", output_kernel)
    kernels = list(decoder.take("resblock_kernel_sizes", [3, 7, 11]))
    if (encoder_kernels := list(encoder.take("resblock_kernel_sizes", [3, 7, 11]))) != kernels:
        raise encoder.refusal("resblock_kernel_sizes", encoder_kernels, "only the decoder's are supported")

    # A causal network takes this setting too, and pads with zeros whatever it says.
    modes = [keys.choice("pad_mode", "reflect", "replicate", "zeros") for keys in (encoder, decoder)]
    if modes[0] != modes[1] and not (causal_encoder or causal_decoder):
        raise encoder.refusal("pad_mode", modes[0], "only the decoder's is supported")
    return {
        "kind": "codec-fsq",
        "causal_encoder": causal_encoder,
        "causal_decoder": causal_decoder,
        "padding": modes[1] if causal_encoder else modes[0],
        "encoder_channels": encoder.take("base_channels", 32),
        "encoder_rates": list(encoder.take("down_sample_rates", [2, 2, 8, 8])),
        "encoder_dilations": list(encoder.take("resblock_dilation_sizes", [1, 3, 5])),
        "channels": decoder.take("base_channels", 512),
        "rates": list(decoder.take("up_sample_rates", [8, 8, 2, 2])),
        "block_kernels": kernels,
        "block_dilations": [list(decoder.take("resblock_dilation_sizes", [1, 3, 5]))] * len(kernels),
        "grouped_upsampling": decoder.take("n_groups_equal_to_out_channels", causal_decoder),
        "activation": decoder.choice("activation", "lrelu", "half_snake", "snake", "elu"),
        "tanh_output": decoder.choice("output_activation", "tanh", "clamp") == "tanh",
    }


def _quantizer(keys: ForeignKeys) -> Tree:
    _class_of(keys, "GroupFiniteScalarQuantizer")
    keys.choice("eps", 1e-3)
    settings = {"codebooks": keys.take("num_groups"), "levels": list(keys.take("num_levels_per_group"))}
    keys.finish()
    return settings


def generator_weights(state: State, blocks_a_stage: int) -> State:
    def flat(key: str) -> str:
        key = re.sub(
            r"res_layers\.(\d+)\.res_blocks\.(\d+)",
            lambda at: f"resblocks.{blocks_a_stage * int(at[1]) + int(at[2])}",
            key,
        )
        return re.sub(
            r"res_blocks\.(\d+)\.(input|skip)_activation",
            lambda at: f"activations.{2 * int(at[1]) + (at[2] == 'skip')}",
            key,
        )

    own = {flat(key): tensor for key, tensor in state.items() if key.startswith(("audio_encoder.", "audio_decoder."))}
    return renamed(own, _NAMES)


def _discriminators(config: Tree, state: State) -> dict[str, State]:
    families = {}
    for index, entry in enumerate((config.get("discriminator") or {}).get("discriminators") or []):
        name = ".".join(str(entry.get("_target_")).split(".")[-2:])
        if name in _FAMILIES:
            kind, rules = _FAMILIES[name]
            families[kind] = renamed(
                under(f"discriminator.discriminators.{index}.", state), _DISCRIMINATOR_NAMES | rules
            )
    return families
