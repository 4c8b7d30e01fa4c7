"""Reads delimited text: CSV and TSV, plain or gzipped, from any spreadsheet."""

from __future__ import annotations

import csv
import io
import itertools
import re
import statistics
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from evolve.errors import UsageError, unknown
from evolve.files.text import read_text

MAX_BYTES = 256 * 2**20
"""The size limit of a table file, after decompression."""

# Commas come after tabs and semicolons, since files that use those often hold decimal commas.
_DELIMITERS = "\t;,|"
_SAMPLE_ROWS = 200
_DECLARED_DELIMITER = re.compile(r'"?sep=([^\r\n])"?[,;\t ]*(?=[\r\n])', re.IGNORECASE)

_Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Table:
    """A CSV or TSV file's header and rows, as stripped text. Each row is as long as the header."""

    path: Path
    header: list[str]
    rows: list[list[str]]
    lines: list[int]
    """The line of the file on which each row starts, counted from 1."""

    def column(self, name: str) -> list[str]:
        """Return the cells of the column with this name."""
        if name not in self.header:
            raise unknown(f"column of {self.path}", name, filter(None, self.header))
        position = self.header.index(name)
        return [row[position] for row in self.rows]

    def fault(self, row: int, message: str) -> UsageError:
        """Make an error whose message names the file and the line of `rows[row]`."""
        return _fault(self.path, self.lines[row], message)


def read_table(
    path: Path,
    max_bytes: int = MAX_BYTES,
    encoding: str | None = None,
    is_lone_header: Callable[[str], bool] = lambda line: False,
) -> Table:
    """Read a table, finding its delimiter and its header.

    Titles above the header and blank rows are skipped. A column without a name, such as a data
    frame's index, is kept under the name "". If `is_lone_header` accepts the first line, the table
    has only that column, and commas and semicolons are part of its cells.
    """
    text = read_text(path, max_bytes, encoding)
    if "\0" in text:
        raise UsageError(f"{path} is not a text file. Save the table as CSV in UTF-8.")
    if declared := _DECLARED_DELIMITER.match(text):
        delimiter, text = declared[1], text[declared.end() :]
    elif is_lone_header(re.split(r"[\r\n]", text.lstrip(), maxsplit=1)[0]):
        delimiter = "\t"
    else:
        delimiter = max(_DELIMITERS, key=lambda candidate: _regularity(text, candidate))

    rows = _parse(path, text, delimiter)
    if len(rows) < 2:
        raise UsageError(f"{path} has no rows. It needs a header and at least one row under it.")
    (header_line, header), *body = rows[_find_header(rows) :]
    if not body:
        raise _fault(path, header_line, "the header has no rows under it. Add at least one.")
    del header[_reach(header) :]
    for name, count in Counter(header).items():
        if name and count > 1:
            raise _fault(path, header_line, f"{count} columns are named {name!r}. Rename one.")

    width = len(header)
    for line, cells in body:
        if len(cells) != width:
            if any(cells[width:]):
                raise _fault(
                    path,
                    line,
                    f"the row has {_reach(cells)} cells, but the header on line {header_line} has "
                    f"{width}. Name every column, and quote any cell that holds {delimiter!r}.",
                )
            cells[:] = (cells + [""] * width)[:width]
    return Table(path, header, [cells for _, cells in body], [line for line, _ in body])


def _fault(path: Path, line: int, message: str) -> UsageError:
    return UsageError(f"{path}, line {line}: {message}")


def _split(text: str, delimiter: str, *, quotes: bool = True, strict: bool) -> Iterator[_Row]:
    """Yield the rows that are not blank. A csv.Error gets the row's line as an argument."""
    reader = csv.reader(
        io.StringIO(text, newline=""),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE,
        skipinitialspace=delimiter != " ",
        strict=strict,
    )
    line = 1
    try:
        for row in reader:
            if any(cells := list(map(str.strip, row))):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(str(error), line) from None


def _parse(path: Path, text: str, delimiter: str) -> list[_Row]:
    try:
        try:
            return list(_split(text, delimiter, strict=True))
        except csv.Error:
            # Text corpora come as TSV in which a quote is just a character. In CSV a stray quote
            # is harmless, unless it has swallowed the next lines.
            rows = list(_split(text, delimiter, quotes=delimiter != "\t", strict=False))
            if any("\n" in cell or "\r" in cell for _, cells in rows for cell in cells):
                raise
            return rows
    except csv.Error as error:
        reason, line = error.args
        raise _fault(
            path,
            line,
            f"cannot split the row into cells ({reason}). Close each quote, and write a quote "
            'inside a cell as "".',
        ) from None


def _regularity(text: str, delimiter: str) -> int:
    """Count the first rows that this delimiter cuts into the same number of cells, above one."""
    rows = _split(text[: 2**18], delimiter, strict=False)
    try:
        widths = Counter(len(cells) for _, cells in itertools.islice(rows, _SAMPLE_ROWS))
    except csv.Error:  # an open quote, which says nothing about the delimiter
        return _regularity(text.replace('"', ""), delimiter) if '"' in text else 0
    return max((count for width, count in widths.items() if width > 1), default=0)


def _reach(cells: list[str]) -> int:
    """Return the length of a row without the empty cells at its end."""
    return max(position for position, cell in enumerate(cells, 1) if cell)


def _find_header(rows: list[_Row]) -> int:
    """Find the first row that is as long as a typical one, since titles are shorter."""
    sample = [cells for _, cells in rows[:_SAMPLE_ROWS]]
    typical = statistics.median_high(map(_reach, sample))
    first = next(row for row, cells in enumerate(sample) if _reach(cells) >= typical)
    # Numbers are data, so the row above them is a header that lacks names, and no title.
    is_data = any(re.fullmatch(r"-?[\d.,]+", cell) for cell in sample[first])
    return first - 1 if is_data and first and _reach(sample[first - 1]) > 1 else first
