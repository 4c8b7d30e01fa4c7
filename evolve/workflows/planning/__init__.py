"""Turning what the user gave into a checked plan, before anything is written."""
