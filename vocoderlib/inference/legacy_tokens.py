"""The migration of token directories that have no sidecar. Their manifest tells which clips each file came from."""

from collections import defaultdict
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from vocoderlib.errors import DataError
from vocoderlib.inference.tokens import (
    AUDIO_DIGEST_LENGTH,
    MANIFEST_NAME,
    locate_tokens,
    read_npz,
    read_shard,
    read_token_manifest,
)
from vocoderlib.outputs.legacy import Inputs, adopt_manifest

_UNKNOWN_INPUT = "unknown"


class LegacyTokens:
    def __init__(self, directory: Path, clips: pa.Table) -> None:
        """`clips` are those of this run, with the columns `input` and `source`."""
        self._directory, self._clips = directory, clips

    def list_names(self) -> list[str]:
        """Return the files that may be such tokens."""
        paths = [*self._directory.glob("*.npz"), *self._directory.glob("tokens-*.parquet"), *self._inputs_by_path]
        return [str(path.relative_to(self._directory)) for path in paths if path.is_relative_to(self._directory)]

    def adopt(self, location: str) -> Inputs:
        path = Path(location)
        if path.name == MANIFEST_NAME:
            return () if self._inputs_by_path and path.parent == self._directory else None
        try:
            tokens = list(filter(None, read_shard(path))) if path.suffix == ".parquet" else [read_npz(path)]
        except DataError:
            return None
        if path in self._inputs_by_path:
            return self._inputs_by_path[path]
        # An interrupted run left no manifest. Format version 1 had none, and no `source` either.
        sources = (clip.source[:AUDIO_DIGEST_LENGTH] for clip in tokens if clip.source)
        return [self._inputs_by_source.get(source, _UNKNOWN_INPUT) for source in sources]

    @cached_property
    def _inputs_by_source(self) -> dict[str, str]:
        columns = self._clips.select(["source", "input"]).to_pydict().values()
        return {source[:AUDIO_DIGEST_LENGTH]: digest for source, digest in zip(*columns, strict=True)}

    @cached_property
    def _inputs_by_path(self) -> dict[Path, list[str]]:
        """Rows are matched without their `duration`, which those releases rewrote."""
        manifest = self._directory / MANIFEST_NAME
        if not manifest.is_file() or adopt_manifest(str(manifest)) is None:
            return {}
        columns = self._clips.select(["path", "member", "offset", "channel", "input"]).to_pydict().values()
        current = {tuple(key): digest for *key, digest in zip(*columns, strict=True)}
        inputs = defaultdict(list)
        try:
            for row in read_token_manifest(manifest):
                key = tuple(map(row.get, ("audio_filepath", "member", "offset", "channel")))
                inputs[locate_tokens(manifest, row)].append(current.get(key, _UNKNOWN_INPUT))
        except DataError:  # `check --keep` wrote it
            return {}
        return inputs
