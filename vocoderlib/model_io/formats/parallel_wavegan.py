"""ParallelWaveGAN's HiFi-GAN: a checkpoint-*steps.pkl with its config.yml and statistics."""

from pathlib import Path

from vocoderlib.config.foreign_keys import ForeignKeys
from vocoderlib.config.presets import Tree
from vocoderlib.mels.systems import parallel_wavegan
from vocoderlib.model_io.formats.shared import read_state
from vocoderlib.model_io.weights import Weights, renamed

# Each of its convolutions stands in a sequence, after its activation.
_KEYS: dict[str, str | None] = {
    r"^input_conv\.": "conv_pre.",
    r"^upsamples\.(\d+)\.1\.": r"ups.\1.",
    r"^blocks\.(\d+\.convs\d\.\d+)\.1\.": r"resblocks.\1.",
    r"^output_conv\.1\.": "conv_post.",
    "^(mean|scale)$": None,
}
recognises = parallel_wavegan.recognises


def read(config: Tree, origin: Path, path: Path, with_discriminators: bool) -> Weights:
    """Its discriminators have other shapes than the official ones, so they are not read."""
    top = ForeignKeys(config, origin)
    if (kind := top.take("generator_type", "ParallelWaveGANGenerator")) != "HiFiGANGenerator":
        remedy = "To train a vocoder for this mel, give the config to `vocoder init --from-tts`"
        raise top.refusal("generator_type", kind, f"only HiFiGANGenerator loads. {remedy}")
    mel = parallel_wavegan.read_mel(config, origin, None)
    keys = top.section("generator_params")
    keys.choice("out_channels", 1)
    keys.choice("kernel_size", 7)
    keys.choice("bias", True)
    keys.choice("use_causal_conv", False)
    keys.choice("nonlinear_activation", "LeakyReLU")
    keys.choice("nonlinear_activation_params", {"negative_slope": 0.1})
    shape = {
        "channels": keys.take("channels", 512),
        "rates": keys.take("upsample_scales", [8, 8, 2, 2]),
        "block_kernels": keys.take("resblock_kernel_sizes", [3, 7, 11]),
        "block_dilations": keys.take("resblock_dilations", [[1, 3, 5]] * 3),
        "paired_convs": keys.take("use_additional_convs", True),
    }
    # Its code requires kernels of twice the strides. Early configs misspell them.
    keys.finish("in_channels|use_weight_norm|upsample_kern[ae]l_sizes")
    recipe = {"preset": "hifigan-v1", "generator": shape, "mel": mel, "normalize": "none"}
    return Weights(recipe, renamed(read_state(path)["model"]["generator"], _KEYS), {})
