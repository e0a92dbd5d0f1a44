from contextlib import suppress

import numpy as np
import pytest
from support import RATE, sound

from vocoderlib.errors import DataError, StoreDamagedError
from vocoderlib.store.packs import BLOCK, ClipWriter, Pack, PackWriter


@pytest.mark.parametrize("seed", range(8))
def test_any_span_of_a_pack_reads_back(tmp_path, seed):
    chance = np.random.default_rng(seed)
    scale = [1, 1e-4, 3.0, 1][seed % 4]
    audio = sound(seed, chance.integers(1, 4 * BLOCK) / RATE) * np.float32(scale)
    with (path := tmp_path / "p.pcm").open("wb") as file:
        clip = ClipWriter(writer := PackWriter(file), RATE)
        for part in np.split(audio, np.sort(chance.integers(len(audio), size=3))):
            clip.write(part)
        first = clip.close()["first_block"]
        writer.finish()
    for start, end in np.sort(chance.integers(len(audio) + 1, size=(20, 2))):
        out = np.concatenate(
            [np.multiply(pcm, np.float32(unit)) for pcm, unit in Pack(path).pieces(first, start, end - start)]
        )
        np.testing.assert_allclose(out, audio[start:end], rtol=0, atol=0 if scale == 1 else abs(audio).max() / 60000)


def test_no_flipped_bit_in_a_packs_table_or_trailer_gives_other_audio(tmp_path):
    with (path := tmp_path / "p.pcm").open("wb") as file:
        writer = PackWriter(file)
        writer.add_clip([writer.append(np.arange(n, n + 12, dtype=np.int16).data, 0.5) for n in range(3)])
        writer.finish()
    whole = path.read_bytes()
    for bit in range(8 * 72, 8 * len(whole)):
        path.write_bytes((int.from_bytes(whole, "little") ^ 1 << bit).to_bytes(len(whole), "little"))
        with suppress(StoreDamagedError, DataError):
            pcm, scale = Pack(path).block(0)
            assert (list(pcm), scale) == (list(range(12)), 0.5)
