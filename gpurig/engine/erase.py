"""Deletes a stack's kept data disks, or labels their owner. A side stack does it: the real one always retains them."""

from collections.abc import Sequence

from pulumi import automation

from gpurig.clouds import providers
from gpurig.engine.calls import Say
from gpurig.engine.throwaway import throwaway_stack
from gpurig.plan.facts import DiskFacts
from gpurig.state.account import Account, record_account
from gpurig.state.target import Kind, Target


def erase_disks(
    target: Target, provider_config: automation.ConfigMap, disks: Sequence[DiskFacts], say: Say | None = None
) -> int:
    """Deletes the disks, and returns how many were deleted."""
    if not disks:
        return 0
    with throwaway_stack(target, target.cloud.name, "erase", _config_for(disks), provider_config) as stack:
        found = (stack.up(show_secrets=False).summary.resource_changes or {}).get(automation.OpType.IMPORT, 0)
        if found:
            stack.destroy(on_output=say, color="never", suppress_progress=True, show_secrets=False)
        return found


def mark_disks(target: Target, provider_config: automation.ConfigMap, disks: Sequence[DiskFacts], owner: str) -> None:
    if not (disks := [disk for disk in disks if disk.owner != owner]):
        return
    if target.kind == Kind.BACKEND:
        # This project now pays for the disks, and there may be no later update to record the account.
        plain = {key: entry.value for key, entry in provider_config.items() if not entry.secret}
        record_account(target.project_name, Account(target.cloud.name, plain, is_stand_in=target.is_local))
    config = _config_for(disks) | {"gpurig:owner": owner}
    with throwaway_stack(target, target.cloud.name, "erase", config, provider_config) as stack:
        for _ in range(providers()[target.cloud.name].updates_to_label):
            stack.up(show_secrets=False)


def _config_for(disks: Sequence[DiskFacts]) -> dict[str, object]:
    return {"gpurig:zones": [str(disk.zone) for disk in disks], "gpurig:only": [disk.id for disk in disks]}
