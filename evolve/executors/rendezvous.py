"""Where a worker's ranks meet."""

from __future__ import annotations

import socket

import psutil


class Rendezvous:
    """A port for rank 0 to listen on, kept from all others until closed."""

    def __init__(self, address: str = "127.0.0.1") -> None:
        # Bound but not listening: the system gives the port to nobody else in the seconds that
        # torch takes to load, yet torch's store, which also sets SO_REUSEADDR, can listen on it.
        self._socket = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._socket.bind((address, 0))
        port = self._socket.getsockname()[1]
        self.environment = {"MASTER_ADDR": address, "MASTER_PORT": str(port)}

    def close(self) -> None:
        """Give the port back."""
        self._socket.close()


def interface_towards(address: str) -> str | None:
    """The network interface by which this machine reaches an address."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect((address, 9))  # which picks a route, and sends nothing
        own = probe.getsockname()[0]
    interfaces = psutil.net_if_addrs().items()
    return next((name for name, held in interfaces if own in {a.address for a in held}), None)
