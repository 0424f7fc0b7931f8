"""How a cluster's nodes tell each other what they do. Each speaks only of itself, or they would keep each other on."""

from __future__ import annotations

import json
import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

FORMAT = 1
PATIENCE_SECONDS = 5


@dataclass(frozen=True)
class Word:
    """What a node last said. The times are by the clock of the one who asked."""

    heard_at: float
    active_at: float
    reason: str
    snoozed_until: float
    # It had announced the stop.
    is_stopping: bool


def telling(active_at: float, reason: str, snoozed_until: float, is_stopping: bool) -> dict[str, Any]:
    """In spans of time, since the nodes' clocks may differ."""
    now = time.time()
    spans = {"idle_seconds": now - active_at, "snoozed_seconds": snoozed_until - now}
    return {"format": FORMAT, "reason": reason, "is_stopping": is_stopping, **spans}


def hearing(told: dict[str, Any], now: float) -> Word:
    # It is shown on terminals.
    reason = "".join(filter(str.isprintable, told["reason"]))
    return Word(now, now - told["idle_seconds"], reason, now + told["snoozed_seconds"], bool(told["is_stopping"]))


def ask(own_address: str, address: str, port: int) -> Word | None:
    now = time.time()
    with (
        suppress(OSError, ValueError, LookupError, TypeError),
        socket.create_connection((address, port), PATIENCE_SECONDS, (own_address, 0)) as link,
    ):
        return hearing(json.loads(link.makefile("rb").read(4096)), now)
    return None


def ask_all(cluster: dict[str, Any]) -> dict[str, Word]:
    """By address, from those that answer."""
    others = [node["address"] for node in cluster["nodes"]]
    own = others.pop(cluster["rank"])
    with ThreadPoolExecutor(len(others) or 1) as pool:
        words = pool.map(lambda address: ask(own, address, cluster["ports"]["idle"]), others)
    return {address: word for address, word in zip(others, words, strict=True) if word}


def activity(words: dict[int, Word], now: float) -> dict[str, float]:
    """Nobody knows what a silent node does, so falling silent is activity, once. Stopping as announced is not."""
    events = {}
    for rank, word in words.items():
        if word.heard_at < now and not word.is_stopping:
            events[f"node {rank} falling silent"] = word.heard_at
        else:
            events[f"{word.reason} on node {rank}"] = word.active_at
    return events


def serve(server: socket.socket, is_node: Callable[[str], bool], tell: Callable[[], dict[str, Any] | None]) -> None:
    """It reads nothing from the network."""
    while True:
        link, (address, _) = server.accept()
        with suppress(OSError, ValueError), link:
            if is_node(address) and (told := tell()):
                link.sendall(json.dumps(told).encode())
