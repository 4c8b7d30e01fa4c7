"""Draws a network's cells or phases as SVG, for `evolve inspect --svg` and the report."""

from evolve.reporting.drawing.svg import drawing, sheet

__all__ = ["drawing", "sheet"]
