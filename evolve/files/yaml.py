"""Reads YAML and JSON with PyYAML, as W&B does, and notes each key's line for messages."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from evolve.errors import UsageError
from evolve.files.text import read_text

MAX_BYTES = 256_000
MAX_VALUES = 100_000
MAX_CHARACTERS = 2_000_000
"""The most characters in a document. Like `MAX_VALUES`, it is counted with aliases expanded."""
MAX_DEPTH = 50

Keys = tuple[Any, ...]
_TAG = "tag:yaml.org,2002:"
_MOST_WARNINGS = 5
_MOST_DIGITS = 300
_NO_BREAK_SPACE = re.compile(r"(?m)^[ -]*(?:[^\s:\"'#]+: *)?\xa0")
"""Matches a no-break space before a line's value, which YAML would read as text."""


class _Loader(yaml.SafeLoader):
    """A safe YAML loader that reads `1e-5` as a number and a date as text, as YAML 1.2 does."""


def _text(loader: _Loader, node: Any) -> str:
    """Construct a string, joining JSON's surrogate pairs. A lone one raises UnicodeError."""
    return str(loader.construct_scalar(node)).encode("utf-16", "surrogatepass").decode("utf-16")


_FLOAT = re.compile(r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)[eE][-+]?\d+$|[-+]\.\d+$")
_Loader.add_implicit_resolver(f"{_TAG}float", _FLOAT, list("-+0123456789."))
_Loader.add_constructor(f"{_TAG}timestamp", _text)
_Loader.add_constructor(f"{_TAG}str", _text)


@dataclass
class Document:
    """A parsed YAML file, with the line number of each key for error messages."""

    name: str
    content: Any = None
    lines: dict[Keys, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    """Messages about values that YAML may have read otherwise than their writer meant."""

    def under(self, key: str) -> Document:
        """Return the part of the document that a top-level key holds."""
        lines = {keys[1:]: line for keys, line in self.lines.items() if keys[0] == key}
        return Document(self.name, self.content[key], lines, self.warnings)

    def where(self, keys: Keys = ()) -> str:
        """Give `file, line N` for a nested key, or for the nearest written key around it."""
        while keys and keys not in self.lines:
            keys = keys[:-1]
        return f"{self.name}, line {self.lines[keys]}" if keys else self.name


def read_yaml(path: Path) -> Document:
    """Read one YAML document. Repeated keys, and input past the limits above, are refused."""
    return parse_yaml(read_text(path, MAX_BYTES), str(path))


def parse_yaml(text: str, name: str) -> Document:
    """Read YAML from text, as `read_yaml` does from a file. Messages call the text `name`."""
    document = Document(name)
    if found := _NO_BREAK_SPACE.search(text):
        line = text.count("\n", 0, found.end()) + 1
        raise UsageError(f"{name}, line {line} has a no-break space. Type a plain one instead.")
    try:
        loader = _Loader(text)
        if root := loader.get_single_node():
            _survey(root, (), document, Counter())
            document.content = loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        fault = ", ".join(filter(None, [error.context, error.problem]))
        fix = "Indent with spaces, not tabs." if "\\t" in fault else "Mend the YAML."
        raise UsageError(f"{name}, line {line}: {fault}. {fix}") from None
    except UnicodeError:
        raise UsageError(f"{name} holds a \\u escape that is half a character. Mend it.") from None
    except (LookupError, OverflowError):  # PyYAML's answer to `!!bool maybe`, among others
        raise UsageError(f"{name} holds a value that does not fit its type. Quote it.") from None
    except (yaml.YAMLError, ValueError) as error:
        raise UsageError(f"{name} is not YAML: {str(error).splitlines()[0]}.") from None
    except RecursionError:
        raise _too_deep(name) from None
    return document


def _too_deep(name: str) -> UsageError:
    return UsageError(f"{name} is nested more than {MAX_DEPTH} levels deep. Flatten it.")


def _survey(node: yaml.Node, keys: Keys, document: Document, seen: Counter[str]) -> None:
    """Record the line of each key under `node`, refuse repeated keys, and enforce size limits."""
    if len(keys) > MAX_DEPTH:
        raise _too_deep(document.name)
    text = node.value if isinstance(node, yaml.ScalarNode) else ""
    seen["values"] += 1
    seen["characters"] += len(text) + sum(len(key) for key in keys[-1:] if isinstance(key, str))
    for what, limit in (("values", MAX_VALUES), ("characters", MAX_CHARACTERS)):
        if seen[what] > limit:
            raise UsageError(
                f"{document.name} expands to more than {limit:,} {what}. Use fewer aliases."
            )
    if node.tag == f"{_TAG}int" and len(text) > _MOST_DIGITS:
        raise UsageError(
            f"{document.where(keys)}: the number is too long. If it is text, quote it."
        )
    if node.tag == f"{_TAG}bool" and text.lower() in ("yes", "no", "on", "off"):
        _warn(document, keys, f"YAML reads {text} as true or false, and not as text")
    if node.tag == f"{_TAG}int" and re.fullmatch(r"[-+]?0\d+", text):
        _warn(document, keys, f"YAML reads {text:.20} as a whole number in base 8")
    if isinstance(node, yaml.SequenceNode):
        for index, item in enumerate(node.value):
            document.lines[(*keys, index)] = item.start_mark.line + 1
            _survey(item, (*keys, index), document, seen)
        if _has_commas_in_numbers(node):
            _warn(document, keys, f"each comma parts two values, so there are {len(node.value)}")
    elif isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise UsageError(f"{document.where(keys)}: a key must be plain text. Quote it.")
            here, line = (*keys, key.value), key.start_mark.line + 1
            if here in document.lines and key.tag != f"{_TAG}merge":
                raise UsageError(
                    f"{document.name}, line {line}: the key {key.value!r} is already set on line "
                    f"{document.lines[here]}. Remove one."
                )
            document.lines[here] = line
            _survey(value, here, document, seen)


def _has_commas_in_numbers(node: yaml.SequenceNode) -> bool:
    """Tell whether a list is written like `[0,5, 0,9]`, with a space after every other comma."""
    gaps = [b.start_mark.index - a.end_mark.index for a, b in itertools.pairwise(node.value)]
    whole = all(item.tag == f"{_TAG}int" for item in node.value)
    return whole and set(gaps[::2]) == {1} and set(gaps[1::2]) == {2} and len(gaps) % 2 == 1


def _warn(document: Document, keys: Keys, fault: str) -> None:
    if len(document.warnings) < _MOST_WARNINGS:
        fix = "Write values like 0.001, 1000 and false, and put text in quotes."
        document.warnings.append(f"{document.where(keys)}: {fault}. {fix}")
