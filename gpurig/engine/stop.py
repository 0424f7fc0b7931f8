"""Stops every node by powering it off from within. That works with Local SSD too, which GCP's provider cannot stop."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import cast

from pulumi import automation

from gpurig.base.problems import Code, Problem, Refused, refuse
from gpurig.clouds import providers, vm_cloud
from gpurig.clouds.api_calls import CloudApiError, Settings
from gpurig.clouds.provider import RecordedVm
from gpurig.engine import component_vms
from gpurig.engine.calls import Say, cause_of
from gpurig.engine.present import refreshed_state, require_own
from gpurig.engine.uploads import Uploads
from gpurig.engine.workspace import config_values, open_with_state
from gpurig.machine import spending
from gpurig.machine.cluster_jobs import merge_job_lists
from gpurig.machine.jobs import Job, list_jobs
from gpurig.machine.last_known import LastKnown
from gpurig.machine.remembered import forget
from gpurig.machine.usage import MachineUsage, read_usage, run_with_timeout
from gpurig.remote.ssh import Access
from gpurig.sandbox import stack as sandbox
from gpurig.state import Node, State
from gpurig.state.holdings import Billed, Holding, billed_together, holdings, recorded_vm, recorded_vms
from gpurig.state.nodes import access_to, in_parallel, node_names
from gpurig.state.target import Kind, Target

# The power-off is delayed, so that the command's own status comes back first.
_POWER_OFF = "sudo -n systemd-run --quiet --on-active=1 --timer-property=AccuracySec=100ms systemctl poweroff"
# After this, a machine that has not powered off is stopped from outside.
SHUTDOWN_SECONDS = 180
# Machines with GPUs can take several minutes to be released.
STOP_SECONDS = 600
POLL_SECONDS = 5.0

# Takes descriptions of what would be lost, and raises Refused unless the user agrees.
Consent = Callable[[list[str]], None]


@dataclass(frozen=True)
class Stopped:
    was_running: bool
    # stopped or stopping; unknown where the cloud could not be asked.
    state: str = "stopped"
    billed: list[Billed] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    node_count: int = 1


def stop(target: Target, say: Say, consent: Consent) -> Stopped:
    forget(target)
    if target.kind == Kind.SANDBOX:
        return _stop_sandbox(target, say, consent)
    with open_with_state(target) as (stack, state):
        if state.of_type("gpurig:host:Machine") or (not target.can_power_off and not recorded_vm(state)):
            message = "gpurig does not start or stop an existing host."
            raise refuse("unsupported", "machine.cloud", message, "Switch it off yourself.")
        if not (stack or target.component):
            raise _no_machine(target)
        return CloudStop(stack, target, say).run(state, consent)


@dataclass
class CloudStop:
    # None for a program's machine.
    stack: automation.Stack | None
    target: Target
    say: Say
    # Why the provider could not ask the cloud. An expired login must not keep a machine running and billed.
    api_error: str | None = None

    def run(self, state: State, consent: Consent) -> Stopped:
        state = self._refreshed(state)
        if not self.target.component:
            require_own(self.target, state, "up")
        if not (vms := recorded_vms(state)):
            raise _no_machine(self.target)
        may_run = {rank for rank, vm in vms.items() if vm.power == "running" or self.api_error is not None}
        running = [node for node in state.nodes if node.rank in may_run]
        seen = _confirm_stop(self.target, state, running, self.say, consent)
        problems = Uploads(self.target, state, list(seen), self.say).before_stop()
        if running:
            told = in_parallel(lambda node: node.rank in seen and _powered_off(access_to(self.target, node)), running)
            ranks = [node.rank for node, was_told in zip(running, told, strict=True) if not was_told]
            self._stop_by_api(state, {rank: vms[rank] for rank in ranks}, "ssh cannot connect")
            self.say("The nodes are shutting down." if len(state.nodes) > 1 else "The machine is shutting down.")
        after = self._wait_until_stopped(state) if running or _power_of(state) == "stopping" else state
        boots = {rank: usage.boots for rank, usage in seen.items() if usage.boots}
        runs = {rank: [*own[:-1], (own[-1][0], time.time())] for rank, own in boots.items()}
        cloud, held = next(iter(vms.values())).cloud, _as_stopped(state)
        with suppress(OSError, Refused):
            spending.record_nodes(self.target, cloud, [(one, runs.get(one.rank, [])) for one in held])
        left = billed_together(cloud, _as_stopped(after))
        if self.api_error is not None:
            message = f"The machine was told to stop, but the cloud could not be asked whether it has: {self.api_error}"
            return Stopped(True, "unknown", left, [*problems, self._warning("not-checked", message)], len(vms))
        is_spot = any(one.facts.vm and one.facts.vm.settings.get("provisioning") == "spot" for one in held)
        if len(running) < len(vms) and providers()[cloud].restarts_spot and is_spot:
            message = "interrupted this spot instance, it starts it again when it has capacity."
            problems.append(self._warning("limitation", f"If {vm_cloud(cloud).title} {message}"))
        return Stopped(bool(running), _power_of(after), left, problems, len(vms))

    def _warning(self, code: Code, message: str) -> Problem:
        fix = f"Check with `gpurig status {self.target.arguments}`."
        return Problem("warning", code, self.target.name, message, fix)

    def _read(self) -> State:
        if self.target.component:
            return component_vms.refreshed(self.target.component)
        return refreshed_state(cast(automation.Stack, self.stack), self.target, self.say)

    def _settings(self) -> Settings:
        if self.target.component:
            return component_vms.settings_of(self.target.component)
        return config_values(cast(automation.Stack, self.stack).get_all_config())

    def _refreshed(self, state: State) -> State:
        try:
            state, self.api_error = self._read(), None
        except automation.ConcurrentUpdateError:
            message = "Another run is changing the stack."
            raise refuse("busy", self.target.name, message, "Wait for it to end.") from None
        except automation.CommandError as error:
            self.api_error = cause_of(error)
        return state

    def _wait_until_stopped(self, state: State) -> State:
        began, has_forced = time.monotonic(), False
        while self.api_error is None:
            time.sleep(POLL_SECONDS / 5 if self.target.is_stand_in(state) else POLL_SECONDS)
            state = self._refreshed(state)
            running = {rank: vm for rank, vm in recorded_vms(state).items() if vm.power == "running"}
            waited = time.monotonic() - began
            if _power_of(state) == "stopped" or (not running and waited > STOP_SECONDS):
                break
            if waited > STOP_SECONDS:
                message = "The machine still runs, and is billed."
                raise Refused(self._error(state, rank, message, _manual_stop_fix(vm)) for rank, vm in running.items())
            if running and waited > SHUTDOWN_SECONDS and not has_forced:
                self._stop_by_api(state, running, "it has not powered off")
                has_forced = True
        return state

    def _stop_by_api(self, state: State, vms: Mapping[int, RecordedVm], why: str) -> None:
        """Stops the VMs through the cloud's API. A VM that cannot be stopped does not keep the others running."""
        failures = []
        for rank, vm in vms.items():
            if self.target.is_stand_in(state):
                message = f"The machine was not stopped: {why}, and a rehearsal has no cloud to ask."
                failures.append(self._error(state, rank, message, f"`{self.target.down_command}` removes it."))
                continue
            self.say(f"Asking the cloud to stop {f'node {rank}' if len(state.nodes) > 1 else 'it'}, since {why}.")
            try:
                providers()[vm.cloud].stop(vm, self._settings())
            except CloudApiError as failure:
                message = f"The machine was not stopped: {why}, and the cloud could not be asked to: {failure}."
                failures.append(self._error(state, rank, message, _manual_stop_fix(vm)))
        if failures:
            raise Refused(failures)

    def _error(self, state: State, rank: int, message: str, fix: str) -> Problem:
        path = f"node {rank}" if len(state.nodes) > 1 else self.target.name
        return Problem("error", "still-billed", path, message, fix)


