"""Labelled texts from CSV, TSV or JSON Lines files. Nothing here imports torch."""

from __future__ import annotations

import hashlib
import json
import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evolve.core import DataInfo
from evolve.errors import UsageError
from evolve.files.numbers import is_missing
from evolve.files.tables import MAX_BYTES, Table, read_table
from evolve.files.text import read_text
from evolve.settings import Settings
from evolve.settings.data import DataSettings
from evolve_trainers.data import Fold, columns
from evolve_trainers.data.duplicates import Examples, distinct, identity, warn_of_overlap
from evolve_trainers.data.folds import limited, make_folds
from evolve_trainers.data.images import Source, Split
from evolve_trainers.data.labels import as_labels, renumbered
from evolve_trainers.data.sheets import splits_of
from evolve_trainers.data.tree import is_sheet, split_in

Text = str | tuple[str, str]
_Lines = dict[str, list[Any]]

_log = logging.getLogger("evolve")
_SINGLE = ("text", "sentence", "review", "content", "comment", "tweet", "document", "message")
_PAIRS = (
    *(("sentence1", "sentence2"), ("premise", "hypothesis"), ("question1", "question2")),
    *(("question", "sentence"), ("text", "text_pair")),
)
_JSON_LINES = (".jsonl", ".ndjson", ".json")
_OBJECT_START = re.compile(r"[^\s,\[\]]")


@dataclass(frozen=True)
class Texts:
    info: DataInfo
    texts: list[Text]
    labels: NDArray[np.int64]
    folds: tuple[Fold, ...]
    places: list[str] = field(default_factory=list)
    """Each text's file and line."""


def describe(settings: Settings, pickled: bytes | None = None) -> DataInfo:
    """The test split is only counted and compared with the others, so its faults stop no search."""
    loaded, test = load(settings), None
    try:
        if lines := _test_lines(settings):
            test = _examples(lines)
            _test_labels(lines, loaded.info)
    except UsageError as error:
        _log.warning("evolve retrain will not be able to use the test split. %s", error)
    unseen = np.setdiff1d(loaded.labels, loaded.labels[loaded.folds[0].train])
    if unseen.size:
        _log.warning(
            "%s has the class %r for validation but not for training. Is it misspelled?",
            *(loaded.info.name, loaded.info.classes[unseen[0]]),
        )
    examples = _examples({"text": loaded.texts, "place": loaded.places})
    warn_of_overlap("texts", examples, loaded.folds, test)
    return replace(loaded.info, test_size=len(test.identities) if test else 0)


