"""Sending a run to Weights & Biases.

A process of its own reads the record and talks to W&B, so nothing that W&B does can hold up a
controller, and a search that is followed and one that is published later take the same road.
"""

from evolve.reporting.wandb.process import follower, publish, renew

__all__ = ["follower", "publish", "renew"]
