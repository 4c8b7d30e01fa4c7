"""Masks credentials in the text that evolve stores, shows or sends.

A secret is recognised by its place (in a URL, or after an option such as `--token`), by its shape
(`hf_...`), or by its value, if the environment or the command line gives that under a secret's
name.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any
from urllib.parse import quote, unquote

HIDDEN = "***"
_SHORTEST = 6
"""The shortest value that counts as a secret. Masking shorter ones would garble other text."""
_SECRET_NAME = re.compile(
    r"(key|token|secret|passw(or)?d|passphrase|credentials?|([_.-]|pg)(pass|pwd|pat)|(\b|_)auth)"
    r"(_(id|base|read|write|prod|dev|\d+))?$|^evolve_secret_",
    re.IGNORECASE,
)
_ORDINARY_NAME = re.compile(
    r"(\b|_)((eos|bos|pad|unk|sep|cls|mask|start|end|stop|special|placeholder|initializer|image)"
    r"[_-]?token|(sort|metric|monitor|text|label|image|input|output|target|data|cache|group|config"
    r"|model|task|state|loss|split|prompt|column)[_-]?key)$",
    re.IGNORECASE,
)
"""Matches machine learning names that look like secrets but are not, such as `eos_token`."""
_DOUBTFUL_NAME = re.compile(
    r"(?!.*(api|access|secret|private|pass|wandb|licen[cs]e|sign|crypt)).*(key|auth)", re.IGNORECASE
)
"""Such a name may be a dictionary's key or a switch, so its value decides."""
_WORDS = re.compile(r"([A-Z]?[a-z]{1,12}\d{0,3}([_./-]|$))+")
_SPECIAL_TOKEN_OR_COUNT = re.compile(r"<.*>|\[\w+\]|\d{1,7}")
_IN_URL = (
    re.compile(r"://[^:/@\s]*:(?!\d+[/?,])([^\s'\"]+)@(?!sha256:)"),
    # Azure's file systems have a container's name in this place.
    re.compile(r"://(?<!abfs://)(?<!abfss://)(?<!wasb://)(?<!wasbs://)([\w.~%+-]{16,})@"),
    re.compile(r"://hooks\.slack\.com/services/([\w/]+)"),
    re.compile(r"[?&][\w-]*(?i:key|token|secret|password|pwd|sig|signature)=([^&#\s'\"]+)"),
)
_TOKEN_SHAPES = (
    re.compile(r"(hf_[A-Za-z0-9]{30,})"),
    re.compile(r"(gh[pousr]_[A-Za-z0-9]{30,})"),
    re.compile(r"(wandb_v\d+_\w{30,})"),
    re.compile(r"(Bearer [\w.~+/=-]{16,})"),
    re.compile(r"(github_pat_\w{30,})"),
    re.compile(r"(sk-(?<![\w/-]sk-)(?=[\w-]*[A-Za-z0-9]{20})[\w-]{30,})"),
    re.compile(r"Authorization['\"]?: ['\"]?(?:Basic|[Tt]oken) ([\w+/=-]{12,})"),
    re.compile(
        r"(?i:api[_-]?key|accountkey|password)['\"]? ?[:=] ?['\"]?"
        r"(?=[\w+/=-]{0,99}\d)([\w+/=-]{12,})"
    ),
)


def is_secret(name: str, value: str) -> bool:
    """Tell whether a variable, option or parameter with this name and value is a credential."""
    if len(value) < _SHORTEST or not _SECRET_NAME.search(name) or _ORDINARY_NAME.search(name):
        return False
    if _DOUBTFUL_NAME.fullmatch(name) and _WORDS.fullmatch(value):
        return False
    if name.lower().endswith("token") and _SPECIAL_TOKEN_OR_COUNT.fullmatch(value):
        return False
    return not (re.search(r"[./]", value) and os.path.exists(value))  # a key's file is no secret


