"""The controller, which gets proposals from the strategy, runs them and records the results."""
