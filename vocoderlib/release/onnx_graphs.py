"""ONNX graphs of a model: of whole clips, or of one step of a stream."""

import json
import logging
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vocoderlib.errors import ConfigError, missing_extra
from vocoderlib.inference.model import Model
from vocoderlib.inference.streams import Stream
from vocoderlib.model_io.sources import METADATA_KEY
from vocoderlib.models.stream_layers import Progress
from vocoderlib.release.probes import compare, probe
from vocoderlib.utils.files import FORMAT_VERSION

_EXAMPLE_FRAMES = 24
_CHECKED_FRAMES = (9, 61)
Inputs = dict[str, Tensor]


class _Part(NamedTuple):
    """A vocoder, or a codec's encoder or decoder."""

    inputs_of: Callable[[Tensor], Inputs]
    """From audio."""
    output_name: str
    original: Callable[..., Tensor]
    network: Callable[..., Tensor]
    stream: Stream | None


def part_names(model: Model) -> list[str]:
    return ["model"] if model.recipe.takes_mel else ["encoder", "decoder"]


def _parts(model: Model) -> list[_Part]:
    generator, runner = model.network.generator, model.runner
    if model.recipe.takes_mel:

        def mel_and_signals(audio: Tensor) -> Inputs:
            return {"mel": model.mel(audio), **model.signals(audio)}

        def synthesize(mel: Tensor, **signals: Tensor) -> Tensor:
            audio: Tensor = generator(mel, **signals)
            return audio

        return [_Part(mel_and_signals, "audio", model.synthesize, synthesize, runner.synthesis_stream)]

    def encode(audio: Tensor) -> Tensor:
        frames = (audio.shape[1] + model.hop - 1) // model.hop
        return generator.encode(F.pad(audio, (0, frames * model.hop - audio.shape[1])))

    def tokens_of(audio: Tensor) -> Tensor:
        return model.encode(audio, gain=1.0)

    return [
        _Part(lambda audio: {"audio": audio[:, :-1]}, "codes", tokens_of, encode, runner.encoding_stream),
        _Part(
            lambda audio: {"codes": tokens_of(audio)}, "audio", model.decode, generator.decode, runner.synthesis_stream
        ),
    ]


def check_exportable(model: Model, as_stream: bool) -> None:
    try:
        import onnxruntime  # noqa: F401
        import onnxscript  # noqa: F401
    except ImportError:
        raise ConfigError(missing_extra("An ONNX export", "onnx")) from None
    if as_stream and not all(part.stream for part in _parts(model)):
        raise ConfigError(
            f"A {model.recipe.generator.kind} generator streams in overlapping windows, and has no state to export. "
            "Use --format onnx."
        )


def write_graphs(model: Model, folder: Path, as_stream: bool) -> None:
    """A file for each of `part_names`."""
    recipe = model.recipe
    description = {"format_version": FORMAT_VERSION, "mel": recipe.mel.model_dump(mode="json")}
    if not recipe.takes_mel:
        description |= {"sample_rate": model.sample_rate, "hop": model.hop}
        description |= recipe.model_dump(include={"normalize", "peak", "loudness"})
    for name, part in zip(part_names(model), _parts(model), strict=True):
        write = _stream_graph if as_stream else _whole_graph
        run = write(model, part, folder / f"{name}.onnx", description)
        for frames in _CHECKED_FRAMES:
            inputs = part.inputs_of(probe(model, max(frames, model.runner.fewest_audio_frames)))
            compare(part.original(**inputs), run(inputs), frames)


class _Graph(nn.Module):
    def __init__(self, generator: nn.Module, names: list[str], function: Callable[..., Any]) -> None:
        super().__init__()
        self.generator = generator  # so that the weights keep their names
        self._names, self._function = names, function

    def forward(self, inputs: list[Tensor]) -> Any:
        return self._function(**dict(zip(self._names, inputs, strict=True)))


