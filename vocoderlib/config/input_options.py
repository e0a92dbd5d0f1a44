"""How a command reads and checks the corpora on its command line."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from vocoderlib.config.data import Checks, Source
from vocoderlib.config.loading import apply_overrides, validated
from vocoderlib.config.presets import Tree


@dataclass(frozen=True)
class InputOptions:
    reader_options: Tree = field(default_factory=dict)
    """The settings of a `Source`, without its `path`."""
    checks: Checks = field(default_factory=Checks)

    def create_source(self, paths: str | Sequence[str]) -> Source:
        return validated(Source, self.reader_options | {"path": paths}, "the corpus")


DEFAULT_INPUT_OPTIONS = InputOptions()


def parse_input_options(audio_dir: str | None = None, overrides: Sequence[str] = ()) -> InputOptions:
    """`overrides` are the values of --set: reader options, and thresholds under `checks`."""
    tree = apply_overrides({"audio_dir": audio_dir}, overrides)
    checks = validated(Checks, tree.pop("checks", {}), "checks")
    validated(Source, tree | {"path": "."}, "--set")  # a misspelt option is refused even if no corpus is read
    return InputOptions(tree, checks)
