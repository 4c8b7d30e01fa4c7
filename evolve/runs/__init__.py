"""Stored runs, opened for reading."""
