"""Asks a service on this machine's loopback whether it is healthy."""

import contextlib
import http.client
import socket
from typing import Optional, Tuple

# The firewall rule in steps/service.sh tells a health check from a request by this time to live.
HOPS = 33
_SECONDS = 5
_LOOPBACKS = (
    (socket.AF_INET, "127.0.0.1", socket.IPPROTO_IP, socket.IP_TTL),
    (socket.AF_INET6, "::1", socket.IPPROTO_IPV6, socket.IPV6_UNICAST_HOPS),
)


def connect(port: int) -> Optional[socket.socket]:
    for family, address, level, option in _LOOPBACKS:
        with contextlib.suppress(OSError), socket.socket(family) as client:
            client.setsockopt(level, option, HOPS)
            client.settimeout(_SECONDS)
            client.connect((address, port))
            return client.dup()
    return None


def check(port: int, path: Optional[str]) -> Tuple[bool, str]:
    """Returns whether it is healthy, and what was seen."""
    client = connect(port)
    if client is None:
        return False, f"nothing listens on port {port}"
    with client:
        if not path:
            return True, f"port {port} is open"
        connection, asked = http.client.HTTPConnection("localhost", port), f"GET {path} on port {port}"
        connection.sock = client
        try:
            connection.request("GET", path, headers={"Connection": "close"})
            with connection.getresponse() as reply:
                # A server logs an error if its client leaves early.
                with contextlib.suppress(OSError, http.client.HTTPException):
                    reply.read(1 << 16)
                return 200 <= reply.status < 400, f"{asked} answers {reply.status}"
        except socket.timeout:
            return False, f"{asked} gets no answer in {_SECONDS} seconds"
        except (OSError, http.client.HTTPException):
            return False, f"{asked} gets no HTTP answer"
