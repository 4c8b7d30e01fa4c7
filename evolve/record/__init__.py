"""The record of a run: an Optuna study in a folder. docs/reference/runs.md has the format."""
