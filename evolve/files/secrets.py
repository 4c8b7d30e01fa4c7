"""Keeping credentials out of what is stored and shown."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

HIDDEN = "***"
_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSW|CREDENTIAL", re.IGNORECASE)
_SECRET_OPTION = re.compile(r"[\w.+-]*(key|token|secret|passw(or)?d|credentials?)", re.IGNORECASE)
"""Only the name's end counts, which spares --tokenizer and --max-tokens."""
_SHORTEST = 6
"""A shorter value is a switch, as in TOKENIZERS_PARALLELISM=false."""


def without_passwords(text: str) -> str:
    """The text, without the password of any URL in it."""
    text = re.sub(r"(://[^:/@\s]*:)\S*@", rf"\1{HIDDEN}@", text)
    return re.sub(r"(?i)([?&](?:password|pwd)=)[^&#\s]*", rf"\1{HIDDEN}", text)


def without_secrets(text: str) -> str:
    """The same, and without the value of any environment variable that is named like a secret."""
    for name, value in os.environ.items():
        if _SECRET_NAME.search(name) and len(value) >= _SHORTEST:
            text = text.replace(value, HIDDEN)
    return without_passwords(text)


def arguments_without_secrets(arguments: Iterable[object]) -> list[str]:
    """The same for each word of a command, and without the value of an option named like one."""
    shown, option = [], ""
    for word in map(str, arguments):
        name, equals, value = word.partition("=")
        if _is_secret(option, word) and not word.startswith("--"):
            shown.append(HIDDEN)
        elif _is_secret(name, value):
            shown.append(name + equals + HIDDEN)
        else:
            shown.append(without_secrets(word))
        option = word if word.startswith("-") else ""
    return shown


def _is_secret(option: str, value: str) -> bool:
    return len(value) >= _SHORTEST and bool(_SECRET_OPTION.fullmatch(option))