def _power_of(state: State) -> str:
    powers = {vm.power for vm in recorded_vms(state).values()}
    return next((one for one in ("running", "stopping") if one in powers), "stopped")


def _as_stopped(state: State) -> list[Holding]:
    return [one._replace(facts=one.facts._replace(vm_stopped=True)) for one in holdings(state)]


def _stop_sandbox(target: Target, say: Say, consent: Consent) -> Stopped:
    target.require_own_folder()
    if not (guests := sandbox.guests_of(target.name)):
        raise _no_machine(target)
    problems: list[Problem] = []
    if running := [rank for rank, guest in guests.items() if guest.supervisor()]:
        with open_with_state(target) as (_, state):
            nodes = [node for node in state.nodes if node.rank in running]
        seen = _confirm_stop(target, state, nodes, say, consent)
        problems = Uploads(target, state, list(seen), say).before_stop()
        in_parallel(lambda rank: guests[rank].stop(), running)
    return Stopped(was_running=bool(running), problems=problems, node_count=len(guests))


def _confirm_stop(
    target: Target, state: State, nodes: Sequence[Node], say: Say, consent: Consent
) -> dict[int, MachineUsage]:
    """Confirms any loss, and returns each reachable node's usage by rank. A node never reached has nothing to lose."""
    nodes, is_cluster = [node for node in nodes if node.state.machine], len(state.nodes) > 1
    inspected = dict(in_parallel(lambda node: (node.rank, _inspect(access_to(target, node))), nodes))
    places: dict[str, list[int]] = {}
    for rank, (seen, losses, _) in inspected.items():
        if seen and seen.busy_with:
            who = f"Node {rank}" if is_cluster else "The machine"
            message = f"{who} is busy with {' and '.join(seen.busy_with)}, which a stop would leave half done."
            raise refuse("busy", target.name, message, "Wait for that to end.")
        for loss in losses:
            places.setdefault(loss, []).append(rank)
    if places:
        consent([f"{loss} on {node_names(ranks)}" if is_cluster else loss for loss, ranks in places.items()])
    found = [whole.job for whole in merge_job_lists({rank: jobs for rank, (_, _, jobs) in inspected.items()})]
    for job in found:
        if job.restart and not job.is_over:
            say(f"Job {job.id} ({job.name}) starts again at the next boot.")
    known = LastKnown(state)
    known.note_jobs(found)
    # So that whoever follows a job from this computer does not take the stop for a preemption.
    known.note(stopped_at=time.time())
    return {rank: seen for rank, (seen, _, _) in inspected.items() if seen}


