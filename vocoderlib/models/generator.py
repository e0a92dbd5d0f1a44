"""The interface that training, synthesis and export use, whatever the generator."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from torch import Tensor, nn

from vocoderlib.config.mel import MelSpec
from vocoderlib.data.batch import Batch, Signal
from vocoderlib.errors import DataError
from vocoderlib.models.layers import ConvNeXtBlock
from vocoderlib.models.stream_layers import StreamLayer

NO_TOKENS = "This model is a vocoder, and has no tokens. Use `synth`, or give a codec."


class Output(NamedTuple):
    audio: Tensor
    """(examples, samples)."""
    losses: Mapping[str, Tensor] = {}
    """Those that only the generator can compute."""
    codes: Tensor | None = None
    """A codec's tokens, (examples, codebooks, frames)."""


@dataclass
class StreamState:
    """A long input is synthesised in overlapping windows. One state follows it from the first window to the last."""

    first_frame: int = 0
    """Where in the whole input this window starts."""
    first_kept_frame: int = 0
    """Where the audio that is kept of this window starts. The frames before it are only context."""
    carried: Any = None
    """Whatever the generator put here in the window before."""


class Generator(nn.Module):
    """A vocoder needs only `forward`: a mel (examples, bands, frames) to audio (examples, frames x hop).

    Each conditioning signal comes to `forward` as a keyword argument, of shape (examples, channels, frames).
    """

    signals: ClassVar[Mapping[str, Signal]] = {}
    """Its conditioning signals by name, each with the function that computes it from audio."""
    is_replayable: ClassVar[bool] = False
    """Whether a CUDA graph can replay its training pass: that always does the same operations, and reads no value."""
    is_local: ClassVar[bool] = False
    """Whether each sample depends only on nearby frames. Only then is a long input cut into windows.

    A registered class must set it itself: a subclass does not inherit it.
    """
    further_reach: int = 0
    """Frames to either side that a sample depends on through anything but 1-D convolutions and a transform or two."""

    def unwrap(self) -> nn.Module:
        """Return the module of the class that was registered."""
        return self

    def training_pass(self, batch: Batch) -> Output:
        """Make `batch.audio` again. Validation calls this too, in eval mode."""
        return Output(self(batch.mel, **batch.signals))

    def synthesize(self, mel: Tensor, signals: Mapping[str, Tensor], state: StreamState) -> Tensor:
        """One window of a mel. Override this to keep noise or phase continuous from window to window."""
        audio: Tensor = self(mel, **signals)
        return audio

    def synthesis_stream(self) -> StreamLayer | None:
        """From a mel, or a codec's tokens, to audio. Without one, a stream is computed in overlapping windows."""
        return None

    def encoding_stream(self) -> StreamLayer | None:
        """From audio to a codec's tokens."""
        return None

    def reconstruct(self, batch: Batch, state: StreamState) -> Tensor:
        """One window of audio, made again."""
        assert batch.mel is not None
        return self.synthesize(batch.mel, batch.signals, state)

    def mel_features(self, mel: Tensor) -> Tensor:
        """What its first layers are given, (examples, bands, frames). `adapt_mel` maps the layers that take this."""
        return mel

    def carried_over(self, state: dict[str, Tensor], old: MelSpec) -> dict[str, Tensor]:
        """For `adapt_mel`: weights that were trained on the mel `old`, fitted to this one's but for the first layers.

        A tensor that is left out, or has another shape than this generator's, starts afresh.
        """
        return state

    def encode(self, audio: Tensor) -> Tensor:
        """(examples, samples) to tokens, (examples, codebooks, frames)."""
        raise DataError(NO_TOKENS)

    def check_tokens(self, codes: Tensor) -> None:
        """Refuse those that `decode` cannot take."""

    def decode(self, codes: Tensor) -> Tensor:
        raise DataError(NO_TOKENS)

    def codebook_shape(self) -> tuple[int, int]:
        """The number of codebooks, and of codes in each."""
        return 0, 0

    def muon_matrices(self) -> list[Tensor]:
        """The weights that `optimizer.kind: muon` updates with Muon. AdamW takes the rest."""
        blocks = [module for module in self.modules() if isinstance(module, ConvNeXtBlock)]
        return [layer.weight for block in blocks for layer in (block.pwconv1, block.pwconv2)]


class PlainModule(Generator):
    """Any torch module that turns mels into audio. Its weights are saved under the module's own names."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def unwrap(self) -> nn.Module:
        return self.module

    def forward(self, mel: Tensor) -> Tensor:
        audio: Tensor = self.module(mel)
        return audio

    def state_dict(self, *arguments: Any, **options: Any) -> Any:
        return self.module.state_dict(*arguments, **options)

    def load_state_dict(self, *arguments: Any, **options: Any) -> Any:
        return self.module.load_state_dict(*arguments, **options)
