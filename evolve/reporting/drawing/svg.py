"""Renders a graph as SVG, with `currentColor` lines and tinted fills to suit any background."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape
from itertools import pairwise

from evolve.core.graph import Graph, Node
from evolve.reporting.drawing.layout import ROW, Box, Placed, Point, place, shows_ops, text_width
from evolve.reporting.text import printable

FAMILIES = ("#8b93a1", "#3b6fe0", "#12a08a", "#e39a1c", "#9a5bd6", "#dd5577")
_FONT = 'font-family="Menlo, Consolas, \'Liberation Mono\', monospace" font-size="10"'
_MARGIN = 20
_TITLE = 28


def drawing(graph: Graph) -> str:
    """Return one graph as an SVG element without its title, to embed in a page."""
    placed = place(graph)
    return _document(placed.width + 4, placed.height + 4, _body(graph, placed, 2, 2))


def sheet(graphs: Sequence[Graph]) -> str:
    """Return an SVG file that shows the graphs one below the other, each under its title."""
    parts = ['<rect width="100%" height="100%" fill="#fff"/><g color="#1c2330">']
    width, top = 0.0, float(_MARGIN)
    for graph in graphs:
        placed = place(graph)
        parts.append(
            f'<text x="{_MARGIN}" y="{top + 12:.1f}" font-size="13" font-weight="bold" '
            f'fill="currentColor">{_plain(graph.title)}</text>'
        )
        parts.append(_body(graph, placed, _MARGIN, top + _TITLE))
        width = max(width, placed.width, 1.3 * text_width(graph.title))
        top += _TITLE + placed.height + _MARGIN
    return _document(width + 2 * _MARGIN, top, "".join(parts) + "</g>") + "\n"


def _document(width: float, height: float, content: str) -> str:
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height:.0f}" '
        f'viewBox="0 0 {width:.0f} {height:.0f}" {_FONT}>{content}</svg>'
    )


def _body(graph: Graph, placed: Placed, x: float, y: float) -> str:
    # One path, so that edges which share a lane do not darken it.
    edges = "".join(map(_edge, placed.edges))
    return (
        f'<g transform="translate({x} {y:.1f})" text-anchor="middle" fill="currentColor">'
        f'<path d="{edges}" fill="none" stroke="currentColor" stroke-opacity=".4" '
        f'stroke-width="1.2"/>{"".join(map(_node, graph.nodes, placed.boxes))}</g>'
    )


def _edge(points: list[Point]) -> str:
    curves = (
        f"C{(x0 + x1) / 2:.0f} {y0:.0f} {(x0 + x1) / 2:.0f} {y1:.0f} {x1:.0f} {y1:.0f}"
        for (x0, y0), (x1, y1) in pairwise(points)
    )
    return f"M{points[0][0]:.0f} {points[0][1]:.0f}{''.join(curves)}"


def _node(node: Node, box: Box) -> str:
    """Return a node's SVG in its own coordinates, so that equal nodes compress well."""
    ops = box.width - text_width(node.name) if shows_ops(node) else 0
    parts = [f'<g transform="translate({box.x:.0f} {box.y:.0f})">']
    for row, branch in enumerate(node.branches if ops else ()):
        colour = FAMILIES[branch.family % len(FAMILIES)]
        parts.append(
            f'<rect x="1.5" y="{ROW * row + 1.5}" width="{ops - 1.5:.0f}" height="{ROW - 3}" '
            f'rx="3" fill="{colour}" fill-opacity=".2"/>'
        )
        parts.append(_label(branch.op, ops / 2, ROW * (row + 0.5)))
    parts.append(
        f'<rect width="{box.width:.0f}" height="{box.height:.0f}" rx="{4 if ops else ROW // 2}" '
        'fill="none" stroke="currentColor" stroke-opacity=".4"/>'
    )
    parts.append(_label(node.name, (ops + box.width) / 2, box.height / 2))
    return "".join(parts) + "</g>"


def _label(text: str, x: float, middle: float) -> str:
    return f'<text x="{x:.0f}" y="{middle + 3.5:.1f}">{_plain(text)}</text>'


def _plain(text: str) -> str:
    return escape(printable(text))
