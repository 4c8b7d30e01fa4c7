"""The record of a run: an Optuna study in a folder. docs/run-folder.md gives the format."""
