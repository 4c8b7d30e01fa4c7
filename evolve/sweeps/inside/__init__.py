"""Code that runs inside a swept script's processes.

This folder is put on their PYTHONPATH. Their Python may be an older one without evolve, so these
modules use only the standard library.
"""
