"""What a worker process does first on its node: check that it sees what the controller sees."""

from __future__ import annotations

import os
import pickle
import socket
from dataclasses import dataclass, replace
from pathlib import Path

from evolve.blobs.base import UnreachableError
from evolve.blobs.folder import LASTING_FAULTS
from evolve.core.job import Blob, BlobError
from evolve.errors import RunError, UsageError
from evolve.executors.base import Setup
from evolve.executors.ray.chips import chip_environment
from evolve.executors.ray.demand import CHIPS
from evolve.executors.rendezvous import interface_towards


@dataclass(frozen=True)
class NodeSetup:
    """The setup, with what proves that a node can use it."""

    setup: bytes
    probe: Blob | None
    """A blob that the controller has just stored."""
    dataset: str | None
    """The data's path, unless the data set goes by a name."""

    def load(self, logs: Path) -> Setup:
        """The setup, logging to a folder on this node.

        Raises UsageError for what is not here, and RunError for a fault that may pass.
        """
        worker = f"A worker on {socket.gethostname()}"
        try:
            setup: Setup = pickle.loads(self.setup)
        except ImportError as error:
            raise UsageError(
                f"{worker} cannot load the space or trainer: {error}. Install it on every node, "
                "or run the search from the folder that holds the module."
            ) from error
        try:
            if self.dataset is not None:
                os.stat(self.dataset)
        except LASTING_FAULTS:
            raise UsageError(
                f"{worker} cannot see the data at {self.dataset}. Put it at that path on every "
                "node, by a shared disk or the cluster's file_mounts, and resume the run."
            ) from None
        except OSError as error:
            raise RunError(f"{worker} cannot reach the data for now: {error}.") from None
        try:
            if self.probe is not None:
                setup.store.get(self.probe)
        except UnreachableError as error:
            raise RunError(f"{worker} cannot reach the run's blobs for now: {error}.") from None
        except BlobError as error:
            raise UsageError(
                f"{worker} cannot see the run's blobs ({error}). Start the search with --blobs "
                "gs://BUCKET/PREFIX and credentials on every node, or with --blobs in a folder "
                "that all nodes share."
            ) from error
        _complete_environment(setup)
        return replace(setup, logs=logs)


def _complete_environment(setup: Setup) -> None:
    """Set what only the node can know, before a trainer's libraries read it."""
    if size := os.environ.pop(CHIPS, None):
        os.environ.update(chip_environment(int(size), setup.settings.ray.tpu_resource))
    # Gloo would listen at the address of the host's name, which is often a loopback one.
    if "RANK" in os.environ and (meeting := os.environ.get("MASTER_ADDR")):
        interface = os.environ.get("GLOO_SOCKET_IFNAME") or interface_towards(meeting)
        os.environ.update({"GLOO_SOCKET_IFNAME": interface} if interface else {})
