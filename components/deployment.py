"""What a program can learn about its own deployment. Pulumi does not hand it the state, so it asks the CLI."""

import os
from functools import cache
from pathlib import Path

import psutil
import pulumi

from gpurig.base import paths
from gpurig.base.names import StackName, resource_name
from gpurig.base.paths import stand_in_cloud_folder
from gpurig.base.problems import Refused, refuse
from gpurig.clouds import cloud_named
from gpurig.plan.facts import Facts
from gpurig.spec import Spec
from gpurig.state import State, origin, ownership, placement
from gpurig.state.account import Account, record_account
from gpurig.state.backend import SELF_MANAGED, Backend

from .pulumi_internals import is_secret_key, whole_config

# A CI runner may use a different folder each time.
_MAX_ORIGINS = 20


def this_stack() -> StackName:
    return StackName(pulumi.get_stack(), pulumi.get_project())


@cache
def running_cli() -> str | None:
    """Returns the Pulumi CLI that runs this program, or None under mocks and in an inline Automation API program."""
    return next((one.exe() for one in psutil.Process().parents() if one.name() in ("pulumi", "pulumi.exe")), None)


@cache
def _backend() -> Backend:
    organization = None if pulumi.get_organization() == SELF_MANAGED else pulumi.get_organization()
    return Backend(str(running_cli()), Path.cwd(), {}, pulumi.get_project(), pulumi.get_stack(), organization)


@cache
def last_state() -> State:
    """Returns the state after the last operation, with None for its secrets. It is empty without a CLI."""
    return _backend().state() if running_cli() else State({})


def _origin() -> Path:
    return paths.origin_of(Path(os.environ.get("GPURIG_STACK_FOLDER", "stacks")).resolve(), Path.cwd())


def origin_output() -> dict[str, list[str]]:
    origins = dict.fromkeys([str(_origin()), *placement.origins_of(last_state())])
    return {placement.ORIGIN_OUTPUT: list(origins)[:_MAX_ORIGINS]} if running_cli() else {}


def as_owner(stack: str, cloud: str, facts: Facts) -> Facts:
    """Returns the facts with this deployment's identity. Raises Refused if it would touch another's resources."""
    if not running_cli():
        return facts
    adopting, state = bool(os.environ.get(ownership.ADOPT_VARIABLE)), last_state()
    _require_same_name(stack, state)
    deployed = placement.place_of(state, resource_name(stack))
    wanted = placement.Place(cloud, facts.project, deployed.login if deployed else None)
    if problem := placement.place_conflict(stack, deployed, wanted):
        raise Refused([problem])
    if cloud_named(cloud).runs_local_guests:
        return _as_local_owner(stack, facts, adopting)
    claim = _backend().claim(state)
    problem = ownership.conflict(stack, facts, claim)
    # The update itself labels installations and the VMs in the state. `gpurig` has already labelled the rest.
    marks_itself = all(vm.id in claim.held for vm in ownership.vms_in(facts))
    if problem and not (adopting and marks_itself and ownership.own_disks(facts, claim) == ownership.disks_in(facts)):
        raise Refused([problem])
    return facts._replace(owner=claim.owner)


def _require_same_name(stack: str, state: State) -> None:
    """Raises Refused after `pulumi stack rename`, which would recreate everything, with an empty data disk."""
    before = state.nodes[0].name
    if "/" not in stack and placement.place_of(state) and before not in ("", resource_name(stack)):
        message = f"The stack or its project was renamed, but its machine and data disk are still named {before}."
        raise refuse("not-as-deployed", "machine", message, "Rename it back with `pulumi stack rename`.")


def _as_local_owner(stack: str, facts: Facts, adopting: bool) -> Facts:
    if not adopting:
        origin.require_local("sandbox", stack, _origin())
    if not pulumi.runtime.is_dry_run() and "/" not in stack:
        origin.claim_local("sandbox", stack, _origin())
    return facts


def note_account(spec: Spec) -> None:
    """Records on this computer which account an update goes to, so that `status` finds it once the stack is gone."""
    cloud = cloud_named(spec.machine.cloud)
    # `gpurig rehearse` stores its stand-in cloud with its state, so there is nothing to record.
    if not cloud.provider or pulumi.runtime.is_dry_run() or (spec.rehearsal and spec.rehearsal.as_guest):
        return
    name, plain = cloud.provider.name, {key: value for key, value in whole_config().items() if not is_secret_key(key)}
    if not cloud.missing_account(plain):
        record_account(
            pulumi.get_project(), Account(name, plain, is_stand_in=bool(spec.rehearsal or stand_in_cloud_folder(name)))
        )
