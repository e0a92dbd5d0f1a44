"""The parameters of the flows, as Prefect's "Custom run" form shows them. What is left empty is as in the config."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, PositiveFloat, WithJsonSchema

from vocoderlib.config.loading import apply_overrides, set_setting, setting_in
from vocoderlib.config.presets import PRESETS, Tree
from vocoderlib.config.settings import Config
from vocoderlib.errors import ConfigError
from vocoderlib.launch.configure import load_config

# No parameter may be None: the form would show it as two tabs, with the field hidden behind one.
FILES_MODEL = "as in the file"
_ONE_RUN = "For this run only. Empty: as in the file."


def _as_plain_number(schema: dict[str, Any]) -> None:
    schema.update(schema.pop("anyOf")[0])
    del schema["default"]


class CorpusChoice(BaseModel):
    """A change to one corpus. The file's other corpora stay as they are."""

    name: str = Field(description="One of the file's corpora, or a new name.")
    path: str = Field("", description="A folder, manifest or glob. Empty: as in the file.")
    weight: PositiveFloat | None = Field(
        None, description="Its share of the examples. Empty: as in the file.", json_schema_extra=_as_plain_number
    )
    leave_out: bool = Field(False, description="Run without this corpus.")


ConfigPath = Annotated[
    Path,
    Field(
        description="The YAML config, which each run reads afresh. A change in the fields below lasts one run. "
        "To keep it, put it in this file.",
    ),
]
Overrides = Annotated[Sequence[str], Field(description=f"Any settings, each as in training.batch_size=32. {_ONE_RUN}")]
Corpora = Annotated[Sequence[CorpusChoice], Field(description=f"Corpora to change, add or leave out. {_ONE_RUN}")]
Preset = Annotated[
    str,
    WithJsonSchema({"type": "string", "enum": [FILES_MODEL, *sorted(PRESETS.entries())]}),
    Field(
        description="The preset to train, for this run only. Another model needs another `workdir` in the overrides."
    ),
]
Epochs = Annotated[
    int, Field(ge=0, description="Train until this many epochs are done. For this run only. 0: as in the file.")
]
Then = Annotated[str, Field(description="A deployment, as flow/name, to start with the same parameters afterwards.")]
Force = Annotated[
    bool, Field(description="Write over files that vocoderlib did not write, in the work folder and at `publish_to`.")
]


@dataclass(frozen=True)
class Form:
    """What one run changes of its config file."""

    overrides: list[str]
    corpora: list[CorpusChoice]
    model: str | None
    max_epochs: int | None

    def _settings(self) -> dict[tuple[str, ...], Any]:
        """Those that the fields set, each by its keys."""
        settings: dict[tuple[str, ...], Any] = {
            ("model", "preset"): self.model,
            ("training", "max_epochs"): self.max_epochs,
        }
        for row in self.corpora:
            settings["corpora", row.name, "path"] = row.path or None
            settings["corpora", row.name, "weight"] = row.weight
        return {keys: value for keys, value in settings.items() if value is not None}

    def changes(self) -> list[str]:
        left_out = [f"without {row.name}" for row in self.corpora if row.leave_out]
        return [*self.overrides, *(f"{'.'.join(keys)}={value}" for keys, value in self._settings().items()), *left_out]

    def parameters(self) -> dict[str, Any]:
        """Those that were given, for another flow."""
        rows = [row.model_dump(exclude_defaults=True) for row in self.corpora]
        given = {"overrides": self.overrides, "corpora": rows, "model": self.model, "max_epochs": self.max_epochs}
        return {name: value for name, value in given.items() if value}

    def config(self, path: Path, origin: str) -> Config:
        """A mistake that the file alone does not have is put down to `origin`."""
        try:
            return load_config(path, self.overrides, self._edit)
        except ConfigError as error:
            if not (self.corpora or self.changes()):
                raise
            lines = str(error).splitlines()
        files_own = _mistakes_of(path)
        in_the_file = re.compile(rf"^({re.escape(str(path.absolute()))}(:\d+)?: |--set )")
        told = [line if line in files_own else in_the_file.sub("", line) for line in lines]
        if told[0] not in files_own:
            told[0] = f"In {origin}: {told[0]}"
        raise ConfigError("\n".join(told))

    def _edit(self, tree: Tree) -> None:
        overridden = apply_overrides({}, self.overrides)
        self._check_rows(tree, overridden)
        for keys, value in self._settings().items():
            if (other := setting_in(overridden, keys)) not in (None, value):
                raise ConfigError(
                    f"{'.'.join(keys)} is {value} in its own field, and {other} in the overrides. Remove one of them."
                )
            set_setting(tree, keys, value)
        for row in self.corpora:
            if row.leave_out:
                del tree["corpora"][row.name]

    def _check_rows(self, tree: Tree, overridden: Tree) -> None:
        known = tree["corpora"] if isinstance(tree.get("corpora"), dict) else {}
        rows_named = Counter(row.name for row in self.corpora)
        for row in self.corpora:
            if rows_named[row.name] > 1:
                raise ConfigError(f"Two corpora are named '{row.name}'. Rename one, or remove it.")
            if row.name not in known and (row.leave_out or not row.path):
                remedy = "Name" if row.leave_out else "Give its path, or name"
                raise ConfigError(f"The file has no corpus '{row.name}'. {remedy} one of: {', '.join(known)}.")
            if row.leave_out and (row.path or row.weight or setting_in(overridden, ("corpora", row.name))):
                raise ConfigError(f"'{row.name}' is both changed and left out. Do only one of the two.")


def _mistakes_of(path: Path) -> list[str]:
    try:
        load_config(path)
    except ConfigError as error:
        return str(error).splitlines()
    return []
