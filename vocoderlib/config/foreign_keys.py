"""A section of another project's config, in which every key must be accounted for."""

import re
from typing import Any

from vocoderlib.errors import DataError

_REQUIRED: Any = object()


class ForeignKeys:
    """A key that is not known may change the result, so `finish` refuses it."""

    def __init__(self, section: Any, origin: object, name: str = "") -> None:
        self._origin, self._prefix = origin, f"{name}." if name else ""
        if not isinstance(section, dict):
            raise DataError(f"{origin} has no `{name}` section. Give the config that the model was trained with.")
        self._left = dict(section)

    def take(self, key: str, default: Any = _REQUIRED) -> Any:
        if key not in self._left and default is _REQUIRED:
            raise DataError(
                f"{self._origin} lacks `{self._prefix}{key}`. Give the config that the model was trained with."
            )
        return self._left.pop(key, default)

    def choice(self, key: str, *supported: Any) -> Any:
        """The first of `supported` is the default."""
        value = self.take(key, supported[0])
        if value not in supported:
            raise self.refusal(key, value, f"only {' or '.join(map(str, supported))} is supported")
        return value

    def section(self, key: str, default: Any = _REQUIRED) -> "ForeignKeys":
        return ForeignKeys(self.take(key, default), self._origin, self._prefix + key)

    def refusal(self, key: str, value: object, reason: str) -> DataError:
        return DataError(f"{self._origin}: `{self._prefix}{key}` is {str(value)[:100]}, but {reason}.")

    def finish(self, *harmless: str) -> None:
        """Each of `harmless` is a pattern for keys that touch neither the mel nor the generator."""
        unknown = [key for key in self._left if not any(re.fullmatch(pattern, key) for pattern in harmless)]
        if unknown:
            keys = ", ".join(f"`{self._prefix}{key}`" for key in unknown[:10])
            raise DataError(
                f"{self._origin} has settings that are not known here, and may change the result: {keys}. "
                "If they touch neither the mel nor the generator, remove them from a copy of it."
            )
