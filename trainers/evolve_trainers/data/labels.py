"""Turning labels, however they are written, into class numbers."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evolve.errors import UsageError
from evolve.settings.data import DataSettings

_ZERO_DECIMALS = re.compile(r"(-?\d+)[.,]0{1,2}")
_EXPONENT = re.compile(r"\d(\.\d+)?E\+\d\d", re.IGNORECASE)
_TAG_SEPARATORS = (r"[|;]|['\"], ?['\"]", r"[,+/&]", r"\s+")
"""Patterns that may separate several tags in one label. Only the first is rare in class names."""


def as_labels(
    arrays: Sequence[Any], names: Sequence[Any] | None, where: str
) -> tuple[list[NDArray[np.int64]], tuple[str, ...]]:
    """Turn each split's numbers, texts or one-hot rows into indices, and name the classes.

    Classes are ordered by number where they are numbers, written as text or not.
    """
    columns = [_one_column(array, where) for array in arrays]
    values, indices = np.unique(np.concatenate(columns), return_inverse=True)
    if values.dtype.kind not in "iu":
        classes, merged = number_texts([_text(value) for value in values])
        indices = merged[indices]
    elif names is None:
        classes = tuple(map(str, values))
    elif values[0] >= 0 and values[-1] < len(names):
        classes = tuple(_text(names[value]) for value in values)
    elif len(names) == len(values) and values[0] >= 0:
        classes = tuple(map(_text, names))
    else:
        raise UsageError(
            f"{where} has labels from {values[0]} to {values[-1]} but {len(names)} class names. "
            "Label every image, and give one name for each class."
        )
    _check_spelling(classes, where)
    ends = np.cumsum([len(column) for column in columns])
    return np.split(indices.astype(np.int64), ends[:-1]), classes


def check_single_labels(classes: Sequence[str], options: DataSettings, where: str) -> None:
    """Refuse labels that seem to list several tags, such as `dent chip` beside `dent`, `chip`."""
    suspects = (name for pattern in _TAG_SEPARATORS for name in _combinations(classes, pattern))
    if not options.combined_labels and (name := next(suspects, None)):
        raise UsageError(
            f"The label {name!r} in {where} seems to list several tags, and evolve predicts one "
            "class for each example. Give each example one label, or make each combination a class "
            "with --set data.combined_labels=true. To predict several tags, search with your own "
            "build and loss."
        )


def _combinations(classes: Sequence[str], separator: str) -> list[str]:
    """Return the labels that look like tags joined by this separator."""
    tags = {
        name: frozenset(tag.strip("[](){}'\" ") for tag in re.split(separator, name)) - {""}
        for name in classes
    }
    known, uses = set(tags.values()), Counter(tag for some in tags.values() for tag in some)
    several = {name: some for name, some in tags.items() if len(some) > 1}
    if separator == _TAG_SEPARATORS[0]:
        return [name for name, some in several.items() if any(uses[tag] > 1 for tag in some)]
    of_classes = [name for name, some in several.items() if all({tag} in known for tag in some)]
    # Some tags never stand alone, but are added to other labels again and again.
    extended = [
        name
        for name, some in several.items()
        if any(uses[tag] > 1 and some - {tag} in known for tag in some)
    ]
    return of_classes or (extended if len(extended) >= max(3, len(classes) / 2) else [])


def renumbered(
    labels: NDArray[np.int64], names: Sequence[str], classes: Sequence[str], where: str
) -> NDArray[np.int64]:
    """Turn a test split's labels, which index `names`, into indices of the training `classes`."""
    places = {name: place for place, name in enumerate(classes)}
    numbers: NDArray[np.int64] = np.array([places.get(name, -1) for name in names])[labels]
    if numbers.min() < 0:
        raise UsageError(
            f"The test split of {where} has the class {names[labels[numbers.argmin()]]!r}, which "
            "the training data lacks. Spell it as it is spelled there, or remove its examples."
        )
    return numbers


def number_texts(texts: Sequence[str]) -> tuple[tuple[str, ...], NDArray[np.int64]]:
    """Return the distinct texts in order, and where each text stands among them."""
    distinct = sorted(set(texts))
    if all(re.fullmatch(r"-?\d{1,30}", text) for text in distinct):
        distinct.sort(key=int)
    places = {text: place for place, text in enumerate(distinct)}
    return tuple(distinct), np.array([places[text] for text in texts], np.int64)


def whole_number(cell: str) -> str:
    """Turn `3.0` or `3.0e+00`, as data frames and numpy write 3, back into `3`."""
    if _EXPONENT.fullmatch(cell):
        cell = repr(float(cell))
    match = _ZERO_DECIMALS.fullmatch(cell)
    return match[1] if match else cell


def _text(value: Any) -> str:
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    # A folder's name may be in another encoding, and macOS stores accents apart from letters.
    readable = text.encode(errors="backslashreplace").decode()
    return unicodedata.normalize("NFC", readable).strip()


def _check_spelling(classes: tuple[str, ...], where: str) -> None:
    seen: dict[str, str] = {}
    for name in classes:
        plain = " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")
        other = seen.setdefault(plain, name)
        if other != name and not (len(name) == 1 and name.swapcase() == other):  # as letters may
            raise UsageError(
                f"{where} has the classes {other!r} and {name!r}, which are nearly the same. "
                "Spell them alike if they are one class, or rename one if they are two."
            )


def _one_column(given: Any, where: str) -> NDArray[Any]:
    try:
        labels = np.asarray(given)
    except ValueError:
        raise UsageError(
            f"The labels in {where} differ in length. Give exactly one class for each image."
        ) from None
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all():
        labels = labels.argmax(axis=1)
    if labels.ndim != 1:
        raise UsageError(
            f"The labels in {where} have shape {labels.shape} and are not one-hot. "
            "Give exactly one class for each image."
        )
    if labels.dtype.kind == "f":
        odd = np.flatnonzero(~np.isfinite(labels) | (labels != labels.round()))
    elif labels.dtype.kind == "O":
        odd = np.flatnonzero([not isinstance(label, str | bytes | int) for label in labels])
    else:
        return labels
    if odd.size:
        raise UsageError(
            f"Label {odd[0]} in {where} is {labels[odd[0]]}. Labels must be classes: "
            "whole numbers or text."
        )
    return labels.astype(np.int64) if labels.dtype.kind == "f" else np.array(labels.tolist())
