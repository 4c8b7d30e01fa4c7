"""Hyperparameter sweeps: W&B sweep files, and users' scripts and functions as trainers."""
