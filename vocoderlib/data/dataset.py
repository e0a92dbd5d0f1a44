"""A prepared dataset, as training and evaluation open it: a memory-mapped index into the store."""

from pathlib import PurePosixPath

import numpy as np
from numpy.typing import NDArray

from vocoderlib.audio.stream import Samples
from vocoderlib.config.settings import Config, data_settings
from vocoderlib.errors import DataError
from vocoderlib.records.dataset import DatasetRecord
from vocoderlib.store.index import read_index
from vocoderlib.store.store import open_store
from vocoderlib.workdir import Workdir


def check_prepared(workdir: Workdir, config: Config) -> DatasetRecord:
    record = workdir.dataset_record()
    if not record or record.settings != data_settings(config):
        raise DataError(f"{workdir.root} holds no dataset prepared with these settings. Run `vocoder prepare CONFIG`.")
    return record


class Dataset:
    def __init__(self, workdir: Workdir, config: Config) -> None:
        self.record = record = check_prepared(workdir, config)
        self.version = record.version
        self.config, self.store = config, open_store(config)
        self.clips = read_index(workdir, record.index)
        self.packs, self.first_blocks, self.skips, self.lengths, self.gains, self.mel_starts = (
            self.clips[name].to_numpy() for name in ("pack", "first_block", "skip", "samples", "gain", "mel_start")
        )
        self.mels: NDArray[np.float32] | None = None
        if record.mel_file and (self.mel_starts >= 0).any():
            mels = np.memmap(workdir.dataset / record.mel_file, np.float32, "r")
            self.mels = mels.reshape(-1, config.model.mel.bands)

    def rows(self, split: str) -> dict[str, range]:
        """By corpus, for the corpora that have clips in this split."""
        return {name: extent.rows for name, extent in self.record.extents(split).items()}

    def name(self, row: int) -> str:
        return str(self.clips["name"][row].as_py())

    def file_stem(self, row: int) -> str:
        """Safe as part of a file's name."""
        stem = PurePosixPath(self.name(row)).stem[-60:]
        return "".join(letter if letter.isalnum() or letter in "-_" else "_" for letter in stem)

    def source_seconds(self, row: int, start: int) -> float:
        """Where sample `start` of a clip lies in its source file."""
        return float((self.clips["offset"][row].as_py() or 0) + (self.skips[row] + start) / self.config.sample_rate)

    def read(self, rows: NDArray[np.int64], starts: NDArray[np.int64], samples: int) -> Samples:
        """(examples, samples), at each clip's gain. Past its clip's end an example is zero."""
        counts = np.minimum(self.lengths[rows] - starts, samples)
        columns = self.packs[rows], self.first_blocks[rows], self.skips[rows] + starts, counts
        places = zip(*(column.tolist() for column in columns), strict=True)
        open_pack = self.store.pack
        parts: list[memoryview | bytes] = []
        scales = []  # of each example's first block
        rescaled = []  # the rare later blocks that have another scale
        for example, (pack, first_block, start, count) in enumerate(places):
            pieces = open_pack(pack).pieces(first_block, start, count)
            first_scale = pieces[0][1]
            scales.append(first_scale)
            at = 0
            for pcm, scale in pieces:
                parts.append(pcm)
                if scale != first_scale:
                    rescaled.append((example, at, pcm, scale))
                at += len(pcm)
            if count < samples:
                parts.append(bytes(2 * (samples - count)))
        # One gather and one product for the whole batch take half as long as one of each for every example.
        audio = np.frombuffer(b"".join(parts), np.int16).astype(np.float32).reshape(len(rows), samples)
        gains = self.gains[rows]
        audio *= (gains * scales).astype(np.float32)[:, None]
        for example, at, pcm, scale in rescaled:
            np.multiply(pcm, np.float32(scale * gains[example]), audio[example, at : at + len(pcm)])
        return audio

    def ask_for(self, rows: NDArray[np.int64], starts: NDArray[np.int64], samples: int) -> None:
        for row, start in zip(rows.tolist(), starts.tolist(), strict=True):
            count = min(samples, int(self.lengths[row]) - start)
            self.store.pack(int(self.packs[row])).ask_for(
                int(self.first_blocks[row]), int(self.skips[row]) + start, count
            )

    def read_mels(self, rows: NDArray[np.int64], starts: NDArray[np.int64], samples: int) -> Samples | None:
        """(examples, bands, frames) of paired mels; NaN where there is none. None if the dataset has none at all."""
        if self.mels is None:
            return None
        spec = self.config.model.mel
        out = np.full((len(rows), spec.bands, samples // spec.hop + spec.extra_frames), np.nan, np.float32)
        for example, row, start in zip(out, rows.tolist(), starts.tolist(), strict=True):
            if self.mel_starts[row] >= 0:
                first = self.mel_starts[row] + (self.skips[row] + start) // spec.hop
                count = min(samples, self.lengths[row] - start) // spec.hop + spec.extra_frames
                example[:, :count] = self.mels[first : first + count].T
        return out

    def read_clip(self, row: int, most_seconds: float) -> tuple[Samples, Samples | None]:
        """The start of a clip, and its paired mel if it has one."""
        hop = self.config.model.hop
        most_frames = round(most_seconds * self.config.sample_rate / hop)
        samples = min(int(self.lengths[row]), most_frames * hop)
        rows, starts = np.array([row]), np.zeros(1, np.int64)
        mels = self.read_mels(rows, starts, samples) if self.mel_starts[row] >= 0 else None
        return self.read(rows, starts, samples)[0], None if mels is None else mels[0]