def load(settings: Settings) -> Texts:
    """The training and validation texts, split as images are."""
    path, options = _path(settings), settings.data
    if options.class_level:
        raise UsageError("data.class_level is for folders of images. Remove the setting.")
    lines = _lines(path, options, ("train", "valid"))
    if not lines["text"]:
        raise UsageError(f"{path} has no training texts. Give the file that holds them.")
    (labels,), classes = as_labels([lines["label"]], None, str(path))
    if not 2 <= len(classes) <= max(len(labels) // 2, 2):
        raise UsageError(
            f"{path} has {len(classes)} different labels in {len(labels)} rows, and a classifier "
            "needs a few classes. Name their column with --set data.label_column=NAME."
        )
    valid = np.array(lines["split"]) == "valid"
    folds, groups = (lines[n] if len(lines[n]) == len(labels) else None for n in ("fold", "group"))
    source = Source(
        *(path.name, np.empty(0), labels, classes, valid if valid.any() else None),
        *columns.folds_and_groups(folds, groups, str(path)),
    )
    rows = limited(source, options.limit)
    if options.drop_duplicates:
        test = _test_lines(settings)
        examples = _examples(lines).take(rows)
        rows = rows[distinct(source, rows, examples, _examples(test) if test else None)]
    texts, parts = [lines["text"][row] for row in rows], make_folds(source, rows, options)
    content = json.dumps([texts, labels[rows].tolist(), [fold.valid.tolist() for fold in parts]])
    info = DataInfo(
        *(path.name, 0, 0, 0, classes, len(parts[0].train), len(parts[0].valid)),
        fingerprint=hashlib.sha256(content.encode()).hexdigest()[:32],
    )
    return Texts(info, texts, labels[rows], parts, [lines["place"][row] for row in rows])


def load_test(settings: Settings, info: DataInfo) -> Texts | None:
    """The test texts, as one fold's validation rows; None if there are no labelled ones."""
    if not (lines := _test_lines(settings)):
        return None
    fold = Fold(np.arange(0), np.arange(len(lines["text"])))
    return Texts(info, lines["text"], _test_labels(lines, info), (fold,), lines["place"])


def _test_lines(settings: Settings) -> _Lines | None:
    lines = _lines(_path(settings), settings.data, ("test",))
    return None if all(is_missing(label) or label == "-1" for label in lines["label"]) else lines


def _test_labels(lines: _Lines, info: DataInfo) -> NDArray[np.int64]:
    if "" in lines["label"]:
        place = lines["place"][lines["label"].index("")]
        raise UsageError(f"{place}: the label is empty. Label the text, or remove the row.")
    (labels,), names = as_labels([lines["label"]], None, f"The test split of {info.name}")
    return renumbered(labels, names, info.classes, info.name)


def _examples(lines: _Lines) -> Examples:
    joined = "".join(identity(ascii(text).encode()) for text in lines["text"])
    return Examples.of(joined, lines["place"].__getitem__)


def read_texts(path: Path, options: DataSettings) -> list[Text]:
    """A file's texts, with or without labels."""
    table = _read(path)
    return _texts(table, _text_columns(table, options))


def _path(settings: Settings) -> Path:
    if settings.dataset is None or not Path(settings.dataset).exists():
        raise UsageError(
            f"There are no texts at {settings.dataset or '--dataset'}. Give --dataset a CSV, TSV "
            "or JSON Lines file with a text and a label column, or a folder of such files."
        )
    return Path(settings.dataset)


def _lines(path: Path, options: DataSettings, wanted: tuple[Split, ...]) -> _Lines:
    """The columns of the wanted splits, by meaning. A folder's files are named by their split."""
    files: dict[Path, Split | None] = {path: "train"}
    if path.is_dir():
        found = sorted(p for p in path.glob("[!.]*") if is_sheet(p.name) or _is_json(p))
        # A training file may have a column that sets some rows apart.
        files = {f: split_in(f.name) for f in found if split_in(f.name) in ("train", *wanted)}
    lines: _Lines = {name: [] for name in ("text", "label", "split", "place", "fold", "group")}
    for file, default in files.items():
        table = _read(file)
        named = _text_columns(table, options)
        splits, split_names = splits_of(table, default, options.label_column)
        others = [name for name in table.header if name not in named[1:] + split_names]
        label = columns.label_column(others, named[0], options.label_column)
        if label is None and default == "test":
            continue
        if label is None:
            raise columns.no_column("label", table.header, options.label_column, str(file))
        cells: _Lines = {
            "text": _texts(table, named),
            "label": [cell.removesuffix(".0") for cell in table.column(label)],
            "split": splits,
            "place": [f"{file}, line {line}" for line in table.lines],
        }
        for meaning, usual in (("fold", columns.FOLD), ("group", columns.GROUP)):
            for name in columns.matching(table.header, usual)[:1]:
                cells[meaning] = table.column(name)
        rows = [row for row, split in enumerate(cells["split"]) if split in wanted]
        for row in rows:
            if not cells["label"][row] and "test" not in wanted:
                raise table.fault(row, f"{label} is empty. Label the text, or remove the row.")
        for meaning, column in cells.items():
            lines[meaning] += [column[row] for row in rows]
    return lines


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


def _read(path: Path) -> Table:
    if not _is_json(path):
        return read_table(path)
    records = list(_objects(path))
    if not records:
        raise UsageError(f"{path} is empty. Give the file that holds the texts.")
    header = list(dict.fromkeys(name for _, record in records for name in record))
    rows = [
        ["" if (cell := record.get(name)) is None else str(cell).strip() for name in header]
        for _, record in records
    ]
    return Table(path, header, rows, [line for line, _ in records])


def _objects(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object and its line, whether they stand one on each line or in an array."""
    text, line, start, end = read_text(path, MAX_BYTES), 1, 0, 0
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
