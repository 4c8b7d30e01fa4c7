"""Keeping credentials out of what is stored and shown."""

from __future__ import annotations

import os
import re

_HIDDEN = "***"
_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSW|CREDENTIAL", re.IGNORECASE)
_SHORTEST = 6
"""A shorter value is a switch, as in TOKENIZERS_PARALLELISM=false."""


def without_passwords(text: str) -> str:
    """The text, without the password of any URL in it."""
    text = re.sub(r"(://[^:/@\s]*:)\S*@", rf"\1{_HIDDEN}@", text)
    return re.sub(r"(?i)([?&](?:password|pwd)=)[^&#\s]*", rf"\1{_HIDDEN}", text)


def without_secrets(text: str) -> str:
    """The same, and without the value of any environment variable that is named like a secret."""
    for name, value in os.environ.items():
        if _SECRET_NAME.search(name) and len(value) >= _SHORTEST:
            text = text.replace(value, _HIDDEN)
    return without_passwords(text)
