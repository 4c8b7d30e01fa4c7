"""Prepares a worker process on a cluster's node: checks access to data, and claims TPU chips."""

from __future__ import annotations

import fcntl
import os
import pickle
import socket
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from evolve.blobs.base import UnreachableError
from evolve.blobs.folder import LASTING_FAULTS
from evolve.core.job import Blob, BlobError
from evolve.errors import RunError, UsageError
from evolve.executors.base import Setup
from evolve.executors.devices import count_tpu_chips, tpu_chips
from evolve.executors.placement import interface_towards, tpu_environment

CHIPS = "EVOLVE_TPU_CHIPS"
"""The environment variable that tells a worker on Ray how many TPU chips to take on its node."""


@dataclass(frozen=True)
class NodeSetup:
    """A pickled worker setup, with the blob and data path that a node must be able to read."""

    setup: bytes
    probe: Blob | None
    """A blob that the controller has just stored, to test the node's access to the store."""
    dataset: str | None
    """The data set's path, or None if the data set is given by name."""

    def load(self, logs: Path) -> Setup:
        """Unpickle the setup, check access to the data and blobs, and direct its logs to `logs`.

        Raises UsageError if something is missing here, and RunError for a fault that may pass.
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


@contextmanager
def node_setup(setup: Setup, pickled: bytes) -> Iterator[NodeSetup]:
    """Yield what a node needs to start a worker. Its probe stays in the store meanwhile."""
    store, dataset, probe = setup.store, setup.dataset, None
    if not setup.rehearsal:
        probe = store.put(f"probe-{uuid.uuid4().hex}", b"Can every worker read this?\n")
    is_path = dataset is not None and os.path.isabs(dataset) and os.path.exists(dataset)
    try:
        yield NodeSetup(pickled, probe, dataset if is_path else None)
    finally:
        if probe is not None:
            with suppress(BlobError, OSError):  # the store's next sweep deletes it
                store.delete(probe.name)


def _complete_environment(setup: Setup) -> None:
    """Set what only the node can know, before a trainer's libraries read it."""
    if size := os.environ.pop(CHIPS, None):
        os.environ.update(chip_environment(int(size), setup.settings.ray.tpu_resource))
    # Gloo would listen at the address of the host's name, which is often a loopback one.
    if "RANK" in os.environ and (meeting := os.environ.get("MASTER_ADDR")):
        interface = os.environ.get("GLOO_SOCKET_IFNAME") or interface_towards(meeting)
        os.environ.update({"GLOO_SOCKET_IFNAME": interface} if interface else {})


def chip_environment(size: int, resource: str) -> dict[str, str]:
    """Return environment variables that confine this process to `size` TPU chips of its node."""
    attached = tuple(map(str, range(count_tpu_chips())))
    if not attached:  # torch_xla will say so
        return {}
    if resource != "TPU":  # Ray names no chips
        return tpu_environment(_claim(size, resource), attached)
    # Ray names the chips, but gives their bounds only for one or two.
    if len(group := tpu_chips()) != size or not set(group) <= set(attached):
        raise UsageError(
            f"Ray counts more TPU chips on {socket.gethostname()} than the {len(attached)} that "
            "it has, as it does on v7x. Start the node with "
            f"""--resources '{{"TPU": {len(attached)}}}'."""
        )
    return tpu_environment(group, attached)


def _claim(size: int, resource: str) -> tuple[str, ...]:
    """Lock `size` adjacent free TPU chips until this process ends, and return their ids."""
    chips = tpu_chips()
    for start in range(0, len(chips) - size + 1, size):
        with suppress(BlockingIOError), ExitStack() as held:
            for chip in (group := chips[start : start + size]):
                path = Path(tempfile.gettempdir(), f"evolve-tpu-{os.getuid()}-{chip}.lock")
                descriptor = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)
                held.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            held.pop_all()
            return group
    raise RunError(
        f"A worker on {socket.gethostname()} finds no {size} free among its {len(chips)} TPU "
        f"chip(s). The node must declare no more {resource!r} than it has chips."
    )
