"""Telling which other project's format a checkpoint has, and reading it as a recipe and weights of ours."""

import tarfile
import zlib
from contextlib import suppress
from pathlib import Path

from vocoderlib.config.loading import read_foreign_config
from vocoderlib.errors import DataError
from vocoderlib.model_io.formats import coqui, descript, hifigan, parallel_wavegan, speecht5, vocos
from vocoderlib.model_io.formats.nemo import read_nemo
from vocoderlib.model_io.torch_file import DamagedCheckpointError, read_tensors
from vocoderlib.model_io.weights import Weights

CONFIG_FILES = ["config.yaml", "config.yml", "config.json"]
_FORMATS = [descript, vocos, speecht5, coqui, parallel_wavegan, hifigan]
_KINDS = (
    "HiFi-GAN, BigVGAN, Vocos, SpeechT5, Descript's or NeMo's codec, or NeMo's, Coqui's or ParallelWaveGAN's HiFi-GAN"
)


def read_foreign(path: Path, with_discriminators: bool) -> Weights:
    try:
        return read_nemo(path) if path.suffix == ".nemo" else _read_with_config(path, with_discriminators)
    except (LookupError, TypeError, ValueError, AttributeError, EOFError, tarfile.TarError, zlib.error) as error:
        cause = str(error).partition("\n")[0]
        raise DataError(
            f"{path} is not a whole checkpoint of {_KINDS} ({type(error).__name__}: {cause}). "
            "Give the generator's file, with its config beside it."
        ) from None


def _read_with_config(path: Path, with_discriminators: bool) -> Weights:
    origins = _configs_beside(path)
    for origin in origins:
        config = read_foreign_config(origin)
        for format in _FORMATS:
            if format.recognises(config):
                weights: Weights = format.read(config, origin, path, with_discriminators)
                return weights
    if path.suffix == ".pth":  # Descript's holds its own config
        with suppress(DamagedCheckpointError):
            if descript.is_own_file(content := read_tensors(path, path)):
                return descript.read_own_file(content, path)
    if not origins:
        raise DataError(f"{path} has no config.json or config.yaml beside it. Copy there the one it was trained with.")
    raise DataError(f"{origins[0]} is no config of {_KINDS}. Put the one that {path.name} was trained with beside it.")


def _configs_beside(path: Path) -> list[Path]:
    places = [path.with_name(name) for name in CONFIG_FILES]
    if path.parent.name == "checkpoints":  # where Lightning puts them
        places.append(path.parent.with_name("config.yaml"))
    return [place for place in places if place.is_file()]
