"""Runs Ray Tune's function trainables and search spaces in a sweep, without starting Ray.

Every sweep loads `grid`, `layout`, `session` and `trainable`, so those must not import Ray.
"""
