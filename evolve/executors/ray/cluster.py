"""Starts or joins a Ray cluster, and lists its nodes."""

from __future__ import annotations

import logging
import os
import signal
import socket
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from evolve.errors import UsageError, missing_extra
from evolve.executors.config import ExecutorSettings
from evolve.executors.devices import partitioned_gpus

# Under `uv run`, Ray would build every worker a new environment.
os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
try:
    import ray
except ImportError:
    raise missing_extra("ray", "The ray executor") from None

_CONNECT_SECONDS = 10.0


@dataclass(frozen=True)
class Node:
    """A live node of a Ray cluster, with its resources."""

    id: str
    resources: Mapping[str, float]
    draining: bool = False
    """Whether the node is about to shut down, and so takes no new worker."""


def address_of(settings: ExecutorSettings) -> str | None:
    """Return the address of the cluster to join, or None to start Ray on this machine."""
    # `ray job submit` sets the variable.
    joined = "auto" if ray.is_initialized() else None
    return settings.ray_address or os.environ.get("RAY_ADDRESS") or joined


def check_address(address: str) -> None:
    """Raise UsageError for an unusable Ray address, which Ray itself would retry for minutes."""
    if address == "auto" or ray.is_initialized():
        return
    if "://" in address:
        raise UsageError(
            f"The Ray address {address} is for clients outside the cluster, and a search runs "
            "inside it. Start the search with `ray job submit`, or on one of the nodes with "
            "--ray-address auto."
        )
    try:
        parts = urlsplit(f"//{address}")
        if not (parts.hostname and parts.port):
            raise ValueError("it is not written as HOST:PORT")
        socket.create_connection((parts.hostname, parts.port), _CONNECT_SECONDS).close()
    except (OSError, ValueError) as error:
        raise _no_cluster(address, error) from None


@contextmanager
def connected(address: str | None, **machine: Any) -> Iterator[None]:
    """Join a cluster, or start one with `machine`'s resources, unless Ray is connected already."""
    if ray.is_initialized():
        yield
        return
    handler = signal.getsignal(signal.SIGTERM)
    options: dict[str, Any] = machine | {"include_dashboard": False} if address is None else {}
    # Ray hands out the entries of this variable, or else numbers, which name no MIG slice.
    ungranted = machine.get("num_gpus") and "CUDA_VISIBLE_DEVICES" not in os.environ
    if slices := partitioned_gpus() if address is None and ungranted else ():
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(slices)
    try:
        ray.init(address or "local", logging_level=logging.ERROR, log_to_driver=False, **options)
    except (ConnectionError, RuntimeError, ValueError) as error:
        if address is None:
            raise UsageError(f"Ray could not start: {error}. Use --executor local.") from error
        raise _no_cluster(address, error) from error
    finally:
        if slices:
            del os.environ["CUDA_VISIBLE_DEVICES"]
        # Ray's own handler exits at once, with no time for trials to checkpoint.
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler or signal.SIG_DFL)
    try:
        yield
    finally:
        ray.shutdown()


def living_nodes() -> list[Node]:
    """Return the cluster's live nodes."""
    # Ray has no public way to ask this. Its own Train and Serve ask the same.
    draining = ray._private.state.state.get_draining_nodes()
    return [
        Node(node["NodeID"], node["Resources"], node["NodeID"] in draining)
        for node in ray.nodes()
        if node["Alive"]
    ]


def _no_cluster(address: str, error: Exception) -> UsageError:
    return UsageError(
        f"Cannot join a Ray cluster at {address}: {str(error).rstrip('.')}. Run the search on one "
        "of the cluster's nodes, with the address that `ray start --head` printed, or leave out "
        "--ray-address to start Ray on this machine."
    )
