"""Audio files from recordings, mels and tokens."""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import chain
from pathlib import Path

from vocoderlib.audio.decode import Row
from vocoderlib.audio.mel_files import BadMelError, bands_first, read_array, saved_transposed
from vocoderlib.audio.stream import Samples
from vocoderlib.audio.writing import write_wav
from vocoderlib.config.input_options import DEFAULT_INPUT_OPTIONS, InputOptions
from vocoderlib.corpora import read_corpus
from vocoderlib.errors import DataError
from vocoderlib.inference import inputs
from vocoderlib.inference.audio_reader import AudioReader
from vocoderlib.inference.model import Model
from vocoderlib.inference.overlap import Blocks, Input, Outcome, Read, Way, run_overlapped
from vocoderlib.inference.tokens import (
    Tokens,
    codec_identity,
    is_token_shard,
    locate_tokens,
    read_npz,
    read_shard,
    read_token_manifest,
    shard_names,
)
from vocoderlib.mels.plausibility import why_not_its_kind
from vocoderlib.outputs.legacy import adopt_wav
from vocoderlib.outputs.writer import OutputWriter
from vocoderlib.utils.locations import is_audio
from vocoderlib.utils.progress import Progress

log = logging.getLogger(__name__)


def _write_wavs(
    model: Model, rows: list[Row], reads: Iterable[Read], folder: Path, title: str, force: bool
) -> list[Path]:
    stems = inputs.output_stems((row.get("named_as", row["path"]), row.get("member")) for row in rows)
    names = [f"{stem}.wav" for stem in stems]
    digests = list(map(inputs.identify_input, rows))
    writer = OutputWriter(folder, "audio", digests, "replace" if force else "refuse", adopt_wav)
    writer.validate(names, (row["path"] for row in rows), "Choose another output folder")

    def write(item: Input, audio: Blocks) -> None:
        with writer.open(names[item.number], [digests[item.number]], one_of_many=True) as file:
            write_wav(file, _cut(audio, item.samples), model.sample_rate, channel_count=item.channel_count)

    failed = 0
    with writer, Progress(title, "files", len(rows)) as progress:
        for number, error in run_overlapped(reads, write, model.device):
            if error:
                failed += 1
                log.error("%s", inputs.about(rows[number], error))
            progress.advance()
    if failed:
        raise DataError(inputs.failure_message(failed, len(rows), folder))
    return [folder / name for name in names]


def _cut(audio: Blocks, samples: int) -> Iterator[Samples]:
    for block in audio:
        yield block[..., :samples]
        samples = max(samples - block.shape[-1], 0)


def synthesize_files(
    model: Model,
    locations: list[str],
    folder: Path,
    options: InputOptions = DEFAULT_INPUT_OPTIONS,
    check: bool = True,
    force: bool = False,
) -> list[Path]:
    rows: list[Row] = []
    for location in locations:
        if location.lower().endswith(".npz"):
            raise DataError(f"{location}: `synth` takes audio and .npy mels. For tokens, use `vocoder decode`.")
        arrays, names = inputs.files_at(location, (".npy",))
        rows += [{"path": path} for path in arrays]
        if not arrays or any(map(is_audio, names)):
            rows += read_corpus(options.create_source(location)).to_pylist()
    inputs.check_any(len(rows), locations)
    clips = {number: row for number, row in enumerate(rows) if "manifest" in row}
    mels = {number: row["path"] for number, row in enumerate(rows) if number not in clips}

    from_audio = Way(
        together=lambda items: model.reconstruct([item.whole() for item in items], [item.gain for item in items]),
        alone=lambda item: model.reconstruct_blocks(item.blocks(), item.gain),
    )
    with AudioReader(model, from_audio, clips, options.checks, keeps_channels=True) as reader:
        reads = chain(_mel_reads(model, mels, check), reader.list_reads())
        return _write_wavs(model, rows, reads, folder, "Synthesising", force)


