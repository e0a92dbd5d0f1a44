"""What all settings share: unknown keys are refused, and relative paths start at the config's folder."""

import os
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveInt,
    ValidationInfo,
    model_validator,
)

from vocoderlib.utils.locations import is_url
from vocoderlib.utils.redaction import holds_secret


def suggestion(word: object, choices: list[str]) -> str:
    close = get_close_matches(str(word).lower().replace(" ", "_"), choices, n=1)
    return f"did you mean '{close[0]}'?" if close else f"choose from {', '.join(choices)}"


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True, use_attribute_docstrings=True
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        known = list(cls.model_fields)
        if isinstance(given, dict) and (unknown := [key for key in given if key not in known]):
            raise ValueError("; ".join(f"unknown setting '{key}': {suggestion(key, known)}" for key in unknown))
        return given


def stored_once_set(default: Any) -> Any:
    """Checkpoints and digests from before a setting existed lack it, and must still compare equal."""
    return Field(default, exclude_if=lambda value: value == default)


def always_stored(settings: type[Settings]) -> set[str]:
    return {name for name, field in settings.model_fields.items() if not field.exclude_if}


def is_users_own(info: ValidationInfo) -> bool:
    """False for settings that a run stored. Those must open without the plug-ins that only training needs."""
    return bool(info.context and not info.context.get("stored"))


def without_secret(text: str) -> str:
    if holds_secret(text):
        raise ValueError(
            "an address that holds a secret would reach logs and reports; put that in the environment "
            "(an at sign in a file's name is written %40)"
        )
    return text


def absolute_location(location: str, info: ValidationInfo) -> str:
    if "::" in location or location.startswith("pipe:"):  # it is not quoted, as it may hold a password
        raise ValueError("this is a command or a chained address; give a plain path or address")
    if is_url(location):
        return without_secret(location)
    folder = (info.context or {}).get("folder", "")
    return os.path.abspath(os.path.join(folder, os.path.expanduser(location.replace("\\", "/"))))


def _local(location: str) -> Path:
    if is_url(location):
        raise ValueError("must be a folder on this machine or on a shared file system")
    return Path(location)


class AsWritten:
    """A number that remembers its spelling in the YAML, for where it turns out to be a name, as 007 or 1.10."""

    text: str


def as_text(value: Any) -> Any:
    if isinstance(value, AsWritten):
        return value.text
    if isinstance(value, bool):
        raise ValueError(f"YAML reads this as {str(value).lower()}; put it in quotes")
    return str(value) if isinstance(value, Path | int | float) else value


def listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [] if value is None else [value]


Text = Annotated[str, BeforeValidator(as_text), AfterValidator(without_secret)]
Location = Annotated[str, BeforeValidator(as_text), AfterValidator(absolute_location)]
"""A local path, or an fsspec address such as s3://bucket/key."""
LocalPath = Annotated[
    Path,
    BeforeValidator(as_text),
    AfterValidator(lambda path, info: _local(absolute_location(str(path).replace(":/", "://"), info))),
]
Sizes = Annotated[list[PositiveInt], Field(min_length=1, max_length=16)]
