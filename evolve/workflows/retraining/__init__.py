"""Training a run's best trials again, for `evolve retrain` and `--confirm`."""
