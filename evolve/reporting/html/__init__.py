"""`evolve report`: one HTML file that holds its data, its scripts and Plotly.

Python gathers the facts, and the scripts in `page/` draw them.
"""

from evolve.reporting.html.document import is_report, render

__all__ = ["is_report", "render"]
