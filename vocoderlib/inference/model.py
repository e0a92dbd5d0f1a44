"""A trained vocoder or codec, for inference."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, overload

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from vocoderlib.audio.loudness import LOUDNESS_SECONDS, gain_for, loudness
from vocoderlib.config.recipe import Recipe
from vocoderlib.errors import ConfigError, DataError
from vocoderlib.inference.arrays import Array, as_tensor, joined, like, refuse_channels_last, through
from vocoderlib.inference.precision import Precision, check_precision, lower_precision
from vocoderlib.inference.runner import CHUNK_FRAMES, Runner, Work
from vocoderlib.inference.signal_stack import SignalStack
from vocoderlib.inference.windows import in_windows
from vocoderlib.model_io.lineage import Lineage
from vocoderlib.model_io.sources import read_source
from vocoderlib.model_io.weights import State, load_weights
from vocoderlib.models.generator import NO_TOKENS, StreamState
from vocoderlib.models.layers import fold_weight_norm, freeze
from vocoderlib.models.network import Network

Gain = float | Sequence[float] | NDArray[Any] | Tensor
"""One for all the clips of a batch or a list, or one for each."""


def load(
    path: str | os.PathLike[str],
    *,
    checkpoint: str | None = None,
    device: str = "cpu",
    precision: Precision = "float32",
    batch_frames: int | None = None,
) -> "Model":
    """From a work folder, an export, a checkpoint, another project's checkpoint, or a Hugging Face name.

    `checkpoint` picks `best`, `last` or a step from a work folder, in place of its model/.
    `device` may be `auto`, which takes a GPU if there is one.
    `batch_frames` is the most frames, of all its clips together, in one batch of a list.
    """
    device = ("cuda" if torch.cuda.is_available() else "cpu") if device == "auto" else device
    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError):
        raise ConfigError(f"torch has no device '{device}' here. Use cpu, or auto.") from None
    check_precision(precision, torch.device(device))
    _check_frames("batch_frames", batch_frames)
    weights = read_source(path, checkpoint)
    model = Model(Recipe.model_validate(weights.recipe), weights.generator, path, device, weights.lineage, precision)
    model.batch_frames = batch_frames
    return model


def _check_frames(name: str, frames: int | None) -> None:
    if frames is not None and frames < 1:
        raise ConfigError(f"{name} is {frames}. Give 1 or more.")


class Model:
    """Each method takes an array or a tensor, with a batch axis or without, and gives back the same kind.

    Those that take a whole clip also take a list of clips of any lengths, and give a list.
    """

    batch_frames: int | None = None

    def __init__(
        self,
        recipe: Recipe,
        weights: State,
        origin: object,
        device: str = "cpu",
        lineage: Lineage | None = None,
        precision: Precision = "float32",
    ) -> None:
        self.recipe, self.device, self.lineage, self.precision = recipe, torch.device(device), lineage or {}, precision
        self.origin = str(origin)
        self.sample_rate, self.hop, self.mel_spec = recipe.sample_rate, recipe.hop, recipe.mel
        with torch.random.fork_rng([]):
            self.network = Network(recipe)
        load_weights(self.network.generator, weights, origin)
        fold_weight_norm(self.network)
        self.network.eval().requires_grad_(False).to(self.device)
        freeze(self.network)
        lower_precision(self.network, precision)
        self.runner = Runner(recipe, self.network, self.device, precision)

    @property
    def lookahead(self) -> int:
        """How many later frames `stream` or `decode_stream` needs, to give all of a frame's audio."""
        self.runner.validate_local()
        stream = self.runner.synthesis_stream
        return stream.lookahead if stream else self.runner.context

    @property
    def encoder_lookahead(self) -> int:
        """How many later frames of audio `encode_stream` needs, to give a frame's tokens."""
        self.check_has_tokens()
        self.runner.validate_local()
        stream = self.runner.encoding_stream
        return stream.lookahead if stream else self.runner.context

    def check_has_tokens(self) -> None:
        if self.recipe.takes_mel:
            raise DataError(NO_TOKENS)

    def _audio(self, block: Array) -> Tensor:
        audio = as_tensor(block, 1, self.device)
        if not audio.is_floating_point():
            raise DataError(f"Expected audio as floats from -1 to 1, not {audio.dtype}.")
        return audio

    def _mel(self, block: Array) -> Tensor:
        return as_tensor(block, 2, self.device)

    def _tokens(self, block: Array) -> Tensor:
        codes = as_tensor(block, 2, self.device)
        self.network.generator.check_tokens(codes)
        return codes.long()

    def _column(self, gain: Gain) -> Tensor:
        return torch.as_tensor(gain, dtype=torch.float32, device=self.device).reshape(-1, 1)

    def _require_gain(self, gain: Gain | None) -> Tensor:
        if gain is None and self.recipe.normalize != "none":
            raise ConfigError(
                f"This model was trained with normalize: {self.recipe.normalize}, and the level of audio in blocks is "
                "not known in advance. Give gain=model.gain(audio) for the whole clip or for audio of its level, or "
                "gain=1.0 to leave the level alone."
            )
        return self._column(1.0 if gain is None else gain)

    def _gains_of(self, clips: Sequence[Array], gain: Gain) -> list[Tensor]:
        gains = self._column(gain)
        if len(gains) not in (1, len(clips)):
            raise DataError(f"Got {len(gains)} gains for {len(clips)} clips. Give one for all, or one for each.")
        return list(gains.expand(len(clips), 1))

    def _each(self, work: Work, clips: list[Tensor]) -> list[Tensor]:
        for index, clip in enumerate(clips):
            if len(clip) != 1 or not clip.shape[-1]:
                raise DataError(f"Item {index} of the list has shape {tuple(clip.shape)}. Give one clip, not empty.")
        return self.runner.in_batches(work, clips, self.batch_frames)

    def mel(self, audio: Array) -> Array:
        """Audio at `sample_rate` to this model's mel, (bands, frames)."""
        refuse_channels_last(audio)
        spec, clips, runner = self.mel_spec, self._audio(audio), self.runner
        frames = spec.frame_count(clips.shape[1])
        if not frames or not clips.shape[1]:
            raise DataError(f"Audio of shape {tuple(audio.shape)} is too short for one frame of the mel.")
        skipped = 0
        if spec.padding == "none":  # delay the audio until a padded frame starts on its first sample
            padding = self.network.mel.stft.sides[0]
            skipped = math.ceil(padding / spec.hop)
            clips = F.pad(clips, (skipped * spec.hop - padding, 0))

        def analyse(window: Tensor, state: StreamState) -> Tensor:
            mel = self.network.mel.of_part(window if window.shape[1] >= spec.n_fft else runner.whole_frames(window))
            return mel[..., : window.shape[1] // spec.hop + spec.extra_frames]

        parts = in_windows([clips], analyse, (spec.hop, 1), 16 * CHUNK_FRAMES, lambda: runner.mel_context, None)
        mel = self.network.mel.within_top_db(torch.cat(list(parts), -1)[..., skipped : skipped + frames])
        return like(audio, 1, mel)

    def signals(self, audio: Array) -> dict[str, Array]:
        """The generator's conditioning signals for this audio, each (channels, frames). Most generators have none."""
        refuse_channels_last(audio)
        signals = self.runner.batch_of(self._audio(audio)).signals
        return {name: like(audio, 1, signal) for name, signal in signals.items()}

    def _stack(self) -> SignalStack:
        if not self.recipe.takes_mel:
            raise DataError("This model is a codec, and takes audio, not mels.")
        return SignalStack(self.mel_spec.bands, list(self.network.generator.signals))

    def stream(
        self, mels: Iterable[Array], chunk_frames: int | None = None, **signals: Iterable[Array]
    ) -> Iterator[Array]:
        """Audio for mel chunks of any sizes, as soon as enough frames have come. Joined, it equals `synthesize`.

        With `chunk_frames`, so many frames are gathered for each pass. Each conditioning signal comes in chunks of the
        same sizes as the mel's.
        """
        _check_frames("chunk_frames", chunk_frames)
        stack, runner = self._stack(), self.runner

        def run(chunks: Iterator[Array]) -> Iterator[Tensor]:
            work = runner.synthesis(stack)
            return runner.streamed(work, runner.synthesis_stream, map(self._mel, chunks), chunk_frames)

        return through(stack.together(mels, signals), 2, run)

    def synthesize_blocks(self, mels: Iterable[Array], **signals: Iterable[Array]) -> Iterator[Array]:
        """One long clip in bounded memory. Like the other `_blocks` methods, it is for speed, not a low delay."""
        stack, runner = self._stack(), self.runner
        run = self._windows(runner.synthesis(stack), self._mel)
        return through(stack.together(mels, signals), 2, run)

    def _windows(self, work: Work, prepare: Callable[[Any], Tensor]) -> Callable[[Iterator[Any]], Iterator[Tensor]]:
        return lambda blocks: self.runner.in_windows(work, map(prepare, blocks))

    @overload
    def synthesize(self, mel: Array, **signals: Array) -> Array: ...
    @overload
    def synthesize(self, mel: list[Array], **signals: list[Array]) -> list[Array]: ...
    def synthesize(self, mel: Any, **signals: Any) -> Any:
        """(bands, frames) to `hop` samples a frame."""
        if not isinstance(mel, list | tuple):
            return joined(self.synthesize_blocks([mel], **{name: [signal] for name, signal in signals.items()}))
        stack = self._stack()
        made = self._each(self.runner.synthesis(stack), list(map(self._mel, stack.together(mel, signals))))
        return [like(given, 2, audio) for given, audio in zip(mel, made, strict=True)]

    __call__ = synthesize

    def reconstruct_blocks(self, blocks: Iterable[Array], gain: Gain | None = None) -> Iterator[Array]:
        """Audio through the model at `gain`, and back to its own level."""
        gains = self._require_gain(gain)
        run = self._windows(self.runner.reconstruction, lambda block: self._audio(block) * gains)
        return through(blocks, 1, lambda given: (audio / gains for audio in run(given)))

    @overload
    def reconstruct(self, audio: Array, gain: Gain | None = None) -> Array: ...
    @overload
    def reconstruct(self, audio: list[Array], gain: Gain | None = None) -> list[Array]: ...
    def reconstruct(self, audio: Any, gain: Gain | None = None) -> Any:
        """Audio to audio of the same length and level, by way of the level that the model was trained at."""
        gain = self.gain(audio) if gain is None else gain
        if not isinstance(audio, list | tuple):
            return joined(self.reconstruct_blocks([audio], gain))
        clips = list(zip(audio, self._gains_of(audio, gain), strict=True))
        made = self._each(self.runner.reconstruction, [self._audio(clip) * gain for clip, gain in clips])
        return [like(clip, 1, new[:, : clip.shape[-1]] / gain) for (clip, gain), new in zip(clips, made, strict=True)]

    def gain(self, audio: Array | list[Array]) -> float | NDArray[np.float64]:
        """What brings a clip to the level that the model was trained at. For a batch, an array with one a clip."""
        if isinstance(audio, list | tuple):
            return np.array([np.ravel(self.gain(clip))[0] for clip in audio])
        samples = audio.detach().float().cpu().numpy() if isinstance(audio, Tensor) else np.asarray(audio, np.float32)
        refuse_channels_last(samples)
        if samples.ndim == 2:
            return np.array([self.gain_of_blocks([clip]) for clip in samples])
        return self.gain_of_blocks([samples.ravel()])

    def gain_of_blocks(self, blocks: Iterable[NDArray[np.float32]]) -> float:
        """The same for one clip in blocks of any sizes."""
        if self.recipe.normalize == "none":
            return 1.0
        peak = 0.0
        start = np.empty(0, np.float32)  # as much of it as loudness is measured on
        most = LOUDNESS_SECONDS * self.sample_rate
        for block in blocks:
            peak = max(peak, float(np.abs(block).max(initial=0)))
            if self.recipe.normalize == "loudness" and len(start) < most:
                start = np.concatenate([start, block[: most - len(start)]])
        if not 0 < peak < np.inf:
            return 1.0
        return float(gain_for(self.recipe, peak, loudness(start, self.sample_rate) if len(start) else None))

    def encode_stream(
        self, blocks: Iterable[Array], gain: Gain | None = None, chunk_frames: int | None = None
    ) -> Iterator[Array]:
        """Tokens for audio in blocks of any sizes, as soon as enough has come. Joined, they equal `encode`'s."""
        self.check_has_tokens()
        _check_frames("chunk_frames", chunk_frames)
        gains, runner = self._require_gain(gain), self.runner

        def run(given: Iterator[Array]) -> Iterator[Tensor]:
            audio = (self._audio(block) * gains for block in given)
            return runner.streamed(runner.encoding, runner.encoding_stream, audio, chunk_frames)

        return through(blocks, 1, run)

    def encode_blocks(self, blocks: Iterable[Array], gain: Gain | None = None) -> Iterator[Array]:
        gains = self._require_gain(gain)
        return through(blocks, 1, self._windows(self.runner.encoding, lambda block: self._audio(block) * gains))

    @overload
    def encode(self, audio: Array, gain: Gain | None = None) -> Array: ...
    @overload
    def encode(self, audio: list[Array], gain: Gain | None = None) -> list[Array]: ...
    def encode(self, audio: Any, gain: Gain | None = None) -> Any:
        """Audio at `sample_rate` to a codec's tokens, (codebooks, frames). `gain` defaults to each clip's own."""
        gain = self.gain(audio) if gain is None else gain
        if not isinstance(audio, list | tuple):
            return joined(self.encode_blocks([audio], gain))
        scaled = [self._audio(clip) * gain for clip, gain in zip(audio, self._gains_of(audio, gain), strict=True)]
        made = self._each(self.runner.encoding, scaled)
        return [like(clip, 1, codes) for clip, codes in zip(audio, made, strict=True)]

    def decode_stream(
        self, blocks: Iterable[Array], gain: Gain = 1.0, chunk_frames: int | None = None
    ) -> Iterator[Array]:
        """Audio for tokens in blocks of any sizes, as soon as enough have come. Joined, it equals `decode`'s."""
        self.check_has_tokens()
        _check_frames("chunk_frames", chunk_frames)
        gains, runner = self._column(gain), self.runner

        def run(given: Iterator[Array]) -> Iterator[Tensor]:
            made = runner.streamed(runner.decoding, runner.synthesis_stream, map(self._tokens, given), chunk_frames)
            return (audio / gains for audio in made)

        return through(blocks, 2, run)

    def decode_blocks(self, blocks: Iterable[Array], gain: Gain = 1.0) -> Iterator[Array]:
        gains, run = self._column(gain), self._windows(self.runner.decoding, self._tokens)
        return through(blocks, 2, lambda given: (audio / gains for audio in run(given)))

    @overload
    def decode(self, codes: Array, samples: int | None = None, gain: Gain = 1.0) -> Array: ...
    @overload
    def decode(self, codes: list[Array], samples: Sequence[int] | None = None, gain: Gain = 1.0) -> list[Array]: ...
    def decode(self, codes: Any, samples: Any = None, gain: Gain = 1.0) -> Any:
        """Tokens to audio, cut to `samples`. With the `gain` that they were made at, it has its own level again."""
        if not isinstance(codes, list | tuple):
            return joined(self.decode_blocks([codes], gain))[..., :samples]
        lengths = samples if np.ndim(samples) else [samples] * len(codes)
        if len(lengths) != len(codes):
            raise DataError(f"Got {len(lengths)} lengths for {len(codes)} clips. Give one for each.")
        made = self._each(self.runner.decoding, list(map(self._tokens, codes)))
        clips = zip(codes, made, lengths, self._gains_of(codes, gain), strict=True)
        return [like(given, 2, audio[:, :length] / gain) for given, audio, length, gain in clips]
