"""Showing a run to people and to other tools. Everything here only reads."""
