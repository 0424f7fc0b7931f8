"""Names of cloud resources. They must never change, because a kept disk is found again by its name."""

import hashlib
import re
import secrets
from typing import Self

_MAX_STACK_CHARACTERS = 40
NODE_MARK = "--"
# The type of the component that holds a worker's resources. It tells the nodes apart in the state.
NODE_TYPE = "gpurig:index:Node"
# Ends the URNs of the old machine's resources during a move. States store it, so it must never change.
ASIDE_MARK = "~former"
# A three-digit rank would make the longest data disk name exceed GCP's 63 characters.
MAX_NODES = 100
# The label, or on AWS the tag, that holds a deployment's identity. Deployed resources carry it, so never change it.
OWNER_LABEL = "gpurig-owner"
# The only step that belongs to no node's Bootstrap.
ACROSS_NODES = "cluster-verify"


def new_project_name(folder: str) -> str:
    """Returns a Pulumi project name that no other project has."""
    return "-".join(filter(None, ("gpurig", _plain(folder), secrets.token_hex(4))))


def is_unique_project(name: str) -> bool:
    """Returns whether `new_project_name` made the name. Many projects may share any other, such as `gpurig`."""
    return bool(re.fullmatch(r"gpurig(-[-a-z0-9]+)?-[0-9a-f]{8}", name))


class StackName(str):
    """A stack's name as users type it. It also records its Pulumi project, if that project's name is unique."""

    project: str | None

    def __new__(cls, name: str, project: str | None = None) -> Self:
        self = super().__new__(cls, name)
        self.project = project if project and is_unique_project(project) else None
        return self

    @classmethod
    def from_key(cls, key: str) -> Self:
        name, _, project = key.rpartition("@")
        return cls(name, project) if name and is_unique_project(project) else cls(key)


class MachineName(str):
    """The name of a program's machine as users type it: STACK/NAME. Its resources are named after `planned`."""

    # PROJECT/STACK/NAME.
    planned: str

    @classmethod
    def of(cls, typed: str, planned: str) -> Self:
        self = cls(typed)
        self.planned = planned
        return self


def project_of(stack: str) -> str | None:
    return stack.project if isinstance(stack, StackName) else None


def key_of(stack: str) -> str:
    """Returns a plain string that distinguishes the stack from another project's stack of the same name."""
    return f"{stack}@{project}" if (project := project_of(stack)) else str(stack)


def resource_name(stack: str) -> str:
    """Returns a name that GCP accepts. It ends in a hash of the stack's key if it cannot contain the key verbatim."""
    if isinstance(stack, MachineName):
        stack = stack.planned
    plain, key = _plain(stack), key_of(stack)
    if plain == key:
        return f"gpurig-{plain}"
    return f"gpurig-{plain}-{hashlib.sha256(key.encode()).hexdigest()[:6]}"


def _plain(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", name.lower())[:_MAX_STACK_CHARACTERS].strip("-")


def node_name(name: str, rank: int) -> str:
    """Returns a node's name, which cannot clash with another stack's: `resource_name` has no double hyphen."""
    # The first node keeps the stack's own name, so that adding nodes does not replace it.
    return f"{name}{NODE_MARK}{rank}" if rank else name


def alternate_name(name: str) -> str:
    """Returns the name of a network, rule, address or key after an odd number of moves, within GCP's 63 characters."""
    short = name if len(name) <= 59 else name[:53] + hashlib.sha256(name.encode()).hexdigest()[:6]
    return f"{short}{NODE_MARK}mv"


def host_node_name(name: str, address: str, port: int | None) -> str:
    """Returns a name based on the address, not the rank, so that removing a host does not rename later hosts."""
    return f"{name}{NODE_MARK}h{hashlib.sha256(f'{address.lower()}:{port}'.encode()).hexdigest()[:8]}"


def node_host(rank: int) -> str:
    """Returns the host name by which a cluster's other nodes reach this node."""
    return f"gpurig-node{rank}"


def vm_name(node: str) -> str:
    """Returns a VM's name. GCP names a boot disk after its VM, so stack X-data would boot from stack X's data disk."""
    return f"{node}{NODE_MARK}vm" if node.endswith("-data") else node


def data_disk_name(stack: str, rank: int = 0) -> str:
    return f"{node_name(resource_name(stack), rank)}-data"
