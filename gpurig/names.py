"""Names of cloud resources. They are a contract: a kept disk is found again by its name."""

import hashlib
import re

_MAX_STACK_CHARACTERS = 40
NODE_MARK = "--"
# Of the component that holds a worker, by which the state tells the nodes apart.
NODE_TYPE = "gpurig:index:Node"
# With a third digit, the longest name of a data disk would pass GCP's 63 characters.
MAX_NODES = 100


def resource_name(stack: str) -> str:
    """A name that GCP accepts and that no other stack's name leads to."""
    plain = re.sub(r"[^a-z0-9]+", "-", stack.lower())[:_MAX_STACK_CHARACTERS].strip("-")
    if plain == stack:
        return f"gpurig-{plain}"
    return f"gpurig-{plain}-{hashlib.sha256(stack.encode()).hexdigest()[:6]}"


def node_name(name: str, rank: int) -> str:
    """The first node keeps the stack's own name, so that it outlasts growing. No stack's name has a double hyphen."""
    return f"{name}{NODE_MARK}{rank}" if rank else name


def host_node_name(name: str, address: str, port: int | None) -> str:
    """By address and not by rank, so that taking a host out of the list leaves those after it alone."""
    return f"{name}{NODE_MARK}h{hashlib.sha256(f'{address.lower()}:{port}'.encode()).hexdigest()[:8]}"


def node_host(rank: int) -> str:
    """What resolves between a cluster's nodes."""
    return f"gpurig-node{rank}"


def data_disk_name(stack: str, rank: int = 0) -> str:
    return f"{node_name(resource_name(stack), rank)}-data"
