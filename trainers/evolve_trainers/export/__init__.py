"""Taking a trained network out of a run, and using it. docs/export.md gives the format."""
