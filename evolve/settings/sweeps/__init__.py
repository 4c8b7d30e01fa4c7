"""Sweep files as settings."""
