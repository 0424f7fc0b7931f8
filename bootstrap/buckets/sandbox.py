"""Asks the computer that runs this sandbox guest for a bucket. gpurig/sandbox/bucket_server.py answers."""

from __future__ import annotations

import json
import socket

from .mount import Mount

# In a container this is the guest's own address, and QEMU answers for it. Neither passes it on to a network.
ADDRESS, S3_PORT, KEY_PORT = "10.0.2.100", 29900, 29901
# The first request may have to download the server.
_SECONDS = 600


def ask(mount: Mount) -> dict[str, str]:
    """Returns the `key` and `secret` for the bucket, and its `folder` on that computer, which this creates."""
    request = {"name": mount.name, "prefix": mount.prefix, "writable": mount.writable}
    try:
        with socket.create_connection((ADDRESS, KEY_PORT), timeout=10) as connection:
            connection.settimeout(_SECONDS)
            connection.sendall(json.dumps(request).encode() + b"\n")
            with connection.makefile("rb") as replies:
                reply = dict(json.loads(replies.readline()))
    except (OSError, ValueError):
        fix = "Run `gpurig stop`, and then `gpurig up`."
        raise mount.error(f"The sandbox's bucket server does not answer. {fix}") from None
    if "error" in reply:
        raise mount.error(reply["error"])
    return reply
