"""Building a recipe's generator, together with the mel transform that feeds it."""

from collections.abc import Mapping

import torch
from torch import nn

from vocoderlib.config.plugins import Maker, check_options, import_generator_files
from vocoderlib.config.recipe import Architecture
from vocoderlib.data.batch import Batch, Signal
from vocoderlib.errors import ConfigError
from vocoderlib.models.generator import Generator, Output, PlainModule
from vocoderlib.models.ops.spectral import MelSpectrogram


def _maker(architecture: Architecture) -> Maker:
    import_generator_files()
    registry, name = architecture.generator.registration()
    return registry.get(name)


def build_generator(architecture: Architecture) -> Generator:
    maker, arguments = _maker(architecture), architecture.generator.arguments()
    check_options(maker, arguments, "model.generator", leading=1)
    module = maker(architecture.mel, **arguments)
    return module if isinstance(module, Generator) else PlainModule(module)


def conditioning_signals(architecture: Architecture) -> Mapping[str, Signal]:
    """What the loader must compute for this generator."""
    maker = _maker(architecture)
    return maker.signals if isinstance(maker, type) and issubclass(maker, Generator) else {}


class Network(nn.Module):
    """A generator with the mel transform that feeds it: real audio goes in, and generated audio comes out."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.generator = build_generator(architecture)
        self.mel = MelSpectrogram(architecture.mel)
        self._takes_mel = architecture.takes_mel

    def with_mel(self, batch: Batch) -> Batch:
        """Each example gets the mel of its own audio, unless it has a paired one."""
        if not self._takes_mel:
            return batch
        mel = self.mel(batch.audio)
        if batch.mel is not None:
            mel = torch.where(batch.mel.isnan(), mel, batch.mel)
        return batch._replace(mel=mel)

    def forward(self, batch: Batch) -> Output:
        """The batch's audio is a whole number of hops long, and so is the result."""
        output = self.generator.training_pass(self.with_mel(batch))
        audio, samples = output.audio.flatten(1).float(), batch.audio.shape[1]
        longest = samples + self.mel.spec.extra_frames * self.mel.spec.hop
        if not samples <= audio.shape[1] <= longest:
            frames = longest // self.mel.spec.hop
            raise ConfigError(
                f"The generator made {audio.shape[1]} samples from {frames} frames: it must make frames x hop."
            )
        return Output(audio[:, :samples], output.losses, output.codes)


def count_parameters(architecture: Architecture) -> int:
    """Of the generator as it is shipped, with weight norm folded."""
    parameters = build_generator(architecture).named_parameters()
    return sum(parameter.numel() for name, parameter in parameters if not name.endswith("original0"))
