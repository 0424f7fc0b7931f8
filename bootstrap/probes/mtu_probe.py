"""mtu_probe.py MTU [SURE]: the interface and docker0 have the value, and full-size packets get through unfragmented.

An echo of the gateway proves the first hop at the whole size. GCP's gateway answers none, and a narrow hop may lie
further on, so TCP to the machine's package mirror proves that path too, at the largest size that both ends allow.
SURE is given where the gateway may forward larger packets than it echoes, and is the size that it must echo.
"""

from __future__ import annotations

import contextlib
import ipaddress
import json
import os
import re
import socket
import ssl
import struct
import subprocess
import sys
import time
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

# From linux/in.h and linux/tcp.h; Python has no names for them.
IP_MTU_DISCOVER, IP_PMTUDISC_DO, IP_PMTUDISC_PROBE = 10, 2, 3
TCPI_OPT_TIMESTAMPS = 1
ECHO_SECONDS, ECHO_TRIES, TCP_SECONDS, MIRRORS_TRIED = 0.3, 3, 4, 3
DOCKER_NOTE = Path("/run/gpurig-docker-mtu")


class Fault(Exception):
    pass


def output(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout
    except FileNotFoundError:
        return ""


def ip(*arguments: str) -> list[dict[str, Any]]:
    return list(json.loads(output("ip", "-j", *arguments) or "[]"))


def may_contact(address: str) -> bool:
    """Metadata services are link-local, and loopback says nothing of the network."""
    parsed = ipaddress.ip_address(address)
    return not (parsed.is_link_local or parsed.is_loopback)


def echo_request(size: int, mark: bytes) -> bytes:
    body = mark.ljust(size - 24, b"\0")
    total = 0x0800 + sum(struct.unpack(f"!{len(mark) // 2}H", mark))
    return struct.pack("!BBH", 8, 0, 0xFFFF - (total % 0xFFFF or 0xFFFF)) + body


def echoes(address: str, size: int) -> bool:
    mark = os.urandom(12)
    # Without root there is no raw socket, which counts as silence.
    with contextlib.suppress(OSError), socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP) as icmp:
        icmp.setsockopt(socket.IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_PROBE)
        icmp.settimeout(ECHO_SECONDS)
        for _ in range(ECHO_TRIES):
            icmp.sendto(echo_request(size, mark), (address, 0))
            deadline = time.monotonic() + ECHO_SECONDS
            with contextlib.suppress(socket.timeout):
                while time.monotonic() < deadline:
                    packet = icmp.recv(65535)
                    reply = packet[(packet[0] & 15) * 4 :]
                    if reply[0] == 0 and reply[4:].startswith(mark):
                        return True
    return False


def mirrors() -> list[str]:
    """Where apt connects anyway: its proxy, or else its sources."""
    settings = dict(re.findall(r'^(\S+) "(.*)";$', output("apt-config", "dump").lower(), re.MULTILINE))
    proxies = [settings.get(f"acquire::{name}::proxy") or os.environ.get(f"{name}_proxy") for name in ("http", "https")]
    urls = [proxy for proxy in proxies if proxy and "://" in proxy]
    if not urls:
        for url in output("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)").split():
            # Debian's cloud images name their mirrors in a file.
            listing = Path(urlsplit(url).path)
            urls += listing.read_text().split() if url.startswith("mirror+file:") and listing.is_file() else [url]
    return list(dict.fromkeys(found[0] for url in urls if (found := re.match(r"https?://[^/]+", url))))


def tcp_state(connection: socket.socket) -> tuple[int, int, int]:
    """The size of a full packet, the path's MTU as far as the kernel knows it, and the bytes acknowledged."""
    info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 128)
    segment, path, acknowledged = struct.unpack("=16xI40xI56xQ", info)
    return segment + 40 + (12 if info[5] & TCPI_OPT_TIMESTAMPS else 0), path, acknowledged


def delivers(connection: socket.socket, data: bytes) -> bool:
    wanted, deadline = tcp_state(connection)[2] + len(data), time.monotonic() + TCP_SECONDS
    connection.sendall(data)
    while tcp_state(connection)[2] < wanted:
        # A peer that hung up has not lost anything.
        if error := connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            raise OSError(error, os.strerror(error))
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True


