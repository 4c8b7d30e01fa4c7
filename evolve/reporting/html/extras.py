"""Packs what the page needs only once a trial is selected: its drawings, details and log.

These would be most of a large report, and are much alike, so they go in compressed packs that the
page opens on demand.
"""

from __future__ import annotations

import base64
import gzip
import json
from functools import lru_cache

from evolve.core.space import Space
from evolve.plugins import SPACES
from evolve.reporting.drawing import drawing
from evolve.reporting.html.values import flatten
from evolve.reporting.text import printable
from evolve.runs.run import Run
from evolve.settings.components import make_space

PACK_SIZE = 100
_DRAWN = ("micro", "macro", "stages")
_draw = lru_cache(maxsize=4096)(drawing)


def packs(run: Run) -> list[str]:
    """Return trials' drawings, details and logs as base-64 gzipped JSON, PACK_SIZE per string."""
    space = _drawable_space(run)
    packed = []
    for start in range(0, len(run.trials), PACK_SIZE):
        extras = [
            {
                "drawings": [(g.title, _draw(g)) for g in space.graphs(t.genome)] if space else [],
                "details": list(flatten({"key": t.key, **t.details})),
                "log": printable(t.log),
            }
            for t in run.trials[start : start + PACK_SIZE]
        ]
        packed.append(base64.b64encode(gzip.compress(json.dumps(extras).encode(), 6)).decode())
    return packed


def _drawable_space(run: Run) -> Space | None:
    """Build the run's space if it is a built-in one, so that a report never runs users' code."""
    ours = {form for name in _DRAWN for form in (name, SPACES[name])}
    return make_space(run.settings, run.data) if run.data and run.settings.space in ours else None
