"""The connection between a job and its controller, on which each proves that it knows a key.

The controller's address and the key are in a ticket: a file that only the run's owner can read.
"""

from __future__ import annotations

import json
import os
import queue
import secrets
import socket
import struct
import threading
from contextlib import suppress
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge
from pathlib import Path

import psutil

SILENCE_SECONDS = 180
"""A job leaves if its controller says nothing for this long, as when the login node is down."""
_CONNECT_SECONDS = 10
_MOST_GREETINGS = 64
"""How many unproven connections may be open, so that strangers cannot use up the descriptors."""
# Python 3.11 asserts that a challenge is well formed.
_FAILED_GREETING = (OSError, EOFError, AuthenticationError, AssertionError)


class Listener:
    """Accepts the connections of a run's jobs, and unpickles nothing from anyone else."""

    def __init__(self, ticket: Path, welcome: object) -> None:
        """Listen on a free port, and write the ticket. Each job is sent `welcome` first."""
        self.arrivals: queue.SimpleQueue[tuple[int, Connection]] = queue.SimpleQueue()
        """The number of each job that has connected, with its connection."""
        self._welcome, self._room = welcome, threading.Semaphore(_MOST_GREETINGS)
        both = socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if both else socket.AF_INET
        self._socket = socket.create_server(("", 0), family=family, dualstack_ipv6=both)
        # Each side has its own key, so that one job's answer cannot satisfy another's challenge.
        self._keys = {side: secrets.token_hex(32) for side in ("job", "controller")}
        place = {"machine": socket.gethostname(), "hosts": _own_addresses()}
        content = {**place, "port": self._socket.getsockname()[1], **self._keys}
        with open(os.open(ticket, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            json.dump(content, file)
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        """Stop listening, and hang up on the jobs that are still in `arrivals`."""
        with self._socket, suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # which wakes the thread in `accept`
        while not self.arrivals.empty():
            self.arrivals.get()[1].close()

    def _accept(self) -> None:
        while self._socket.fileno() >= 0:
            with suppress(OSError):
                connection = _as_connection(self._socket.accept()[0])
                self._room.acquire()
                threading.Thread(target=self._greet, args=(connection,), daemon=True).start()

    def _greet(self, connection: Connection) -> None:
        try:
            deliver_challenge(connection, self._keys["job"].encode())
            answer_challenge(connection, self._keys["controller"].encode())
            number = connection.recv()
            connection.send(self._welcome)
        except _FAILED_GREETING:
            connection.close()
        else:
            self.arrivals.put((number, connection))
        finally:
            self._room.release()


def connect(ticket: Path, number: int) -> Connection:
    """Connect job `number` to the controller that wrote the ticket, or raise OSError."""
    given, faults = json.loads(ticket.read_text()), []
    own = () if given["machine"] == socket.gethostname() else _own_addresses()
    # On another machine, an address such as 127.0.0.1 leads to that machine. Any of its users
    # could listen there, and pass the challenges on to the controller.
    for host in (host for host in given["hosts"] if host not in own):
        try:
            address = host, given["port"]
            connection = _as_connection(socket.create_connection(address, _CONNECT_SECONDS))
            answer_challenge(connection, given["job"].encode())
            deliver_challenge(connection, given["controller"].encode())
            connection.send(number)
        except _FAILED_GREETING as error:
            faults.append(f"{host}: {error}")
        else:
            return connection
    raise ConnectionError(f"nothing answers on its port {given['port']} ({'; '.join(faults)})")


def _as_connection(connected: socket.socket) -> Connection:
    """Wrap a socket, so that a read or write that stalls for `SILENCE_SECONDS` raises OSError."""
    connected.setblocking(True)
    connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
        connected.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", SILENCE_SECONDS, 0))
    return Connection(connected.detach())


def _own_addresses() -> list[str]:
    """List this machine's name and addresses, since nodes may reach it on only one network."""
    addresses = [
        held.address
        for interface in psutil.net_if_addrs().values()
        for held in interface
        if held.family in (socket.AF_INET, socket.AF_INET6) and "%" not in held.address
    ]
    return [socket.gethostname(), *addresses]
