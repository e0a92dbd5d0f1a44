"""The audio sources in a Lhotse cut's description."""

from collections.abc import Iterator
from typing import Any


def audio_sources(node: Any) -> Iterator[dict[str, Any]]:
    """Every audio source that loading could touch, those in transforms too. Unused attachments are dropped."""
    if isinstance(node, dict):
        for unused in ("custom", "features"):
            node.pop(unused, None)
        yield from node.get("sources", [])
        for child in node.values():
            yield from audio_sources(child)
    elif isinstance(node, list):
        for child in node:
            yield from audio_sources(child)
