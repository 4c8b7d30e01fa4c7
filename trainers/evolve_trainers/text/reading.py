"""Read labelled texts from CSV, TSV or JSON Lines files, without importing torch."""

from __future__ import annotations

import hashlib
import json
import logging
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from evolve.core import DataInfo
from evolve.errors import UsageError
from evolve.files.tables import Table
from evolve.settings import Settings
from evolve.settings.data import DataSettings
from evolve_trainers.data import Fold, columns
from evolve_trainers.data.duplicates import Examples, Selection
from evolve_trainers.data.folds import limited
from evolve_trainers.data.labelled import Entry, SplitTable, check_categories, entries_of, source_of
from evolve_trainers.data.labels import check_single_labels, whole_number
from evolve_trainers.data.splitting import Splitting, checked, split_examples
from evolve_trainers.data.summary import identity
from evolve_trainers.data.tree import Split, split_in
from evolve_trainers.data.unlabeled import (
    NO_LABEL,
    Log,
    existing_path,
    source_without_labels,
    without_copies,
)
from evolve_trainers.text.files import (
    Text,
    is_table,
    open_table,
    sample_unlabeled,
    text_columns,
    texts_in,
)

_log = logging.getLogger("evolve")
_PUNCTUATION = dict.fromkeys(map(ord, ".,;:!?'\"\u2018\u2019“”。、"), " ")


@dataclass(frozen=True)
class Texts:
    info: DataInfo
    texts: list[Text]
    labels: NDArray[np.int64]
    folds: tuple[Fold, ...]


def describe(settings: Settings, pickled: bytes | None = None) -> DataInfo:
    """Read and check the texts that the settings name."""
    loaded, splitting = _load(settings)
    loaded = _with_unlabeled(loaded, splitting, settings, _log.warning)
    return checked(loaded.info, splitting, lambda: _open(settings, True)[0])


def load(settings: Settings) -> Texts:
    """Read the training and validation texts, and split them as images are split."""
    return _load(settings)[0]


def load_with_unlabeled(settings: Settings) -> Texts:
    """Load the texts as `load` does, followed by any of the setting `unlabeled`."""
    return _with_unlabeled(*_load(settings), settings, _log.debug)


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
        folds=len(folds),
        valid_counts=splitting.valid_counts(),
        pairs=not all(isinstance(text, str) for text in texts),
    )
    return Texts(info, texts, labels, folds), splitting


def _with_unlabeled(loaded: Texts, splitting: Splitting, settings: Settings, log: Log) -> Texts:
    """Append the unlabelled texts to the labelled ones, less those that are copies."""
    if (name := settings.unlabeled) is None:
        return loaded
    if not (found := sample_unlabeled(existing_path(name), settings.data, log)):
        raise UsageError(
            f"There are no texts in {name}. Give --unlabeled a CSV, TSV, JSON Lines or .txt file, "
            "or a folder of such files."
        )
    texts, places = zip(*found, strict=True)
    for text, place in found:
        if type(text) is not type(loaded.texts[0]):
            raise UsageError(
                f"{place}: only one of the labelled and the unlabelled data has pairs of texts. "
                "Give both the same columns of texts."
            )
    source = source_without_labels(name, np.empty(0), len(texts))
    read = Selection(source, np.arange(len(texts)), _examples(texts, places.__getitem__, settings))
    kept = [texts[row] for row in without_copies(read, splitting, settings.data, "texts", log).rows]
    digest = hashlib.sha256(json.dumps(kept).encode()).hexdigest()[:32]
    info = replace(loaded.info, unlabeled_size=len(kept), unlabeled_fingerprint=digest)
    labels = np.pad(loaded.labels, (0, len(kept)), constant_values=NO_LABEL)
    return Texts(info, loaded.texts + kept, labels, loaded.folds)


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
    examples = _examples(texts, places.__getitem__, settings)
    return Selection(source, rows, examples.take(rows)), list(texts)


def _examples(texts: Iterable[Text], name: Callable[[int], str], settings: Settings) -> Examples:
    compared = map(_wording, texts) if settings.data.duplicates == "similar" else texts
    return Examples.of("".join(identity(ascii(text).encode()) for text in compared), name)


def _wording(text: Text) -> str:
    """Normalise a text's case, spacing and punctuation, so that near copies compare equal."""
    whole = unicodedata.normalize("NFKC", text if isinstance(text, str) else "\0".join(text))
    return " ".join(whole.casefold().translate(_PUNCTUATION).split()) or whole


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
        found = sorted(p for p in path.glob("[!.]*") if is_table(p.name))
        files = {file: split_in(file.name) for file in found}
    for file, default in files.items():
        if default in ("train", "test" if test else "valid"):
            yield from _entries_in(open_table(file, options), default, options, test)


def _entries_in(
    table: Table, default: Split | None, options: DataSettings, test: bool
) -> list[Entry]:
    """Return a table's labelled rows. Each one's example is its text, and its file and line."""
    named, chosen = text_columns(table, options), options.label_column
    parted = SplitTable.of(table, default, chosen)
    label = columns.label_column([n for n in parted.header if n not in named[1:]], named[0], chosen)
    if label is None:
        if default == "test":
            return []
        raise columns.no_column("label", table.header, chosen, str(table.path))
    rows, texts = parted.rows([label], test), texts_in(table, named)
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
