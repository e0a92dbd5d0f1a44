"""A dataset's index: where in the store each of its clips lies. Training maps it into memory."""

import io

import pyarrow as pa
import xxhash

from vocoderlib.errors import StoreDamagedError
from vocoderlib.utils.files import write_bytes
from vocoderlib.workdir import Workdir

INDEX_COLUMNS = ["key", "pack", "first_block", "skip", "samples", "gain", "mel_start", "offset", "name", "pauses"]


def write_index(workdir: Workdir, clips: pa.Table) -> str:
    """The file is named by its checksum."""
    content = io.BytesIO()
    with pa.ipc.new_file(content, clips.schema) as writer:
        writer.write_table(clips.combine_chunks())
    name = f"clips-{xxhash.xxh3_64_hexdigest(content.getbuffer())}.arrow"
    write_bytes(workdir.dataset / name, content.getvalue())
    return name


def read_index(workdir: Workdir, name: str) -> pa.Table:
    path = workdir.dataset / name
    content = pa.memory_map(str(path)).read_buffer() if path.exists() else b""
    if xxhash.xxh3_64_hexdigest(content) not in name:
        path.unlink(missing_ok=True)
        raise StoreDamagedError(f"{path} is damaged. `vocoder prepare` writes it again.")
    return pa.ipc.open_file(content).read_all()
