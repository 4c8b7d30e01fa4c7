"""An in-memory cache that cannot grow without bound."""

from __future__ import annotations

from typing import TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class BoundedCache(dict[Key, Value]):
    """A dict that empties itself when it is full, so reading it costs no more than any dict's."""

    limit = 50_000  # on the class, since unpickling sets the items before the attributes

    def __init__(self, limit: int = limit) -> None:
        super().__init__()
        self.limit = limit

    def __setitem__(self, key: Key, value: Value) -> None:
        if len(self) >= self.limit:
            self.clear()
        super().__setitem__(key, value)
