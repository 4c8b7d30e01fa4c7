"""Confining a worker process to its share of a node's TPU chips, which Ray does only in part."""

from __future__ import annotations

import fcntl
import os
import socket
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from evolve.errors import RunError, UsageError
from evolve.executors.devices import count_tpu_chips, tpu_chips
from evolve.executors.placement import tpu_environment


def chip_environment(size: int, resource: str) -> dict[str, str]:
    """For a process that Ray has granted `size` of the `resource` that counts chips."""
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
    """Neighbouring chips that no other worker has. They are held until this process ends."""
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
