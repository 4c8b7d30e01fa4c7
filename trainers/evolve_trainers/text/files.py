"""Read the texts that a table, a JSON Lines file or a folder holds."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evolve.errors import UsageError
from evolve.files.tables import MAX_BYTES, Table, read_table
from evolve.files.text import read_text
from evolve.settings.data import DataSettings
from evolve_trainers.data import columns
from evolve_trainers.data.tree import is_sheet, walk
from evolve_trainers.data.unlabeled import Log, sampled_rows

Text = str | tuple[str, str]

_SINGLE = ("text", "sentence", "review", "content", "comment", "tweet", "document", "message")
_PAIRS = (
    *(("sentence1", "sentence2"), ("premise", "hypothesis"), ("question1", "question2")),
    *(("question", "sentence"), ("text", "text_pair")),
)
_JSON_LINES = (".jsonl", ".ndjson", ".json")
_OBJECT_START = re.compile(r"[^\s,\[\]]")
_FEWEST_DOCUMENTS = 100
"""In a folder of this many `.txt` files each is one text. In a smaller one, each line is."""


def is_table(name: str) -> bool:
    """Tell whether a file's name is that of a CSV, TSV or JSON file."""
    return is_sheet(name) or name.lower().endswith(_JSON_LINES)


def open_table(path: Path, options: DataSettings) -> Table:
    """Read a CSV, TSV or JSON Lines file as a table."""
    if path.suffix.lower() not in _JSON_LINES:
        names = {name.casefold() for name in (*_SINGLE, options.text_column) if name}

        def names_texts(line: str) -> bool:
            return "," not in line and line.strip('" ').casefold() in names

        return read_table(path, encoding=options.encoding, is_lone_header=names_texts)
    records = list(_objects(path, options.encoding))
    if not records:
        raise UsageError(f"{path} is empty. Give the file that holds the texts.")
    header = list(dict.fromkeys(name for _, record in records for name in record))
    rows = [
        ["" if (cell := record.get(name)) is None else str(cell).strip() for name in header]
        for _, record in records
    ]
    return Table(path, header, rows, [line for line, _ in records])


def text_columns(table: Table, options: DataSettings) -> list[str]:
    """Name the table's column of texts, or its two columns of pairs."""
    chosen = options.text_column
    for usual in [tuple(chosen.split(","))] if chosen else [*_PAIRS, *zip(_SINGLE)]:
        if len(found := columns.matching(table.header, usual)) == len(usual) <= 2:
            return found
    raise columns.no_column("text", table.header, chosen, str(table.path))


def texts_in(table: Table, named: list[str]) -> list[Text]:
    """Give each row's text, or its pair of texts, from the `named` columns."""
    cells = [table.column(name) for name in named]
    return [row[0] if len(row) == 1 else (row[0], row[1]) for row in zip(*cells, strict=True)]


def sample_unlabeled(path: Path, options: DataSettings, log: Log) -> list[tuple[Text, str]]:
    """Read up to `data.unlabeled_limit` texts from a file or a folder, each with its place."""
    files = [str(path)]
    if path.is_dir():
        files = list(walk(path, lambda name: is_table(name) or _is_plain(name)))
        if sum(map(_is_plain, files)) >= _FEWEST_DOCUMENTS:
            files = list(filter(_is_plain, files))
            chosen = (files[row] for row in sampled_rows(len(files), options, "texts", log))
            texts = ((read_text(Path(one), MAX_BYTES, options.encoding), one) for one in chosen)
            return [(text.strip(), place) for text, place in texts if text.strip()]
        files = list(filter(is_table, files)) or files  # beside tables, a .txt is a README
    found = [one for file in files for one in _unlabeled_in(Path(file), options) if any(one[0])]
    return [found[row] for row in sampled_rows(len(found), options, "texts", log)]


def read_texts(path: Path, options: DataSettings) -> list[Text]:
    """Read the texts of a table, with or without labels, or the lines of a `.txt` file."""
    if _is_plain(path.name):
        return [text for text, _ in _unlabeled_in(path, options) if text]
    table = open_table(path, options)
    return texts_in(table, text_columns(table, options))


def _is_plain(name: str) -> bool:
    return name.lower().endswith(".txt")


def _unlabeled_in(path: Path, options: DataSettings) -> Iterator[tuple[Text, str]]:
    """Yield the text of each row of a table, or of each line of a `.txt` file, with its place."""
    lines: Iterator[tuple[int, Text]]
    if _is_plain(path.name):
        content = read_text(path, MAX_BYTES, options.encoding)
        lines = enumerate(map(str.strip, re.split(r"\r\n?|\n", content)), start=1)
    else:
        table = open_table(path, options)
        named = table.header if len(table.header) == 1 else text_columns(table, options)
        lines = zip(table.lines, texts_in(table, named), strict=True)
    return ((text, f"{path}, line {line}") for line, text in lines)


def _objects(path: Path, encoding: str | None) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each JSON object with its line, whether they stand one on each line or in an array."""
    text, line, start, end = read_text(path, MAX_BYTES, encoding), 1, 0, 0
    decoder = json.JSONDecoder(parse_constant=lambda _: None)  # NaN stands for a missing value
    while found := _OBJECT_START.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            record, end = decoder.raw_decode(text, start)
            yield line, {**record}
        except (ValueError, TypeError, RecursionError):
            raise UsageError(
                f'{path}, line {line}: write one object on each line, as in {{"text": "fine", '
                '"label": 1}.'
            ) from None
