# ruff: noqa: UP006, UP035
"""A job's place in its cluster, and the variables that tell it to torchrun and TensorFlow."""

import errno
import json
from pathlib import Path
from typing import Any, Dict

from .peers import listening_on
from .records import Refusal

# From torchrun's default up to below the ports that Linux hands out. Each job has three in a row: torchrun's,
# TensorFlow's, and the supervisors' own.
_FIRST_PORT, _SLOTS = 29500, 1000


def place_of(prefix: Path, wanted: Dict[str, Any]) -> Dict[str, Any]:
    """`wanted` holds the rank and size that the stack's state has, the token, and for a worker the head's port."""
    try:
        known = json.loads((prefix / "cluster.json").read_text())
    except (FileNotFoundError, ValueError):
        known = {}
    if (known.get("format"), known.get("rank"), len(known.get("nodes", ()))) != (1, wanted["rank"], wanted["size"]):
        message = f"It has not been set up as one of {wanted['size']} nodes."
        raise Refusal("machine", message, "Run `gpurig up` to its end, or choose one node with --node.")
    addresses = [node["address"] for node in known["nodes"]]
    return {
        **{key: known[key] for key in ("rank", "gpus", "interface")},
        "addresses": addresses,
        "token": wanted["token"],
        "port": wanted["port"] or _free_port(addresses[0], wanted["number"]),
    }


def _free_port(address: str, number: int) -> int:
    """Goes by the job's number, since an earlier job may not have opened its ports yet."""
    for slot in range(number - 1, number - 1 + _SLOTS):
        first = _FIRST_PORT + slot % _SLOTS * 3
        try:
            for port in range(first, first + 3):
                listening_on(address, port).close()
            return first + 2
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise Refusal("machine", f"It cannot listen on {address}: {error}.", "Run `gpurig up`.") from None
    raise Refusal("machine", f"No port is free from {_FIRST_PORT} on.", "")


def variables_for(place: Dict[str, Any]) -> Dict[str, str]:
    """torchrun reads the default of each --some-option from PET_SOME_OPTION."""
    addresses, rank = place["addresses"], place["rank"]
    launch = {
        "NNODES": len(addresses),
        "NODE_RANK": rank,
        "NPROC_PER_NODE": place["gpus"] or 1,
        "MASTER_ADDR": addresses[0],
        "MASTER_PORT": place["port"] - 2,
    }
    workers = [f"{address}:{place['port'] - 1}" for address in addresses]
    return {
        **{prefix + name: str(value) for prefix in ("", "PET_") for name, value in launch.items()},
        "TF_CONFIG": json.dumps({"cluster": {"worker": workers}, "task": {"type": "worker", "index": rank}}),
        # Gloo would take whatever the host's own name resolves to, which is often loopback.
        "GLOO_SOCKET_IFNAME": place["interface"],
    }
