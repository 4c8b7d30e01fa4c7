"""Spreading one trial over several devices. Each way is a small adapter around the engine."""
