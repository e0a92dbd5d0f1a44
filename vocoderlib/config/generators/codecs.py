"""The codecs' settings and presets."""

from math import prod
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from vocoderlib.config.base import Sizes, stored_once_set
from vocoderlib.config.generators.base import GeneratorSettings, Rates, UpsamplerSettings
from vocoderlib.config.presets import Tree, frame_scale, gan_recipe, merge, register_preset


class FsqCodecSettings(UpsamplerSettings):
    takes_mel = False

    kind: Literal["codec-fsq"] = "codec-fsq"
    channels: PositiveInt = 768
    """Width of the decoder before the first upsampling."""
    encoder_channels: PositiveInt = 48
    """Width of the encoder before the first downsampling; each stage doubles it."""
    encoder_rates: Rates = [2, 2, 8, 8]
    """Downsampling strides."""
    codebooks: PositiveInt = 8
    """Groups that are quantised apart."""
    levels: list[Annotated[int, Field(ge=2)]] = [8, 5, 5, 5]
    """Levels of each dimension in a group."""
    encoder_dilations: Sizes | None = stored_once_set(None)
    """The dilations of each of the encoder's blocks. Default: the decoder's."""
    causal_encoder: bool = stored_once_set(False)
    """No token depends on later audio, so that a stream needs no look-ahead."""
    causal_decoder: bool = stored_once_set(False)
    """No sample depends on later tokens."""
    padding: Literal["reflect", "replicate", "zeros"] = stored_once_set("reflect")
    """Of the convolutions that are not causal."""
    grouped_upsampling: bool = stored_once_set(False)
    """Upsample each pair of channels by itself, as NeMo's causal decoder does by default."""
    activation: Literal["half_snake", "snake", "lrelu", "elu"] = stored_once_set("half_snake")
    """The decoder's activation."""
    tanh_output: bool = stored_once_set(False)
    """Bound the output with tanh, and not by clamping."""

    @model_validator(mode="after")
    def _halves_evenly(self) -> Self:
        if self.grouped_upsampling and self.channels % (multiple := 2 ** len(self.rates)):
            raise ValueError(f"with grouped_upsampling, channels must be a multiple of {multiple}")
        return self

    def arguments(self) -> dict[str, Any]:
        return {name: value for name, value in self if name != "kind"}

    @property
    def input_hop(self) -> int:
        return prod(self.encoder_rates)


class RvqCodecSettings(GeneratorSettings):
    takes_mel = False
    own_losses = ("commitment", "codebook")
    training_only = ("dropout_share",)

    kind: Literal["codec-rvq"] = "codec-rvq"
    channels: PositiveInt = 1536
    """Width of the decoder before the first upsampling."""
    rates: Rates = [8, 8, 4, 2]
    """Upsampling strides."""
    encoder_channels: PositiveInt = 64
    """Width of the encoder before the first downsampling; each stage doubles it."""
    encoder_rates: Rates = [2, 4, 8, 8]
    """Downsampling strides."""
    codebooks: PositiveInt = 9
    """Residual stages."""
    codebook_size: Annotated[int, Field(ge=2)] = 1024
    """Codes per stage."""
    code_dimensions: PositiveInt = 8
    """Width of the space in which codes are looked up."""
    dropout_share: Annotated[float, Field(ge=0, le=1)] = 0.5
    """Share of each batch that keeps only a random number of stages."""

    @property
    def hop(self) -> int:
        return prod(self.rates)

    @property
    def input_hop(self) -> int:
        return prod(self.encoder_rates)


@register_preset("codec-fsq", "NeMo's audio codec, with independent codebooks")
def codec_fsq(rate: int) -> Tree:
    encoder_rates = [2, 2 * frame_scale(rate), 8, 8]
    windows = [512, 1024] if frame_scale(rate) == 1 else [512, 1024, 2048]
    return merge(gan_recipe(rate), {
        "generator": {"kind": "codec-fsq", "encoder_rates": encoder_rates, "rates": encoder_rates[::-1]},
        "discriminators": {
            "period": {"kind": "period", "padding": "reflect"},
            "banded": {"kind": "banded", "style": "nemo", "windows": windows},
        },
        "losses": {"mel": 0, "codec_mel": 10, "codec_stft": 10, "feature_matching": 1},
        "adversarial": {"reduction": "mean", "every": 2},
        "mel": {"fmax": None},
        "normalize": "none",
        "optimizer": {"weight_decay": 0},
        "schedule": {"decay_per_step": 0.999998},
    })  # fmt: skip


@register_preset("codec-low-rate", "NeMo's codec at 21.5 frames a second, for speech language models")
def codec_low_rate(rate: int) -> Tree:
    """NeMo's audio_codec_low_frame_rate_22050.yaml, without its WavLM discriminator."""
    encoder_rates = [2, 2 * frame_scale(rate), 4, 8, 8]
    return merge(codec_fsq(rate), {
        "generator": {
            "channels": 1024,
            "rates": encoder_rates[::-1],
            "encoder_rates": encoder_rates,
            "encoder_dilations": [1],
            "levels": [8, 7, 6, 6],
            "activation": "lrelu",
            "tanh_output": True,
        },
        "discriminators": {"banded": None, "encodec": {"kind": "encodec"}},
        "losses": {"codec_mel": 0, "codec_stft": 0, "codec_mel_2048": 1, "codec_stft_2048": 20},
        "segment_samples": 24576 * frame_scale(rate),
    })  # fmt: skip


@register_preset("codec-rvq", "Descript's audio codec, with a variable bit rate", sample_rate=44100)
def codec_rvq(rate: int) -> Tree:
    if frame_scale(rate) == 2:
        encoder_rates, codebooks = [2, 4, 8, 8], 9
    else:
        encoder_rates, codebooks = [2, 4, 5, 8], 12 if rate <= 16000 else 32
    hop = prod(encoder_rates)
    segment_frames = max(round(0.38 * rate / hop), 8)
    return merge(gan_recipe(rate), {
        "generator": {
            "kind": "codec-rvq",
            "encoder_rates": encoder_rates,
            "rates": encoder_rates[::-1],
            "codebooks": codebooks,
        },
        "discriminators": {
            "period": {"kind": "period", "normalize_input": True, "always_pad": True},
            "banded": {"kind": "banded", "normalize_input": True, "style": "descript"},
        },
        "losses": {"mel": 0, "multi_mel": 15, "commitment": 0.25, "codebook": 1},
        "adversarial": {"match_scores": False},
        "mel": {"fmax": None},
        "normalize": "loudness",
        "rotate_phase": True,
        "optimizer": {"lr": 1e-4, "clip_generator": 1000, "clip_discriminator": 10},
        "schedule": {"decay_per_step": 0.999996},
        "segment_samples": segment_frames * hop,
    })  # fmt: skip