def replace_embedded(text: str, replace: Callable[[str], str]) -> str:
    """Replace each URL's credentials and each well-known kind of token by `replace(secret)`."""

    def replaced(found: re.Match[str]) -> str:
        start, end = found.span(1)
        return (
            found.string[found.start() : start]
            + replace(found[1])
            + found.string[end : found.end()]
        )

    for pattern in (*_IN_URL, *_TOKEN_SHAPES) if "://" in text else _TOKEN_SHAPES:
        text = pattern.sub(replaced, text)
    return text


def replace_in_arguments(words: Iterable[str], replace: Callable[[str, str], str]) -> list[str]:
    """Replace each secret in a command by `replace(name, secret)`."""
    result, option = [], ""
    for word in words:
        name, equals, value = word.partition("=")
        if is_secret(option, word) and not word.startswith("--"):
            result.append(replace(option, word))
        elif " " not in name and "://" not in name and is_secret(name, value):
            result.append(name + equals + replace(name, value))
        elif len(parts := word.split(" ")) > 1:  # a whole command, as after `bash -c`
            inner = " ".join(replace_in_arguments(parts, replace))
            result.append(replace_embedded(inner, lambda secret: replace("password", secret)))
        else:
            result.append(replace_embedded(word, lambda secret: replace("password", secret)))
        option = word if word.startswith("-") and not equals else ""
    return result


def without_passwords(text: str) -> str:
    """Mask the secrets that are recognisable by form: URLs' credentials and known tokens."""
    return replace_embedded(text, lambda _: HIDDEN)


def without_secrets(text: str) -> str:
    """Mask every secret, including those known from the environment and the command line."""
    for secret in _known_secrets():
        text = text.replace(secret, HIDDEN)
    return without_passwords(text)


def json_without_secrets(value: Any) -> Any:
    """Mask every secret in the strings of nested lists and dicts."""
    if isinstance(value, dict):
        return {key: json_without_secrets(item) for key, item in value.items()}
    if isinstance(value, list):
        return [json_without_secrets(item) for item in value]
    return without_secrets(value) if isinstance(value, str) and len(value) >= _SHORTEST else value


def bytes_without_secrets(content: bytes) -> bytes:
    """Replace each secret with asterisks of the same length, to mask a file in place."""
    for secret in map(os.fsencode, _known_secrets()):
        content = content.replace(secret, b"*" * len(secret))
    # Latin-1 maps each byte to one character and back, whatever the real encoding is.
    text = replace_embedded(content.decode("latin-1"), lambda secret: "*" * len(secret))
    return text.encode("latin-1")


def arguments_without_secrets(arguments: Iterable[object]) -> list[str]:
    """Mask every secret in a command, including the values of options such as `--token`."""
    return list(map(without_secrets, replace_in_arguments(map(str, arguments), lambda *_: HIDDEN)))


def _known_secrets() -> Sequence[str]:
    return _secrets_among(tuple(os.environ.items()), tuple(map(str, sys.argv)))


@lru_cache(maxsize=1)
def _secrets_among(variables: Sequence[tuple[str, str]], arguments: Sequence[str]) -> list[str]:
    """List the secrets in all their spellings, longest first, since one may contain another."""
    found = [value for name, value in variables if is_secret(name, value)]

    def collect(secret: str) -> str:
        found.append(secret)
        return HIDDEN

    replace_in_arguments(arguments, lambda _, secret: collect(secret))
    for _, value in variables:
        replace_embedded(value, collect)
    spellings = {spelling for secret in found for spelling in _spellings(secret)}
    return sorted((s for s in spellings if len(s) >= _SHORTEST), key=len, reverse=True)


def _spellings(secret: str) -> Iterator[str]:
    """Yield the forms in which a program may print the secret."""
    yield from (secret, repr(secret)[1:-1], quote(os.fsencode(secret), safe=""), unquote(secret))
    yield from secret.splitlines()
