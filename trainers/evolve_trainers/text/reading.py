"""Read labelled texts from CSV, TSV or JSON Lines files, without importing torch."""

from __future__ import annotations

import hashlib
import json
import logging
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evolve.core import DataInfo
from evolve.errors import UsageError
from evolve.files.tables import MAX_BYTES, Table, read_table
from evolve.files.text import read_text
from evolve.settings import Settings
from evolve.settings.data import DataSettings
from evolve_trainers.data import Fold, columns
from evolve_trainers.data.duplicates import Examples, Selection
from evolve_trainers.data.folds import limited
from evolve_trainers.data.labelled import Entry, SplitTable, check_categories, entries_of, source_of
from evolve_trainers.data.labels import check_single_labels, whole_number
from evolve_trainers.data.splitting import Splitting, checked, split_examples
from evolve_trainers.data.summary import identity
from evolve_trainers.data.tree import Split, is_sheet, split_in

Text = str | tuple[str, str]

_log = logging.getLogger("evolve")
_SINGLE = ("text", "sentence", "review", "content", "comment", "tweet", "document", "message")
_PAIRS = (
    *(("sentence1", "sentence2"), ("premise", "hypothesis"), ("question1", "question2")),
    *(("question", "sentence"), ("text", "text_pair")),
)
_JSON_LINES = (".jsonl", ".ndjson", ".json")
_PUNCTUATION = dict.fromkeys(map(ord, ".,;:!?'\"\u2018\u2019“”。、"), " ")
_OBJECT_START = re.compile(r"[^\s,\[\]]")


@dataclass(frozen=True)
class Texts:
    info: DataInfo
    texts: list[Text]
    labels: NDArray[np.int64]
    folds: tuple[Fold, ...]


def describe(settings: Settings, pickled: bytes | None = None) -> DataInfo:
    """Read and check the texts that the settings name."""
    loaded, splitting = _load(settings)
    return checked(loaded.info, splitting, lambda: _open(settings, True)[0])


def load(settings: Settings) -> Texts:
    """Read the training and validation texts, and split them as images are split."""
    return _load(settings)[0]


