"""Plots a network's cells or phases with Matplotlib, laid out as in the HTML report."""

from __future__ import annotations

from itertools import pairwise

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch, PathPatch
from matplotlib.path import Path

from evolve.core.graph import Node
from evolve.errors import UsageError
from evolve.reporting.drawing.layout import ROW, Box, Point, place, shows_ops, text_width
from evolve.reporting.drawing.svg import FAMILIES
from evolve.reporting.text import printable
from evolve.runs.run import Run
from evolve.settings.components import make_space

_FONT, _LARGEST_POINTS = 10, 8
_TITLE = 30


def network(axes: Axes, run: Run, trial: int | None = None) -> None:
    """Draw a trial's cells or phases one below the other, and fit the figure's height to them."""
    graphs = make_space(run.settings, run.data).graphs(run.trial(trial).genome)
    if not graphs:
        raise UsageError(
            f"The space {run.settings.space} has no cells or phases to draw. Choose another "
            "--kind, or give a space of your own a `graphs` method."
        )
    figure, layouts = axes.figure, [place(graph) for graph in graphs]
    assert isinstance(figure, Figure)
    points = 72 * figure.get_figwidth()
    width = max(points * _FONT / _LARGEST_POINTS, *(layout.width + 4 for layout in layouts))
    size, top = _FONT * points / width, 0.0
    for graph, layout in zip(graphs, layouts, strict=True):
        _text(axes, graph.title, 0, top + _TITLE / 2, 1.2 * size, "left")
        top += _TITLE
        for edge in layout.edges:
            axes.add_patch(PathPatch(_curve(edge, top), fill=False, ec="0.55", lw=size / 10))
        for node, box in zip(graph.nodes, layout.boxes, strict=True):
            _node(axes, node, Box(box.x, box.y + top, box.width, box.height), size)
        top += layout.height + 4
    figure.set_layout_engine("none")
    figure.set_figheight(figure.get_figwidth() * top / width)
    axes.set(position=(0, 0, 1, 1), xlim=(-2, width - 2), ylim=(top, 0))
    axes.set_axis_off()


def _curve(points: list[Point], top: float) -> Path:
    corners = [points[0]]
    for (x0, y0), (x1, y1) in pairwise(points):
        corners += [((x0 + x1) / 2, y0), ((x0 + x1) / 2, y1), (x1, y1)]
    codes = [Path.MOVETO, *[Path.CURVE4] * (len(corners) - 1)]
    return Path([(x, y + top) for x, y in corners], codes)


def _node(axes: Axes, node: Node, box: Box, size: float) -> None:
    ops, rounded = (
        box.width - text_width(node.name) if shows_ops(node) else 0,
        "round,pad=0,rounding_size=4",
    )
    for row, branch in enumerate(node.branches if ops else ()):
        corner, colour = (
            (box.x + 1.5, box.y + ROW * row + 1.5),
            FAMILIES[branch.family % len(FAMILIES)],
        )
        axes.add_patch(
            FancyBboxPatch(corner, ops - 1.5, ROW - 3, rounded, fc=colour, alpha=0.2, lw=0)
        )
        _text(axes, branch.op, box.x + ops / 2, box.y + ROW * (row + 0.5), size)
    outline = FancyBboxPatch((box.x, box.y), box.width, box.height, rounded, fill=False)
    outline.set(edgecolor="0.55", linewidth=size / 10)
    axes.add_patch(outline)
    _text(axes, node.name, box.x + (ops + box.width) / 2, box.middle, size)


def _text(axes: Axes, text: str, x: float, y: float, size: float, align: str = "center") -> None:
    axes.text(
        x,
        y,
        printable(text),
        size=size,
        family="monospace",
        ha=align,
        va="center",
        parse_math=False,
    )
