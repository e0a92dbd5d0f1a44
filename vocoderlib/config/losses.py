"""The names by which a recipe weighs its losses."""

from collections.abc import Callable

from vocoderlib.config.plugins import LOSSES, SomeMaker
from vocoderlib.errors import ConfigError

SIGNAL_LOSSES = [
    "mel",
    "multi_mel",
    "stft",
    "loudness",
    "codec_mel",
    "codec_stft",
    "codec_mel_2048",
    "codec_stft_2048",
    "waveform",
]
"""Each compares real with generated audio."""
GAN_LOSSES = ["adversarial", "feature_matching"]
"""These come from the discriminators."""


def register_loss(name: str) -> Callable[[SomeMaker], SomeMaker]:
    """Decorate a torch module that is built as `Loss(mel_spec)`, called as `loss(real, fake)`, and gives one number."""
    if name in SIGNAL_LOSSES + GAN_LOSSES or not name.isidentifier():
        raise ConfigError(f"A loss cannot be named '{name}'. Use letters, digits and '_', and no built-in's name.")
    return LOSSES.decorator(name)
