"""Runs an Optuna objective as a sweep, whose parameters are those that its trials ask for."""
