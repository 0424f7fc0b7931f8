"""Separates what a stack's own status already counts from the other billed resources. All functions are pure."""

from collections.abc import Sequence

from gpurig.base.names import node_name, resource_name
from gpurig.clouds.inventory import BOOT_DISK, Item
from gpurig.state.holdings import Billed


def names_of(stack: str) -> tuple[str, str]:
    """Returns the names that a stack's resources carry: its own, and that of a bake's helper."""
    from gpurig.planner.baking import helper_stack  # loads the planner, which only a cloud's status needs

    return resource_name(stack), resource_name(helper_stack(stack))


def counted(stack: str, billed: Sequence[Billed], items: Sequence[Item]) -> set[str]:
    """Returns the ids of the `items` that are among what the stack is `billed` for."""
    ids, listed = {one.id for one in billed}, {item.part_of for item in items}
    # A stack counts a VM that it found by name, though its state has another id for it, or none.
    for disk in (one for one in billed if one.what == BOOT_DISK and one.id not in listed):
        name = node_name(resource_name(stack), disk.node or 0)
        found = (item for item in items if item.part_of and item.made_for == name and disk.detail.endswith(item.place))
        if vm := next(found, None):
            ids.add(str(vm.part_of))
    return {item.id for item in items if item.id in ids or item.part_of in ids}
