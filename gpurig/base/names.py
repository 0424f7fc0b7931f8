"""Names of cloud resources. They are a contract: a kept disk is found again by its name."""

import hashlib
import re
import secrets
from typing import Self

_MAX_STACK_CHARACTERS = 40
NODE_MARK = "--"
# Of the component that holds a worker, by which the state tells the nodes apart.
NODE_TYPE = "gpurig:index:Node"
# Ends the URNs of the old machine's resources during a move. A contract.
ASIDE_MARK = "~former"
# With a third digit, the longest name of a data disk would pass GCP's 63 characters.
MAX_NODES = 100


def new_project_name(folder: str) -> str:
    """A Pulumi name that no other project has."""
    return "-".join(filter(None, ("gpurig", _plain(folder), secrets.token_hex(4))))


def is_unique_project(name: str) -> bool:
    """Whether it came from `new_project_name`. Any other, such as `gpurig`, may be that of many projects."""
    return bool(re.fullmatch(r"gpurig(-[-a-z0-9]+)?-[0-9a-f]{8}", name))


class StackName(str):
    """Reads as the name that users type, and knows its Pulumi project where that has a unique name."""

    project: str | None

    def __new__(cls, name: str, project: str | None = None) -> Self:
        self = super().__new__(cls, name)
        self.project = project if project and is_unique_project(project) else None
        return self

    @classmethod
    def from_key(cls, key: str) -> Self:
        name, _, project = key.rpartition("@")
        return cls(name, project) if name and is_unique_project(project) else cls(key)


def project_of(stack: str) -> str | None:
    return stack.project if isinstance(stack, StackName) else None


def key_of(stack: str) -> str:
    """Tells the stack from another project's of the same name, where plain text is needed."""
    return f"{stack}@{project}" if (project := project_of(stack)) else str(stack)


def resource_name(stack: str) -> str:
    """A name that GCP accepts. Where it cannot spell out the stack's key, it ends in a hash of that."""
    plain, key = _plain(stack), key_of(stack)
    if plain == key:
        return f"gpurig-{plain}"
    return f"gpurig-{plain}-{hashlib.sha256(key.encode()).hexdigest()[:6]}"


def _plain(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", name.lower())[:_MAX_STACK_CHARACTERS].strip("-")


def node_name(name: str, rank: int) -> str:
    """The first node keeps the stack's own name, so that it outlasts growing. No stack's name has a double hyphen."""
    return f"{name}{NODE_MARK}{rank}" if rank else name


def other_name(name: str) -> str:
    """Of a network, a rule, an address or a key, after an odd number of moves. GCP allows 63 characters."""
    short = name if len(name) <= 59 else name[:53] + hashlib.sha256(name.encode()).hexdigest()[:6]
    return f"{short}{NODE_MARK}mv"


def host_node_name(name: str, address: str, port: int | None) -> str:
    """By address and not by rank, so that taking a host out of the list leaves those after it alone."""
    return f"{name}{NODE_MARK}h{hashlib.sha256(f'{address.lower()}:{port}'.encode()).hexdigest()[:8]}"


def node_host(rank: int) -> str:
    """What resolves between a cluster's nodes."""
    return f"gpurig-node{rank}"


def vm_name(node: str) -> str:
    """GCP names a boot disk after its VM, and would boot stack X-data from the data disk of stack X."""
    return f"{node}{NODE_MARK}vm" if node.endswith("-data") else node


def data_disk_name(stack: str, rank: int = 0) -> str:
    return f"{node_name(resource_name(stack), rank)}-data"


# The label, or on AWS the tag, that holds a deployment's identity. A contract.
OWNER_LABEL = "gpurig-owner"


# The one step that belongs to no node's Bootstrap.
ACROSS_NODES = "cluster-verify"