def _load(settings: Settings) -> tuple[Texts, Splitting]:
    path, options = _path(settings), settings.data
    if options.class_level:
        raise UsageError("data.class_level is for folders of images. Remove the setting.")
    used, every = _open(settings, False)
    if used is None:
        raise UsageError(f"{path} has no training texts. Give the file that holds them.")
    source, classes = used.source, used.source.classes
    if not 2 <= len(classes) <= max(len(every) // 2, 2):
        raise UsageError(
            f"{path} has {len(classes)} different labels in {len(every)} rows, and a classifier "
            "needs a few classes. Name their column with --set data.label_column=NAME."
        )
    check_single_labels(classes, options, str(path))
    if options.reader > 1:
        source.check_validation_classes()
    test = None
    with suppress(UsageError):  # `describe` reports a faulty test split
        test = _open(settings, True)[0]
    splitting = split_examples(used, test, options, "texts")
    used, folds = splitting.used, splitting.folds
    texts, labels = [every[row] for row in used.rows], source.labels[used.rows]
    content = json.dumps([texts, labels.tolist(), [fold.valid.tolist() for fold in folds]])
    info = DataInfo(
        *(path.name, 0, 0, 0, classes, len(folds[0].train), len(folds[0].valid)),
        fingerprint=hashlib.sha256(content.encode()).hexdigest()[:32],
        valid_counts=splitting.valid_counts(),
    )
    return Texts(info, texts, labels, folds), splitting


def load_test(settings: Settings, info: DataInfo) -> Texts | None:
    """Read the test texts as one fold's validation rows, if there are labelled ones."""
    test, texts = _open(settings, True)
    if test is None or info.test_repeats_training:
        return None
    labels, everything = test.labels_as_in(info), Fold(np.arange(0), test.rows)
    return Texts(info, texts, labels, (everything,))


def _open(settings: Settings, test: bool) -> tuple[Selection | None, list[Text]]:
    """Read the test texts if `test`, or else the others. Return the rows to use and the texts."""
    path = _path(settings)
    if not (entries := list(_entries(path, settings.data, test))):
        return None, []
    texts, places = zip(*(entry.example for entry in entries), strict=True)
    source = source_of(path.name, np.empty(0), entries, str(path))
    rows = limited(source, None if test else settings.data.limit)
    compared = map(_wording, texts) if settings.data.duplicates == "similar" else texts
    joined = "".join(identity(ascii(text).encode()) for text in compared)
    return Selection(source, rows, Examples.of(joined, places.__getitem__).take(rows)), list(texts)


def _wording(text: Text) -> str:
    """Normalise a text's case, spacing and punctuation, so that near copies compare equal."""
    whole = unicodedata.normalize("NFKC", text if isinstance(text, str) else "\0".join(text))
    return " ".join(whole.casefold().translate(_PUNCTUATION).split()) or whole


def read_texts(path: Path, options: DataSettings) -> list[Text]:
    """Read a file's texts, whether or not it has labels."""
    table = _read(path, options.encoding)
    return _texts(table, _text_columns(table, options))


def _path(settings: Settings) -> Path:
    if settings.dataset is None or not Path(settings.dataset).exists():
        raise UsageError(
            f"There are no texts at {settings.dataset or '--dataset'}. Give --dataset a CSV, TSV "
            "or JSON Lines file with a text and a label column, or a folder of such files."
        )
    return Path(settings.dataset)


def _entries(path: Path, options: DataSettings, test: bool) -> Iterator[Entry]:
    """Yield the labelled rows of a file, or of a folder's files whose names give their splits."""
    files: dict[Path, Split | None] = {path: "train"}
    if path.is_dir():
        found = sorted(p for p in path.glob("[!.]*") if is_sheet(p.name) or _is_json(p))
        files = {file: split_in(file.name) for file in found}
    for file, default in files.items():
        if default in ("train", "test" if test else "valid"):
            yield from _entries_in(_read(file, options.encoding), default, options, test)


def _entries_in(
    table: Table, default: Split | None, options: DataSettings, test: bool
) -> list[Entry]:
    """Return a table's labelled rows. Each one's example is its text, and its file and line."""
    named, chosen = _text_columns(table, options), options.label_column
    parted = SplitTable.of(table, default, chosen)
    label = columns.label_column([n for n in parted.header if n not in named[1:]], named[0], chosen)
    if label is None:
        if default == "test":
            return []
        raise columns.no_column("label", table.header, chosen, str(table.path))
    rows, texts = parted.rows([label], test), _texts(table, named)
    if options.reader > 1:
        if empty := [row for row in rows if not any(texts[row])]:  # such as a row of totals
            where = f"{table.path}, from line {table.lines[empty[0]]}"
            _log.warning("Leaving out %d row(s) without a text in %s.", len(empty), where)
        rows = [row for row in rows if any(texts[row])]
    labels = [parted.cell(row, label).removesuffix(".0") for row in rows]
    if options.reader > 1:
        labels = list(map(whole_number, labels))
        check_categories(table, rows, label, labels, fractions=True)
    return entries_of(
        [(texts[row], f"{table.path}, line {table.lines[row]}") for row in rows],
        labels,
        [parted.splits[row] for row in rows],
        table.header,
        lambda name: [table.rows[row][table.header.index(name)] for row in rows],
    )


def _text_columns(table: Table, options: DataSettings) -> list[str]:
    chosen = options.text_column
    for usual in [tuple(chosen.split(","))] if chosen else [*_PAIRS, *zip(_SINGLE)]:
        if len(found := columns.matching(table.header, usual)) == len(usual) <= 2:
            return found
    raise columns.no_column("text", table.header, chosen, str(table.path))


def _texts(table: Table, named: list[str]) -> list[Text]:
    cells = [table.column(name) for name in named]
    return [row[0] if len(row) == 1 else (row[0], row[1]) for row in zip(*cells, strict=True)]


def _is_json(path: Path) -> bool:
    return path.suffix.lower() in _JSON_LINES


def _read(path: Path, encoding: str | None) -> Table:
    if not _is_json(path):
        return read_table(path, encoding=encoding)
    records = list(_objects(path, encoding))
    if not records:
        raise UsageError(f"{path} is empty. Give the file that holds the texts.")
    header = list(dict.fromkeys(name for _, record in records for name in record))
    rows = [
        ["" if (cell := record.get(name)) is None else str(cell).strip() for name in header]
        for _, record in records
    ]
    return Table(path, header, rows, [line for line, _ in records])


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
