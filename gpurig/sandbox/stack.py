"""The guests and data disks of a `cloud: sandbox` stack. Pulumi runs this module to apply or remove them."""

import json
import os
import sys
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel

from gpurig.base import paths
from gpurig.base.names import MAX_NODES, StackName, data_disk_name, node_name, resource_name
from gpurig.base.problems import Problem, Refused, refuse
from gpurig.config.defaults import guest_system
from gpurig.plan import LOGIN_USER
from gpurig.plan.facts import DiskFacts, Facts
from gpurig.sandbox import baked, host
from gpurig.sandbox.guest import Description, Guest, Link, free_port, grow_disk
from gpurig.sandbox.image import is_built
from gpurig.spec import Backend, Machine

# Makes a new guest a container. It is not in the request, so that growing a cluster does not update the first guest.
IN_CLUSTER_VARIABLE = "GPURIG_IN_CLUSTER"
# The offset of the superblock's s_mkfs_time within the disk.
_EXT4_MKFS_TIME = 1024 + 0x108


class GuestRequest(BaseModel):
    stack: str
    backend: Backend
    public_key: str
    boot_gb: int
    data_gb: int | None
    mtu: int
    image: str | None = None
    rank: int = 0
    system: str = "debian-12"

    def as_json(self) -> str:
        # Defaults are omitted because earlier releases lacked those fields, and Pulumi would see a change.
        return self.model_dump_json(exclude_defaults=True)


class Membership(BaseModel):
    stack: str
    rank: int


def guest_of(stack: str, rank: int = 0) -> Guest:
    return Guest(paths.home() / "guests" / node_name(resource_name(stack), rank))


def disk_of(stack: str, rank: int = 0) -> Path:
    return paths.home() / "disks" / f"{data_disk_name(stack, rank)}.img"


def ranks_of(stack: str) -> list[int]:
    """Returns the ranks of the head, and of every node that has a guest or a kept disk."""
    return [0, *(n for n in range(1, MAX_NODES) if guest_of(stack, n).folder.exists() or disk_of(stack, n).exists())]


def guests_of(stack: str) -> dict[int, Guest]:
    """Returns the stack's existing guests, by rank."""
    return {rank: guest for rank in ranks_of(stack) if (guest := guest_of(stack, rank)).exists}


def link_of(stack: str, rank: int) -> Link:
    return Link(name=str(guest_of(stack).folder), address=f"10.77.0.{10 + rank}")


def look_up(stack: str) -> Facts:
    return _node_facts(stack, 0)._replace(workers={rank: _node_facts(stack, rank) for rank in ranks_of(stack)[1:]})


def _node_facts(stack: str, rank: int) -> Facts:
    disk, guest = disk_of(stack, rank), guest_of(stack, rank)
    found = (_disk_facts(disk, guest.exists),) if disk.exists() else ()
    return Facts(data_disks=found, has_guest=guest.exists, vm_stopped=guest.exists and not guest.supervisor())


def _disk_facts(disk: Path, attached: bool) -> DiskFacts:
    with disk.open("rb") as file:
        formatted = int.from_bytes(os.pread(file.fileno(), 4, _EXT4_MKFS_TIME), "little")
    created = datetime.fromtimestamp(formatted, UTC).isoformat() if formatted else None
    return DiskFacts(str(disk), None, disk.stat().st_size >> 30, attached, True, created=created)


def image_for(stack: str, wanted: str | None, rank: int = 0) -> tuple[str | None, Problem | None]:
    """Returns the baked image that the guest has or will get, and a warning if that is not the wanted image."""
    guest, image = guest_of(stack, rank), None
    if guest.exists:
        image = root.parent.name if (root := guest.description.baked) else None
    elif baked.root_of(wanted):
        image = wanted
    if wanted in (None, image):
        return image, None
    if baked.root_of(wanted):
        message, fix = f"The guest was not made from {wanted}.", f"`gpurig down {stack}` and `up` recreate it."
        return image, Problem("warning", "not-as-deployed", "machine.image", message, fix)
    message = f"There is no image {wanted} in {baked.folder_of('')}, so the sandbox does not use this."
    return image, Problem("warning", "not-found", "machine.image", message, "`gpurig bake` makes one.")


def image_notice(stack: str, machine: Machine) -> str:
    """Returns a sentence to append if a base image must be built for the stack's guest, and otherwise nothing."""
    is_ready = guest_of(stack).exists or baked.root_of(machine.image) or is_built(guest_system(machine.os))
    return "" if is_ready else " Building its image takes a minute the first time."


def apply(request: GuestRequest) -> dict[str, object]:
    backend = "nspawn" if os.environ.get(IN_CLUSTER_VARIABLE) else request.backend
    host.prepare(backend)
    stack = StackName.from_key(request.stack)
    guest = guest_of(stack, request.rank)
    disk = disk_of(stack, request.rank) if request.data_gb else None
    if guest.exists and guest.description.public_key != request.public_key:
        fix = f"Run `gpurig down {stack}` first."
        raise refuse("not-owner", "sandbox", "This guest belongs to another Pulumi state.", fix)
    grown = grow_disk(disk, request.data_gb) if disk and request.data_gb else False
    if not guest.exists:
        guest.create(
            Description(
                runtime=host.choose_runtime(backend),
                system=request.system,
                port=free_port(),
                user=LOGIN_USER,
                public_key=request.public_key,
                boot_gb=request.boot_gb,
                mtu=request.mtu,
                data_disk=disk,
                baked=baked.root_of(request.image),
            )
        )
    wanted = guest.description.model_copy(update={"data_disk": disk, "mtu": request.mtu})
    if grown or wanted != guest.description:
        guest.stop()
        guest.describe(wanted)
    guest.start()
    return {"id": wanted.id, "address": wanted.address, "port": wanted.port, "hostKey": guest.host_key}


def main(action: str) -> None:
    text = sys.stdin.read()
    node = Membership.model_validate({"rank": 0} | json.loads(text))
    stack = StackName.from_key(node.stack)
    guest = guest_of(stack, node.rank)
    try:
        if action == "remove":
            guest.remove()
        elif action == "join":
            guest.join(link_of(stack, node.rank))
        elif action == "leave":
            if guest.exists:
                guest.join(None)
        else:
            print(json.dumps(apply(GuestRequest.model_validate_json(text))))
    except Refused as refused:
        sys.exit(refused.handed_over())


if __name__ == "__main__":
    main(sys.argv[1])
