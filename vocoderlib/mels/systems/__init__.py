"""The mel that a TTS system's config states, one file for each system. Configs and statistics are read as data."""

from pathlib import Path

from vocoderlib.config.loading import read_foreign_config, validated
from vocoderlib.config.mel import MelSpec
from vocoderlib.config.presets import with_convention
from vocoderlib.errors import DataError
from vocoderlib.mels.named import NamedMel
from vocoderlib.mels.systems import coqui, espnet, parallel_wavegan


def read_tts_mel(path: Path, statistics: Path | None = None) -> NamedMel:
    """`statistics` is in place of the file that the config names, or that lies beside it."""
    config = read_foreign_config(path)
    system = next((system for system in (coqui, espnet, parallel_wavegan) if system.recognises(config)), None)
    if system is None:
        raise DataError(
            f"{path} is no config of Coqui, ESPnet 2 or ParallelWaveGAN. For any other system, "
            "`vocoder mel-check AUDIO MEL` finds the settings."
        )
    try:
        mel = system.read_mel(config, path, statistics)
        fields = with_convention(mel, mel["sample_rate"])
    except (TypeError, ValueError, ZeroDivisionError) as error:
        raise DataError(f"{path} has a setting of the wrong kind ({error}). Give the config as it was saved.") from None
    spec = validated(MelSpec, fields, f"{path}: its mel").with_exact_bins()
    return NamedMel(mel["convention"], spec, coqui.peak_of(config) if system is coqui else None)
