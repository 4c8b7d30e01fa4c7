"""Recognise a table's columns of images, labels, folds and splits by their usual names."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from evolve.errors import UsageError, unknown
from evolve.settings.data import DataSettings

IMAGE = (
    *("image", "img", "pixel_values"),
    *("file_name", "file", "file_path", "path", "image_path", "img_path"),
    *("image_file", "image_name", "img_name", "fname", "image_id", "img_id", "id"),
)
LABEL = ("label", "fine_label", "labels")
OTHER_LABEL = ("class", "class_name", "class_id", "category", "target", "y")
FOLD = ("fold", "kfold")
GROUP = ("group", "group_id")
SPLIT = ("split",)


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def matching(header: Iterable[str], usual: Sequence[str]) -> list[str]:
    """List the columns with one of the `usual` names, in that order, in any case or spacing."""
    columns = list(header)
    return [name for wanted in usual for name in columns if plain(name) == plain(wanted)]


def spare_columns(header: Sequence[str], image: str) -> list[str]:
    """List the columns that have no other meaning, and so may hold labels."""
    taken = {"", image, *matching(header, (*IMAGE, *FOLD, *GROUP, *SPLIT))}
    return [name for name in header if name not in taken]


def label_column(header: Sequence[str], image: str, chosen: str | None) -> str | None:
    """Return the name of the column of labels, or None if that is in doubt."""
    if chosen is not None:
        return next(iter(matching(header, [chosen])), None)
    spare = spare_columns(header, image)
    candidates = matching(spare, LABEL)[:1] or matching(spare, OTHER_LABEL) or spare
    return candidates[0] if len(candidates) == 1 else None


def image_and_label(header: Sequence[str], options: DataSettings, where: str) -> tuple[str, str]:
    """Find the image and label columns of a table that holds its images, or refuse it."""
    chosen = options.image_column
    if not (images := matching(header, [chosen] if chosen else IMAGE)):
        raise no_column("image", header, chosen, where)
    if not (label := label_column(header, images[0], options.label_column)):
        raise no_column("label", header, options.label_column, where)
    return images[0], label


def no_column(kind: str, header: Sequence[str], chosen: str | None, where: str) -> UsageError:
    """Make the error for a table whose image or label column was not found."""
    if chosen is not None:
        return unknown(f"column of {where}", chosen, filter(None, header))
    shown = ", ".join([name for name in header if name][:20])
    return UsageError(
        f"Cannot tell which column of {where} holds the {kind}s. Its columns are: {shown}. "
        f"Name one with --set data.{kind}_column=NAME."
    )