def _inspect(access: Access) -> tuple[MachineUsage | None, list[str], list[Job]]:
    """Returns the machine's usage, what a stop would lose there, and its jobs."""
    try:
        seen = read_usage(access)
    except ConnectionError as error:
        return None, [f"whatever runs there, which cannot be seen ({error})"], []
    try:
        jobs = list_jobs(access)
        losses = [f"job {job.id} ({job.name})" for job in jobs if job.state == "running" and not job.restart]
    except (ConnectionError, Refused) as error:
        jobs, losses = [], [f"its jobs, which cannot be listed ({error})"]
    return seen, losses + (["the files in /scratch"] if seen.has_scratch_files else []), jobs


def _powered_off(access: Access) -> bool:
    try:
        run_with_timeout(access, _POWER_OFF)
    except ConnectionError:
        return False
    return True


def _manual_stop_fix(vm: RecordedVm) -> str:
    name, account = vm.outputs.get("name") or vm.id, vm.outputs.get("project")
    return f"Run `{vm_cloud(vm.cloud).stop_command(name, vm.zone, account, discard_local_disks=True)}`."


def _no_machine(target: Target) -> Refused:
    fix = f"`gpurig status {target.arguments}` shows what is left."
    return refuse("no-machine", target.name, "There is no machine to stop.", fix)
