"""The executor's connection to one worker."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Self

from evolve.executors.messages import Gone


class Handle(ABC):
    """Carries messages to and from a worker's ranks."""

    @property
    @abstractmethod
    def ranks(self) -> int:
        """How many processes the worker has."""

    @abstractmethod
    def send(self, message: object) -> None:
        """Send a message to every rank without waiting. Only `listen` reports a dead rank."""

    @classmethod
    @abstractmethod
    def listen(cls, handles: Sequence[Self], timeout: float) -> list[tuple[Self, int, object]]:
        """Wait for messages, and return each with its handle and rank. A death gives Gone."""

    @abstractmethod
    def end(self) -> str:
        """Kill all the worker's processes, and return a description of how it ended."""


class Piped(Handle):
    """A worker on this machine, with one connection for each rank."""

    connections: list[Connection]

    @property
    def ranks(self) -> int:
        return len(self.connections)

    def send(self, message: object) -> None:
        for connection in self.connections:
            with suppress(OSError):
                connection.send(message)

    @classmethod
    def listen(cls, handles: Sequence[Self], timeout: float) -> list[tuple[Self, int, object]]:
        owners = {
            connection: (handle, rank)
            for handle in handles
            for rank, connection in enumerate(handle.connections)
        }
        readable = set(wait(list(owners), timeout))
        return [
            (*owner, _read(connection))
            for connection, owner in owners.items()
            if connection in readable
        ]


def _read(connection: Connection) -> object:
    try:
        return connection.recv()
    except (EOFError, OSError):
        return Gone()
