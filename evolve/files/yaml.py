"""Reading YAML and JSON as people write it, within limits."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from evolve.errors import UsageError
from evolve.files.text import read_text

MAX_BYTES = 256_000
MAX_VALUES = 100_000
"""Counted with aliases expanded."""
MAX_DEPTH = 50

Keys = tuple[Any, ...]
_MERGE = "tag:yaml.org,2002:merge"
_LAYOUT = re.compile(r"(?m)^[ \xa0-]*(?:[^\s:\"']+:[ \xa0]*)?")
"""A line up to its value, where pasting from a web page leaves no-break spaces."""


class _Loader(yaml.SafeLoader):
    """Reads `1e-5` as a number and a date as text, as YAML 1.2 does."""


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)[eE][-+]?\d+$|[-+]\.\d+$"),
    list("-+0123456789."),
)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


@dataclass
class Document:
    """A file's content, and the line of each key."""

    name: str
    content: Any = None
    lines: dict[Keys, int] = field(default_factory=dict)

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
            _survey(roots[0], (), document, MAX_VALUES)
            document.content = loader.construct_document(roots[0])
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        fix = "Indent with spaces, not tabs." if "\\t" in str(error.problem) else "Mend the YAML."
        raise UsageError(f"{name}{line}: {error.problem}. {fix}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise UsageError(f"{name} is not YAML: {str(error).splitlines()[0]}.") from None
    except RecursionError:
        raise _too_deep(name) from None
    return document


def _too_deep(name: str) -> UsageError:
    return UsageError(f"{name} is nested more than {MAX_DEPTH} levels deep. Flatten it.")


def _survey(node: yaml.Node, keys: Keys, document: Document, allowance: int) -> int:
    """Note lines and check keys under `node`, and return what is left of `allowance`."""
    if len(keys) > MAX_DEPTH:
        raise _too_deep(document.name)
    if allowance <= 0:
        raise UsageError(
            f"{document.name} expands to more than {MAX_VALUES:,} values. Use fewer nested aliases."
        )
    if isinstance(node, yaml.SequenceNode):
        for index, item in enumerate(node.value):
            document.lines[(*keys, index)] = item.start_mark.line + 1
            allowance = _survey(item, (*keys, index), document, allowance)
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
            allowance = _survey(value, here, document, allowance)
    return allowance - 1
