"""The leaderboard's rows as the columns of a W&B table, each of one type."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

from evolve.reporting.rows import Row

_FIRST = ("id", "state", "pareto", "metrics", "confirmed")
_LAST = ("genome", "details")


def leaderboard_columns(rows: Sequence[Row]) -> dict[str, list[Any]]:
    """A column for each key, and `key.name` for each entry of a key that holds dicts.

    A metric goes by its bare name, unless another column has it.
    """
    keys = dict.fromkeys(key for row in rows for key in row)
    middle = [key for key in keys if key not in (*_FIRST, *_LAST)]
    columns = {}
    for key in (key for key in (*_FIRST, *middle, *_LAST) if key in keys):
        values = [row.get(key) for row in rows]
        if not any(isinstance(value, Mapping) for value in values):
            columns[key] = _of_one_type(values)
            continue
        groups = [value or {} for value in values]
        for name in dict.fromkeys(name for group in groups for name in group):
            bare = key == "metrics" and name and name.partition(".")[0] not in keys
            cells = [group.get(name) for group in groups]
            columns[name if bare else f"{key}.{name}"] = _of_one_type(cells)
    return columns


def _of_one_type(values: list[Any]) -> list[Any]:
    """The values, or else their JSON: W&B refuses a column that mixes types."""
    kinds = {type(value) for value in values if value is not None}
    if kinds <= {int, float} or kinds == {bool}:
        return values
    return [v if isinstance(v, str | None) else json.dumps(v, ensure_ascii=False) for v in values]
