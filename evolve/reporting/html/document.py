"""Put the page, its scripts and its data into one file."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Sequence
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from evolve.errors import missing_extra
from evolve.reporting.html.contents import contents
from evolve.runs.run import Run
from evolve.version import __version__

_GENERATOR = b'<meta name="generator" content="evolve '
_SCRIPTS = (
    *("data", "views", "elements", "format", "colours", "traces", "charts", "outliers", "summary"),
    *("front", "changes", "commands", "trial", "columns", "filter", "leaderboard", "progress"),
    *("family", "curves", "genes", "failures", "timeline", "settings", "address", "main", "live"),
)
"""The page's scripts, joined in this order into one module, since the page cannot import any."""


def render(runs: Sequence[Run]) -> str:
    """Return the HTML of the report on one run, or of the comparison of several."""
    return page(contents(runs))


def as_json(data: dict[str, Any]) -> str:
    """Encode data as JSON that is safe inside a script element."""
    # Without a "<", no text can end the element or open a comment in it.
    return json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")


def page(data: dict[str, Any]) -> str:
    """Return the page for this data. It may make requests only if the data has a `live` key."""
    plotly = _plotly()
    script = "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    return Template(_asset("page.html")).substitute(
        version=__version__,
        title=escape(data["title"]),
        hashes=f"{_hash(plotly)} {_hash(script)}",
        style=_asset("page.css"),
        connect="'self'" if "live" in data else "'none'",
        data=as_json(data),
        plotly=plotly,
        script=script,
    )


def is_report(path: Path) -> bool:
    """Say whether `render` wrote this file."""
    try:
        with path.open("rb") as file:
            return _GENERATOR in file.read(1024)
    except OSError:
        return False


def _plotly() -> str:
    try:
        from plotly.offline import get_plotlyjs
    except ImportError:
        raise missing_extra("report", "evolve report") from None
    return str(get_plotlyjs()).replace("\r\n", "\n")  # as a browser does before it hashes


def _asset(name: str) -> str:
    return files(__package__).joinpath("page", name).read_text(encoding="utf-8")


def _hash(script: str) -> str:
    """Compute the hash by which the page's Content Security Policy allows this script."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