def _mel_reads(model: Model, paths: dict[int, str], check: bool) -> Iterator[Read]:
    bands = model.mel_spec.bands
    way = Way(
        together=lambda items: model([item.whole() for item in items]),
        alone=lambda item: model.synthesize_blocks(item.blocks()),
    )
    squares_are_transposed = cache(lambda: saved_transposed(list(paths.values()), bands))

    def read(number: int) -> list[Input | Outcome]:
        try:
            matrix = read_array(paths[number])
            mel = bands_first(matrix, bands, matrix.shape[0] == matrix.shape[1] and squares_are_transposed())
        except BadMelError as error:
            return [Outcome(number, str(error))]
        if check and model.recipe.takes_mel and (reason := why_not_its_kind(mel, model.mel_spec)):
            remedy = "`vocoder mel-check AUDIO MEL` names its kind; --no-check goes ahead."
            return [Outcome(number, f"is not this model's kind of mel: {reason}. {remedy}")]
        return [Input(number, way, mel.shape[1] * model.hop, lambda: [mel])]

    return (partial(read, number) for number in paths)


def decode_files(model: Model, locations: list[str], folder: Path, force: bool = False) -> list[Path]:
    identity = codec_identity(model)
    way = Way(
        together=lambda items: model.decode([item.whole() for item in items], gain=[item.gain for item in items]),
        alone=lambda item: model.decode_blocks(item.blocks(), item.gain),
    )

    def as_input(number: int, tokens: Tokens) -> Input | Outcome:
        if tokens.model != identity:
            message = "its tokens were made by another codec, or another checkpoint of this one. Decode it with that."
            return Outcome(number, message)
        return Input(number, way, tokens.samples, lambda: [tokens.codes], tokens.gain)

    def read(path: Path, numbers: range) -> list[Input | Outcome]:
        try:
            clips = list(filter(None, read_shard(path))) if _is_shard(path) else [read_npz(path)]
            if not clips:
                raise DataError("none of its clips has tokens. Run `vocoder encode` again.")
        except DataError as error:
            return [Outcome(number, str(error)) for number in numbers]
        return list(map(as_input, numbers, clips))

    rows: list[Row] = []
    reads: list[Read] = []
    for path in chain.from_iterable(map(_token_files, locations)):
        first, names = len(rows), []
        if _is_shard(Path(path)):
            with suppress(DataError):  # reading it will tell of that
                names = list(filter(None, shard_names(Path(path))))
        # A shard's clips are named as their own files would have been.
        rows += [{"path": path, "named_as": os.path.dirname(path), "member": f"{name}.npz"} for name in names]
        if not names:
            rows.append({"path": path})
        reads.append(partial(read, Path(path), range(first, len(rows))))
    if not rows:
        raise DataError(
            f"{', '.join(locations)}: there is nothing to work on. Give the .npz or .parquet files that "
            "`vocoder encode` wrote, their folder or their manifest."
        )
    return _write_wavs(model, rows, reads, folder, "Decoding", force)


def _token_files(location: str) -> list[str]:
    """Those that a manifest names, or that a folder holds. That may have Parquet files of other kinds too."""
    if location.lower().endswith((".json", ".jsonl")) and os.path.isfile(location):
        manifest = Path(os.path.abspath(location))
        rows = {row["tokens_filepath"]: row for row in read_token_manifest(manifest)}
        return [str(locate_tokens(manifest, row)) for row in rows.values()]
    paths, _ = inputs.files_at(location, (".npz", ".parquet"))
    if not os.path.isdir(location):
        return paths
    return [path for path in paths if not _is_shard(Path(path)) or _was_written_as_shard(path)]


def _was_written_as_shard(path: str) -> bool:
    return os.path.basename(path).startswith("tokens-") or is_token_shard(Path(path))


def _is_shard(path: Path) -> bool:
    return path.suffix.lower() == ".parquet"
