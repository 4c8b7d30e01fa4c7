"""Where in W&B a run goes."""

from __future__ import annotations

import re
from dataclasses import dataclass

from evolve.errors import UsageError

_NAME = r"[^/\\#?%:\x00-\x1f]{1,128}"


@dataclass(frozen=True)
class Project:
    entity: str | None
    """None for the account's default."""
    name: str

    @classmethod
    def parse(cls, text: str) -> Project:
        """Read `[ENTITY/]PROJECT`."""
        found = re.fullmatch(f"(?:({_NAME})/)?({_NAME})", text.strip())
        if not found:
            raise UsageError(
                f"--wandb cannot be {text!r:.200}. Write PROJECT or ENTITY/PROJECT, each of up to "
                "128 characters and without any of / \\ # ? % :"
            )
        return cls(found[1], found[2])
