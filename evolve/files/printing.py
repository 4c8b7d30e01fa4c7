"""Writes users' text so that neither a terminal nor a spreadsheet takes it for a command."""

from __future__ import annotations

import csv
import json
import re
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, TextIO

from evolve.files.secrets import without_passwords

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: object) -> str:
    """Mask passwords, and spell out control characters so that they cannot drive a terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], without_passwords(str(text)))


def csv_cell(value: Any) -> Any:
    """Prepare a value for a CSV. Text that would run as a formula gets a leading quote."""
    if value is None or type(value) in (int, float):
        return value
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    is_number = re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text)
    formula = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return f"'{text}" if formula and not is_number else text


def write_csv(header: Sequence[str], rows: Iterable[Sequence[Any]], file: TextIO) -> None:
    """Write a CSV in which users' text stays text, to a spreadsheet and to a terminal alike."""
    writer, terminal = csv.writer(file, lineterminator="\r\n"), file.isatty()
    for row in chain([header], rows):
        cells = map(csv_cell, row)
        writer.writerow(printable(c) if terminal and isinstance(c, str) else c for c in cells)
