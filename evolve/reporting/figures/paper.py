"""Styles a figure for a paper's column, and renders it to a file's bytes."""

from __future__ import annotations

import io
from collections.abc import Callable
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from evolve.reporting.text import one_line

# Okabe and Ito's colours, which the colour-blind can tell apart. The dashes serve in grey print.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
DASHES = ("-", "--", "-.", ":")
_STYLE: Any = {
    "font.size": 8,
    "legend.fontsize": 7,
    "legend.frameon": False,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "lines.linewidth": 1.2,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "svg.hashsalt": "evolve",
    "text.usetex": False,
}
_UNDATED: dict[str, dict[str, Any]] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


def label(text: object) -> str:
    """Shorten users' text for a plot label, and escape `$` so that it is not read as maths."""
    return one_line(text, 40).replace("$", r"\$")


def figure_file(draw: Callable[[Axes], None], format: str, width: float) -> bytes:
    """Render what `draw` plots as a reproducible image file that is `width` inches wide."""
    with matplotlib.rc_context(_STYLE):
        figure, file = Figure((width, min(0.72 * width, 3.2)), layout="constrained"), io.BytesIO()
        draw(figure.add_subplot())
        figure.savefig(file, format=format, dpi=300, metadata=_UNDATED.get(format))
    return file.getvalue()
