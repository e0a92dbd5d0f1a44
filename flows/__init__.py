"""The Prefect flows. All but `encode` take the path of a config. Each works as a subflow too."""

import vocoderlib.tasks  # noqa: F401  (it sets Prefect's defaults, so it comes first)
from vocoderlib.flows.encoding import encode
from vocoderlib.flows.main import pipeline, prepare, train

__all__ = ["encode", "pipeline", "prepare", "train"]
