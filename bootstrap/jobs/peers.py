# ruff: noqa: UP006, UP035, UP045
"""Ties the supervisors of a cluster's job together, so that it starts and ends as one with nobody following it.

Each worker keeps a connection to the head, and both send lines of JSON:

[token, rank]    a worker's first
["go", null]     from the head, once all are there
[state, rank]    from a worker, how its command ended; from the head, how the job did, and because of which node
"""

import contextlib
import hmac
import json
import select
import socket
from typing import Any, Dict, List, NamedTuple, Optional, Set

# The kernel answers these probes, so a node that is only busy is never taken for lost. Together, a minute.
_KEEP_ALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 10, "TCP_USER_TIMEOUT": 60000}
_LONGEST_LINE = 1000


class Verdict(NamedTuple):
    state: str
    node: Optional[int]


class Line:
    def __init__(self, connection: socket.socket) -> None:
        self.connection, self.unread, self.is_open = connection, b"", True
        connection.settimeout(5)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _KEEP_ALIVE.items():
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)

    def send(self, word: str, rank: Optional[int]) -> None:
        with contextlib.suppress(OSError):
            self.connection.sendall(json.dumps([word, rank]).encode() + b"\n")

    def receive(self) -> List[Verdict]:
        """Never waits. Whatever is not this protocol closes the line."""
        if not (self.is_open and select.select([self.connection], [], [], 0)[0]):
            return []
        with contextlib.suppress(OSError, ValueError, TypeError):
            data = self.connection.recv(_LONGEST_LINE)
            *lines, self.unread = (self.unread + data).split(b"\n")
            if data and len(self.unread) < _LONGEST_LINE:
                return [Verdict(*json.loads(line.decode())) for line in lines]
        self.close()
        return []

    def close(self) -> None:
        self.is_open = False
        self.connection.close()


class Peers:
    """A job on one machine has none, so it may start at once and its own end is the verdict."""

    def __init__(self, place: Dict[str, Any]) -> None:
        self.place = place
        self.may_start = not place
        self.verdict: Optional[Verdict] = None

    def listen(self) -> None:
        """Takes in what the others have said, without waiting."""

    def tell(self, state: str) -> None:
        """How it ended here."""
        self.verdict = self.verdict or Verdict(state, self.place.get("rank"))

    def absent(self) -> int:
        """A node that the start is waiting for."""
        return 0

    def close(self) -> None:
        pass


class Head(Peers):
    def __init__(self, place: Dict[str, Any]) -> None:
        super().__init__(place)
        self.server: Optional[socket.socket] = None
        self.strangers: List[Line] = []
        self.workers: Dict[int, Line] = {}
        self.succeeded: Set[int] = set()

    def listen(self) -> None:
        if not self.may_start:
            self._admit()
        for rank, line in list(self.workers.items()):
            for state, _ in line.receive():
                self._hear(state, rank)
            if not line.is_open and self.may_start:
                self._hear("interrupted", rank)
            elif not line.is_open:
                del self.workers[rank]
        if not (self.may_start or self.verdict or self.absent()):
            self.may_start = True
            self._stop_admitting()
            for line in self.workers.values():
                line.send("go", None)

    def _admit(self) -> None:
        # After a boot, the address may not be there yet.
        with contextlib.suppress(OSError):
            self.server = self.server or listening_on(self.place["addresses"][0], self.place["port"])
            while True:
                self.strangers.append(Line(self.server.accept()[0]))
        for line in self.strangers:
            for token, rank in line.receive()[:1]:
                is_ours = hmac.compare_digest(ascii(token), ascii(self.place["token"]))
                if is_ours and rank in range(1, len(self.place["addresses"])):
                    self.workers[int(rank or 0)] = line
                else:
                    line.close()
        self.strangers = [line for line in self.strangers if line.is_open and line not in self.workers.values()]

    def _hear(self, state: str, rank: int) -> None:
        if state == "succeeded":
            self.succeeded.add(rank)
        if not self.verdict and (state != "succeeded" or len(self.succeeded) == len(self.place["addresses"])):
            self.verdict = Verdict(state, rank)
            for line in self.workers.values():
                line.send(state, rank)

    def tell(self, state: str) -> None:
        self._hear(state, 0)

    def absent(self) -> int:
        return next((rank for rank in range(1, len(self.place["addresses"])) if rank not in self.workers), 0)

    def _stop_admitting(self) -> None:
        for line in self.strangers:
            line.close()
        if self.server:
            self.server.close()

    def close(self) -> None:
        self._stop_admitting()
        for line in self.workers.values():
            line.close()


class Worker(Peers):
    head: Optional[Line] = None

    def listen(self) -> None:
        if not (self.may_start or (self.head and self.head.is_open)):
            with contextlib.suppress(OSError):
                self.head = Line(socket.create_connection((self.place["addresses"][0], self.place["port"]), 2))
                self.head.send(self.place["token"], self.place["rank"])
        for heard in self.head.receive() if self.head else ():
            if heard.state == "go":
                self.may_start = True
            else:
                self.verdict = self.verdict or heard
        if self.may_start and self.head and not self.head.is_open:
            self.verdict = self.verdict or Verdict("interrupted", 0)

    def tell(self, state: str) -> None:
        if self.head:
            self.head.send(state, self.place["rank"])
        if state != "succeeded":
            super().tell(state)

    def close(self) -> None:
        if self.head:
            self.head.close()


def listening_on(address: str, port: int) -> socket.socket:
    server = socket.socket()
    try:
        server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        server.bind((address, port))
        server.listen(128)
    except OSError:
        server.close()
        raise
    server.setblocking(False)
    return server


def peers_of(place: Optional[Dict[str, Any]]) -> Peers:
    return Peers({}) if not place else Worker(place) if place["rank"] else Head(place)
