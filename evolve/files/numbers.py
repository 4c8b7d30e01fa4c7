"""Parses the numbers in a table's cells, written with a decimal point or a decimal comma."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Iterable

from evolve.files.tables import Table

_MISSING = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "null"})
_SAMPLE_ROWS = 200


def _notation(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"[1-9]\d{{0,2}}(?:[{thousands} ]\d{{3}})+|\d+"
    digits = rf"(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+"
    return re.compile(rf"[+-]?(?:(?:{digits})(?:e[+-]?\d+)?|inf|infinity)", re.IGNORECASE)


_NOTATIONS = {".": _notation(".", ","), ",": _notation(",", ".")}


def _readings(cell: str) -> dict[str, float]:
    """Parse a cell with each decimal mark, and return the valid readings by mark."""
    text = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-").replace("'", " ")
    return {
        mark: float(re.sub(f"[ {'.' if mark == ',' else ','}]", "", text).replace(",", "."))
        for mark, notation in _NOTATIONS.items()
        if notation.fullmatch(text)
    }


def _proven_marks(cells: Iterable[str]) -> set[str]:
    """Return the decimal marks used by the cells that can be read in only one way."""
    return {mark for found in map(_readings, set(cells)) if len(found) == 1 for mark in found}


def is_number(cell: str) -> bool:
    """Return whether the cell is a number, with a decimal point or a decimal comma."""
    return bool(_readings(cell))


def is_missing(cell: str) -> bool:
    """Return whether the cell is empty, or marks a missing value as `NA` does."""
    return cell.lower() in _MISSING


def read_numbers(table: Table, name: str) -> list[float]:
    """Parse a column as numbers, with NaN for missing values.

    An ambiguous cell such as `1,234` follows the notation of its column, or else of the table. If
    neither settles it, a UsageError is raised.
    """
    cells = table.column(name)
    sample = [cell for row in table.rows[:_SAMPLE_ROWS] for cell in row]
    commas = "," in _proven_marks(cell for cell in sample if "," in cell)
    if not commas:
        try:
            return [float(cell or "nan") for cell in cells]
        except ValueError:
            pass

    marks = _proven_marks(cells) or _proven_marks(sample)
    values: dict[str, float] = {}
    for cell in dict.fromkeys(cells):
        found = _readings(cell)
        if len(set(found.values())) > 1:
            found = {mark: found[mark] for mark in marks or ("." if "." in cell else ".,")}
        if is_missing(cell):
            values[cell] = math.nan
        elif len(options := sorted(set(found.values()))) == 1:
            values[cell] = options[0]
        else:
            complaint = (
                f"could mean {options[0]:g} or {options[1]:g}. Write numbers with a decimal point "
                "and no thousands separator."
                if options
                else "is not a number. Write a plain number, or leave the cell empty."
            )
            raise table.fault(cells.index(cell), f"{cell!r} in the column {name!r} {complaint}")
    return [values[cell] for cell in cells]
