"""Taking a trained network out of a run, and using it. See docs/reference/export.md."""