def _saved(graph: _Graph, inputs: Inputs, outputs: list[str], path: Path, description: dict[str, Any]) -> Any:
    """Gives a session of the file."""
    from onnxruntime import InferenceSession

    def free_axes(name: str, tensor: Tensor) -> dict[int, str]:
        if name == "state":
            return {0: "batch"}
        return {0: "batch", tensor.ndim - 1: "samples" if tensor.ndim == 2 else "frames"} if tensor.ndim else {}

    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            graph.eval(),
            ([tensor.contiguous() for tensor in inputs.values()],),
            input_names=list(inputs),
            output_names=outputs,
            dynamic_shapes=([free_axes(*item) for item in inputs.items()],),
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    program.model.metadata_props[METADATA_KEY] = json.dumps(description)
    program.save(path, external_data=False)
    return InferenceSession(path, providers=["CPUExecutionProvider"])


def _whole_graph(model: Model, part: _Part, path: Path, description: dict[str, Any]) -> Callable[[Inputs], Tensor]:
    example = part.inputs_of(probe(model, _EXAMPLE_FRAMES).repeat(2, 1))
    graph = _Graph(model.network.generator, list(example), part.network)
    session = _saved(graph, example, [part.output_name], path, description)

    def run(inputs: Inputs) -> Tensor:
        return torch.from_numpy(session.run(None, {name: tensor.cpu().numpy() for name, tensor in inputs.items()})[0])

    return run


def _stream_graph(model: Model, part: _Part, path: Path, description: dict[str, Any]) -> Callable[[Inputs], Tensor]:
    """All the layers' histories are one input and one output, of shape (batch, values)."""
    stream = part.stream
    assert stream is not None
    ((name, example),) = part.inputs_of(probe(model, _EXAMPLE_FRAMES).repeat(2, 1)).items()
    example = F.pad(example, (0, -example.shape[-1] % stream.unit))
    stream.step(example, first_step := Progress())
    shapes = {layer: history.shape[1:] for layer, history in first_step.history.items()}
    sizes = [shape.numel() for shape in shapes.values()]

    def step(state: Tensor, position: Tensor, length: Tensor, **chunk: Tensor) -> tuple[Tensor, Tensor]:
        parts = zip(shapes.items(), state.split_with_sizes(sizes, 1), strict=True)
        progress = Progress(position, length, {layer: values.reshape(-1, *shape) for (layer, shape), values in parts})
        output = stream.step(chunk[name], progress)
        return output, torch.cat([progress.history[layer].flatten(1) for layer in shapes], 1)

    inputs = {
        name: example,
        "state": torch.zeros(2, sum(sizes)),
        "position": torch.tensor(0),
        "length": torch.tensor(1),
    }
    rate, delay, _, shortfall = stream.timing
    timing = {"state_size": sum(sizes), "lookahead": stream.lookahead, "delay": delay, "shortfall": shortfall}
    graph = _Graph(model.network.generator, list(inputs), step)
    session = _saved(graph, inputs, [part.output_name, "next_state"], path, description | timing)

    def run(inputs: Inputs) -> Tensor:
        """In chunks of one frame and of four, as the manual tells."""
        frames = -(-inputs[name].shape[-1] // stream.unit)
        padded = F.pad(inputs[name], (0, (frames + stream.lookahead) * stream.unit - inputs[name].shape[-1])).numpy()
        state, position, outputs = np.zeros((1, sum(sizes)), np.float32), 0, []
        for chunk in np.split(padded, range(stream.unit, padded.shape[-1], 4 * stream.unit), -1):
            end = position + chunk.shape[-1] // stream.unit
            place = {"position": np.array(position), "length": np.array(min(end, frames))}
            output, state = session.run(None, {name: chunk, "state": state, **place})
            outputs.append(output)
            position = end
        return torch.from_numpy(np.concatenate(outputs, -1)[..., delay : delay + frames * rate - shortfall])

    return run
