"""Sends a run to Weights & Biases.

A separate process reads the record and talks to W&B, so W&B can never block a controller. The same
code serves a running search and one that is published later.
"""

from evolve.reporting.wandb.process import follower, publish, renew

__all__ = ["follower", "publish", "renew"]
