"""Deletes a stack's kept data disks, or gives them an owner. The real state never holds them unretained."""

from collections.abc import Sequence

from pulumi import automation

from gpurig.clouds import providers
from gpurig.engine.calls import Say
from gpurig.engine.throwaway import throwaway_stack
from gpurig.plan.facts import FoundDisk
from gpurig.state.account import Account, note
from gpurig.state.target import Kind, Target


def erase_disks(
    target: Target, provider_config: automation.ConfigMap, disks: Sequence[FoundDisk], say: Say | None = None
) -> int:
    """Returns how many of them were deleted."""
    if not disks:
        return 0
    with throwaway_stack(target, target.cloud.name, "erase", _naming(disks), provider_config) as stack:
        found = (stack.up(show_secrets=False).summary.resource_changes or {}).get(automation.OpType.IMPORT, 0)
        if found:
            stack.destroy(on_output=say, color="never", suppress_progress=True, show_secrets=False)
        return found


def mark_disks(target: Target, provider_config: automation.ConfigMap, disks: Sequence[FoundDisk], owner: str) -> None:
    if not (disks := [disk for disk in disks if disk.owner != owner]):
        return
    if target.kind == Kind.BACKEND:
        # No update may follow to note it, and the disks now bill this project.
        plain = {key: entry.value for key, entry in provider_config.items() if not entry.secret}
        note(target.project_name, Account(target.cloud.name, plain, is_stand_in=target.is_local))
    config = _naming(disks) | {"gpurig:owner": owner}
    with throwaway_stack(target, target.cloud.name, "erase", config, provider_config) as stack:
        for _ in range(providers()[target.cloud.name].updates_to_label):
            stack.up(show_secrets=False)


def _naming(disks: Sequence[FoundDisk]) -> dict[str, object]:
    return {"gpurig:zones": [str(disk.zone) for disk in disks], "gpurig:only": [disk.id for disk in disks]}