def tcp_size(url: str) -> int:
    """The size of the packets that the peer acknowledged. Raises OSError if it cannot tell."""
    peer = urlsplit(url)
    host, secure = peer.hostname or "", peer.scheme == "https"
    address = socket.gethostbyname(host)
    if not may_contact(address):
        raise OSError(f"{host} is not across the network")
    with contextlib.ExitStack() as sockets:
        connection = socket.create_connection((address, peer.port or (443 if secure else 80)), TCP_SECONDS)
        sockets.enter_context(connection)
        connection.setsockopt(socket.IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if secure:
            connection = ssl.create_default_context().wrap_socket(connection, server_hostname=host)
            sockets.enter_context(connection)
        if not delivers(connection, f"OPTIONS * HTTP/1.1\r\nHost: {host}\r\n".encode()):
            raise OSError(f"{host} does not answer")
        size, path, _ = tcp_state(connection)
        # The request is never finished, so the server has nothing to do but acknowledge it.
        arrived = delivers(connection, (b"X-Padding: " + b"x" * 500 + b"\r\n") * (size // 500 + 1))
        size_now, path_now, _ = tcp_state(connection)
    # With tcp_mtu_probing the kernel gets through by itself, in smaller packets and after a stall.
    if not arrived or (size_now < size and path_now == path):
        raise Fault(f"{host} acknowledges small packets, but those of {size} bytes vanish. Lower network.mtu.")
    return size_now if path_now < path else size


def prove(mtu: int, gateway: str | None, sure: int) -> tuple[list[str], str]:
    """What was proved, and any doubt that is left."""
    proofs, tcp_proved = [], 0
    for url in mirrors()[:MIRRORS_TRIED]:
        with contextlib.suppress(OSError, ValueError):
            tcp_proved = tcp_size(url)
            limit = "" if tcp_proved >= mtu else ", the most that it and its path take"
            proofs.append(f"{urlsplit(url).hostname} acknowledged {tcp_proved} bytes unfragmented{limit}")
            break
    if gateway and may_contact(gateway) and echoes(gateway, 64):
        if echoes(gateway, mtu):
            proofs.insert(0, f"the gateway echoed {mtu} bytes unfragmented")
        elif tcp_proved < mtu:
            if sure < mtu and echoes(gateway, sure):
                return proofs, f"the gateway echoes {sure} bytes but not {mtu}, which it may forward all the same"
            raise Fault(f"the gateway echoes small packets, but none of {mtu} bytes. Lower network.mtu.")
    return proofs, ""


def docker_excuse() -> str:
    if output("systemctl", "is-active", "docker.service").strip() != "active":
        return "docker.service is not running, and gpurig sets up no other Docker"
    return DOCKER_NOTE.read_text().strip() if DOCKER_NOTE.exists() else ""


def check(asked: str, sure: str = "") -> tuple[str, str]:
    routes = [route for route in ip("route", "show", "default") if "dev" in route]
    if not routes:
        return "not verified", "there is no default route"
    interface, mtus = routes[0]["dev"], {link["ifname"]: link["mtu"] for link in ip("link", "show")}
    mtu = mtus[interface]
    if asked and mtu != int(asked):
        raise Fault(f"{interface} has the MTU {mtu}, not {asked}: something changed it after the mtu step.")
    status, facts = "passed", [f"{interface} has {mtu}"]
    if bridge := mtus.get("docker0"):
        facts.append(f"docker0 has {bridge}")
        if bridge > mtu or (asked and bridge != mtu):
            if not (excuse := docker_excuse()):
                raise Fault(f"docker0 has the MTU {bridge}, but {interface} has {mtu}. Restart Docker.")
            status = "not verified"
            facts.append(excuse)
    proofs, doubt = prove(mtu, routes[0].get("gateway"), int(sure or mtu))
    if doubt:
        return "not verified", "; ".join([*facts, *proofs, doubt])
    if proofs:
        return status, "; ".join(facts + proofs)
    return "not verified", "; ".join([*facts, "neither the gateway nor a package mirror answers"])


if __name__ == "__main__":
    try:
        print("check|{}|mtu|{}".format(*check(*sys.argv[1:])))
    except Fault as fault:
        sys.exit(str(fault))
