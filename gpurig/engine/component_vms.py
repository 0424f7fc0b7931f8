"""Reads and starts the VMs of a program's machine. Neither runs the program, nor writes to its state."""

import json
import secrets
import sys
import tempfile
import time
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from pulumi import automation

from gpurig.base import paths
from gpurig.base.problems import Problem, Refused, refuse
from gpurig.clouds import providers
from gpurig.clouds.api_calls import CloudApiError
from gpurig.clouds.provider import RecordedVm
from gpurig.engine.calls import Say
from gpurig.engine.workspace import local_workspace
from gpurig.rehearsal.cloud import StandInCloud
from gpurig.rehearsal.plugins import STAND_INS
from gpurig.state import State, pulumi_errors
from gpurig.state.component import Component, with_providers
from gpurig.state.holdings import recorded_cloud, recorded_vm, recorded_vms
from gpurig.state.local_state import private_backend_environment
from gpurig.state.nodes import in_parallel
from gpurig.state.placement import provider_settings, with_account_guard
from gpurig.state.target import Target

# How long a VM gets to finish stopping, and then to start.
WAIT_SECONDS, POLL_SECONDS = 600, 5.0
# What a resource needs to be read without its parents and dependencies.
_KEPT = ("urn", "type", "custom", "id", "inputs", "outputs", "provider", "additionalSecretOutputs")


def settings_of(component: Component) -> dict[str, str]:
    """Returns the settings of the provider that made the VMs, with its credentials."""
    vms, cloud = _only_vms(component), str(recorded_cloud(component.state))
    return provider_settings(vms, cloud) | provider_settings(vms, cloud, secret=True)


def refreshed(component: Component) -> State:
    """Returns the state with its VMs as they are now. Pulumi refreshes a copy that lists nothing but them."""
    if not (vms := _only_vms(component)).resources:
        return component.state
    project, stack, _ = component.name.planned.split("/", 2)
    with tempfile.TemporaryDirectory(prefix="gpurig-") as name:
        folder = Path(name)
        settings = {"name": project, "runtime": {"name": "python", "options": {"virtualenv": sys.prefix}}}
        (folder / "Pulumi.yaml").write_text(json.dumps(settings | _plugins_of(component)), encoding="utf-8")
        workspace = local_workspace(folder, private_backend_environment(folder, secrets.token_hex()))
        copy = automation.Stack.create(stack, workspace)
        encryption = {"type": "passphrase", "state": {"salt": workspace.stack_settings(stack).encryption_salt}}
        copy.import_stack(automation.Deployment(3, vms.deployment | {"secrets_providers": encryption}))
        copy.refresh(show_secrets=False)
        return with_vms_from(component.state, State.of(copy))


def with_vms_from(state: State, now: State) -> State:
    """Returns the state with each VM's outputs from `now`. Drops a VM that is gone, or is another of the same name."""
    found, kinds = {one["urn"]: one for one in now.resources}, [cloud.vm for cloud in providers().values()]

    def identity(resource: dict[str, Any] | None) -> str | None:
        return vm.id if resource and (vm := recorded_vm(State({"resources": [resource]}))) else None

    left = (
        one for one in state.resources if one["type"] not in kinds or identity(one) == identity(found.get(one["urn"]))
    )
    resources = [one | {"outputs": found[one["urn"]]["outputs"]} if one["urn"] in found else one for one in left]
    return State({"resources": resources})


def start(target: Target, component: Component, say: Say) -> int:
    """Starts the stopped VMs through the cloud's API, and returns their number once they run."""
    vms = _settled(target, component, say)
    if len(vms) < len(component.state.nodes):
        message = "The machine is gone." if len(component.state.nodes) == 1 else "A node's machine is gone."
        raise refuse("no-machine", target.name, message, f"`{target.restore_command}` makes a new one.")
    stopped = {rank: vm for rank, vm in vms.items() if vm.power == "stopped"}
    settings, is_stand_in = settings_of(component), target.is_stand_in(component.state)

    def start_node(rank: int) -> Problem | None:
        try:
            if is_stand_in:
                _start_stand_in(stopped[rank], settings)
            else:
                providers()[stopped[rank].cloud].start(stopped[rank], settings, WAIT_SECONDS)
        except CloudApiError as error:
            return _not_started(target, f"node {rank}" if len(vms) > 1 else target.name, str(error))
        return None

    if failures := [problem for problem in in_parallel(start_node, list(stopped)) if problem]:
        if len(failures) < len(vms):
            fix = f"`gpurig stop {target.arguments}` stops them."
            failures.append(
                Problem("warning", "still-billed", target.name, "The other nodes run, and are billed.", fix)
            )
        raise Refused(failures)
    return len(stopped)


def _settled(target: Target, component: Component, say: Say) -> dict[int, RecordedVm]:
    """Returns the VMs by rank, once none is in the middle of stopping."""
    deadline = None
    while True:
        vms = recorded_vms(refreshed(component))
        if all(vm.power != "stopping" for vm in vms.values()):
            return vms
        if deadline is None:
            say("Waiting for the machine to finish stopping.")
            deadline = time.monotonic() + WAIT_SECONDS
        elif time.monotonic() > deadline:
            raise refuse("busy", target.name, "The cloud is still stopping the machine.", "Try again later.")
        time.sleep(POLL_SECONDS)


def _not_started(target: Target, path: str, error: str) -> Problem:
    message = f"The machine was not started: {error.rstrip('.')}."
    if pulumi_errors.is_stock_out(error):
        return Problem("error", "stock-out", path, message, "Try again later.")
    if pulumi_errors.is_over_quota(error):
        return Problem("error", "quota", path, message, "Ask for more; docs/planning.md#quota says how.")
    fix = f"`gpurig status {target.arguments}` shows its state. The cloud's console can start it too."
    return Problem("error", "cloud-error", path, message, fix)


def _start_stand_in(vm: RecordedVm, settings: dict[str, str]) -> None:
    from gpurig.rehearsal.server import ProviderError  # loads gRPC

    if not (folder := paths.stand_in_cloud_folder(vm.cloud)):
        raise CloudApiError("it is a stand-in, whose provider is not on PATH")
    stand_in = resolve_name(STAND_INS[vm.cloud])(StandInCloud(folder))
    try:
        stand_in.configure({key.partition(":")[2]: value for key, value in settings.items()})
        stand_in.start(vm)
    except ProviderError as error:
        raise CloudApiError(" ".join(str(error).split())) from None


def _only_vms(component: Component) -> State:
    """Returns the VMs and their providers, in a form that works outside the program's folder and state."""
    vms = [vm for cloud in providers().values() for vm in component.state.of_type(cloud.vm)]
    listed = with_providers(component.state, [vm for vm in vms if not vm.get("pendingReplacement")]).resources
    alone = [{key: one[key] for key in _KEPT if key in one} for one in listed]
    for cloud in providers().values():
        for one in (one for one in alone if one["type"] == f"pulumi:providers:{cloud.name}"):
            one["inputs"] = cloud.with_full_paths(one.get("inputs") or {}, component.program.work_folder)
    state = State({"resources": alone})
    # With another account's credentials, a refresh would find nothing, and a running VM would seem to be gone.
    return State(with_account_guard(state) or state.deployment)


def _plugins_of(component: Component) -> dict[str, Any]:
    """Returns the program's own choice of provider plugins, if it makes one."""
    named = (component.program.settings.get("plugins") or {}).get("providers") or []
    found = [one | {"path": str(component.program.folder / one["path"])} for one in named]
    return {"plugins": {"providers": found}} if found else {}
