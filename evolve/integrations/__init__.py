"""Adapters that run evolve's strategies inside Optuna and Ray Tune."""
