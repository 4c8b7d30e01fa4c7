"""Reading YAML and JSON as people write it, within limits."""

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
"""Both are counted with aliases expanded."""
MAX_DEPTH = 50

Keys = tuple[Any, ...]
_MERGE = "tag:yaml.org,2002:merge"
_INT = "tag:yaml.org,2002:int"
_MOST_WARNINGS = 5
_MOST_DIGITS = 300
_LAYOUT = re.compile(r"(?m)^[ \xa0-]*(?:[^\s:\"']+:[ \xa0]*)?")
"""A line up to its value, where pasting from a web page leaves no-break spaces."""


class _Loader(yaml.SafeLoader):
    """Reads `1e-5` as a number and a date as text, as YAML 1.2 does."""


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)[eE][-+]?\d+$|[-+]\.\d+$"),
    list("-+0123456789."),
)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def _text(loader: _Loader, node: Any) -> str:
    """JSON writes an emoji as two escapes, which PyYAML leaves apart. One alone is refused."""
    return str(loader.construct_scalar(node)).encode("utf-16", "surrogatepass").decode("utf-16")


_Loader.add_constructor("tag:yaml.org,2002:str", _text)


@dataclass
class Document:
    """A file's content, and the line of each key."""

    name: str
    content: Any = None
    lines: dict[Keys, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    """Of numbers that YAML reads otherwise than people do."""

    def under(self, key: str) -> Document:
        """The part of the document that a top-level key holds."""
        lines = {keys[1:]: line for keys, line in self.lines.items() if keys[0] == key}
        return Document(self.name, self.content[key], lines, self.warnings)

    def where(self, keys: Keys = ()) -> str:
        """`file, line N` for the nested key, or for the nearest key around it that is written."""
        while keys and keys not in self.lines:
            keys = keys[:-1]
        return f"{self.name}, line {self.lines[keys]}" if keys else self.name


def read_yaml(path: Path) -> Document:
    """Read one YAML document. Repeated keys, and input past the limits above, are refused."""
    return parse_yaml(read_text(path, MAX_BYTES), str(path))


def parse_yaml(text: str, name: str) -> Document:
    """As `read_yaml`, for text that `name` names in messages."""
    document = Document(name)
    if text.lstrip().startswith("{"):
        text = text.replace("\t", " ")  # JSON may be indented by tabs, and holds no others
    try:
        loader = _Loader(_LAYOUT.sub(lambda found: found[0].replace("\xa0", " "), text))
        roots = []
        while loader.check_node():
            root = loader.get_node()
            if root is not None and root.value != "":
                roots.append(root)
        if len(roots) > 1:
            raise UsageError(f"{name} holds {len(roots)} documents parted by '---'. Keep one.")
        if roots:
            _survey(roots[0], (), document, Counter())
            document.content = loader.construct_document(roots[0])
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        fix = "Indent with spaces, not tabs." if "\\t" in str(error.problem) else "Mend the YAML."
        raise UsageError(f"{name}{line}: {error.problem}. {fix}") from None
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
    """Note lines and check keys under `node`, and add its size to `seen`."""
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
    if node.tag == _INT and len(text) > _MOST_DIGITS:
        raise UsageError(
            f"{document.where(keys)}: the number is too long. If it is text, quote it."
        )
    if node.tag == _INT and re.fullmatch(r"[-+]?0\d+", text):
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
            if here in document.lines and key.tag != _MERGE:
                raise UsageError(
                    f"{document.name}, line {line}: the key {key.value!r} is already set on line "
                    f"{document.lines[here]}. Remove one."
                )
            document.lines[here] = line
            _survey(value, here, document, seen)


def _has_commas_in_numbers(node: yaml.SequenceNode) -> bool:
    """Whether it is written like `[0,5, 0,9]`, with a space after every other comma."""
    gaps = [b.start_mark.index - a.end_mark.index for a, b in itertools.pairwise(node.value)]
    whole = all(item.tag == _INT for item in node.value)
    return whole and set(gaps[::2]) == {1} and set(gaps[1::2]) == {2} and len(gaps) % 2 == 1


def _warn(document: Document, keys: Keys, fault: str) -> None:
    if len(document.warnings) < _MOST_WARNINGS:
        fix = "Write numbers like 0.001 and 1000, and put text in quotes."
        document.warnings.append(f"{document.where(keys)}: {fault}. {fix}")
