"""What a worker process does first on its node: check that it sees what the controller sees."""

from __future__ import annotations

import os
import pickle
import socket
from dataclasses import dataclass, replace
from pathlib import Path

from evolve.core.job import Blob, BlobError
from evolve.errors import UsageError
from evolve.executors.base import Setup


@dataclass(frozen=True)
class Arrival:
    """The setup, with what proves that a node can use it."""

    setup: bytes
    probe: Blob | None
    """A blob that the controller has just stored."""
    dataset: str | None
    """The data's path, unless the data set goes by a name."""

    def load(self, logs: Path) -> Setup:
        """The setup, logging to a folder on this node. Raises UsageError for what is not here."""
        worker = f"A worker on {socket.gethostname()}"
        try:
            setup: Setup = pickle.loads(self.setup)
        except ImportError as error:
            raise UsageError(
                f"{worker} cannot load the space or trainer: {error}. Install it on every node, "
                "or run the search from the folder that holds the module."
            ) from error
        if self.dataset is not None and not os.path.exists(self.dataset):
            raise UsageError(
                f"{worker} cannot see the data at {self.dataset}. Put it at that path on every "
                "node, by a shared disk or the cluster's file_mounts, and resume the run."
            )
        try:
            if self.probe is not None:
                setup.store.get(self.probe)
        except BlobError as error:
            raise UsageError(
                f"{worker} cannot see the run's blobs ({error}). Start the search with --blobs "
                "gs://BUCKET/PREFIX and credentials on every node, or with --blobs in a folder "
                "that all nodes share."
            ) from error
        return replace(setup, logs=logs)
