"""A place in a sweep file, for messages that give the file, the line and the key."""

from __future__ import annotations

import difflib
import math
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from evolve.errors import UsageError
from evolve.files.yaml import Document, Keys


@dataclass(frozen=True)
class Place:
    """The position of a key in a sweep file, for errors and warnings. `place / key` descends."""

    document: Document = field(default_factory=lambda: Document("The sweep"))
    keys: Keys = ()
    warnings: list[str] = field(default_factory=list)

    def __truediv__(self, key: str | int) -> Place:
        return replace(self, keys=(*self.keys, key))

    def __str__(self) -> str:
        where = self.document.where(self.keys)
        return f"{where}: {'.'.join(map(str, self.keys))}" if self.keys else where

    def error(self, message: str) -> UsageError:
        """Create an error that names this file, line and key, followed by `message`."""
        return UsageError(f"{self} {message}")

    def warn(self, message: str) -> None:
        self.warnings.append(f"{self} {message}")

    def mapping(self, value: Any, example: str) -> dict[str, Any]:
        """Return `value` if it is a dict, and otherwise raise an error that shows `example`."""
        if not isinstance(value, dict):
            shown = "empty" if value is None else f"{value!r:.60}"
            raise self.error(f"is {shown}, and must hold keys. Write it like {example}.")
        return value

    def number(self, value: Any) -> int | float:
        """Convert `value` (which may be text such as "1e-5") to a finite number, or raise."""
        if isinstance(value, str):
            with suppress(ValueError):
                value = int(value) if value.strip("+- ").isdigit() else float(value)
        with suppress(OverflowError):
            if type(value) in (int, float) and math.isfinite(value):
                return value  # type: ignore[no-any-return]
        raise self.error(f"is {value!r:.60}. Give a finite number, such as 0.001 or 1e-3.")

    def warn_of_others(self, given: Mapping[str, Any], known: Collection[str]) -> None:
        """Warn of each key in `given` that is not `known`. As in W&B, it is not an error."""
        for key in given:
            if key not in known:
                close = difflib.get_close_matches(key.lower(), known, n=1)
                hint = f" Did you mean {close[0]!r}?" if close else ""
                (self / key).warn(f"means nothing here, and is ignored.{hint}")
