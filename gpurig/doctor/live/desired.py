"""What a stack file asks for now. An error in the file must not stop the doctor from inspecting the machine."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from gpurig.base.names import resource_name
from gpurig.base.problems import Refused
from gpurig.config.parse import parse_spec
from gpurig.doctor.live.case import Stack
from gpurig.doctor.live.gather import CollectorRequest
from gpurig.engine.offline_facts import offline_facts
from gpurig.plan import LateParameter, Plan
from gpurig.plan.facts import DriverFacts, Facts
from gpurig.plan.lock import read_lock
from gpurig.plan.payload import build_payloads
from gpurig.planner import draft_plan
from gpurig.planner.held_versions import Held, with_deployed_gpu
from gpurig.remote.inspect_host import parse_host_facts
from gpurig.spec import Spec
from gpurig.state.target import Kind, Target

Jobs = Mapping[str, Mapping[str, Any]]


class DesiredStack:
    def __init__(
        self,
        target: Target,
        rank: int | None = None,
        has_fabric: bool = False,
        resources: Iterable[Mapping[str, Any]] = (),
    ) -> None:
        """Loads the spec. `rank` selects a cluster's node, and `has_fabric` says whether its VM has the fast fabric."""
        self.target, self.rank, self.has_fabric, self.error = target, rank, has_fabric, ""
        # The state's resources, which hold the versions of a machine that has no lock file.
        self.resources = resources
        self.spec: Spec | None = None
        try:
            self.spec = target.file.spec
        except Refused as refused:
            self.error = _first_problem(refused)

    @property
    def sudo(self) -> bool:
        return not self.target.is_host or bool(self.spec and self.spec.machine.sudo)

    def request(self, jobs: Jobs) -> CollectorRequest:
        folders = list({job["folder"] for job in jobs.values() if "folder" in job})
        if not (self.target.is_host and self.spec and self.rank is None):
            return CollectorRequest(folders, self.sudo)
        look = (resource_name(self.target.name), self.spec.machine.folder or "", "yes" if self.sudo else "")
        return CollectorRequest(folders, self.sudo, look)

    def stack(self, jobs: Jobs, host: dict[str, Any] | None) -> Stack:
        target, machine = self.target, self.spec.machine if self.spec else None
        arguments = target.arguments if self.rank is None else f"{target.arguments} --node {self.rank}"
        stack = Stack(arguments, target.up_command, jobs, self.error, is_host=target.is_host, sudo=self.sudo)
        if target.component:
            stack = replace(stack, source="the machine's configuration")
        if target.is_host:
            stack = replace(
                stack,
                allow_reboot=bool(machine and machine.allow_reboot),
                allow_driver_change=bool(machine and machine.allow_driver_change),
            )
        if self.spec is None:
            return stack
        if target.is_host and (self.rank is not None or len(self.spec.machine.hosts) > 1):
            return replace(stack, planned="a cluster's hosts are planned together, as by `pulumi preview`")
        if target.component and target.component.is_gpu_host:
            return replace(stack, planned="a GpuHost is planned from its arguments, as by `pulumi preview`")
        if target.is_host and host is None:
            return replace(stack, planned="the host could not be inspected in the way that `up` does")
        try:
            plan = self._plan(self.spec, jobs, host)
        except Refused as refused:
            return replace(stack, planned=_first_problem(refused))
        if (self.rank or 0) >= plan.node_count:
            return replace(stack, planned="it no longer has this node")
        plan = plan.nodes[self.rank or 0]
        if plan.unbuildable:
            return replace(stack, planned=plan.unbuildable[0].message.rstrip("."))
        ignored = tuple(self.spec.ignore_rules)
        return replace(stack, planned=_hashes(plan, jobs), gpu=plan.machine.gpu, ignored_rules=ignored)

    def _plan(self, spec: Spec, jobs: Jobs, host: dict[str, Any] | None) -> Plan:
        target, lock = self.target, read_lock(self.target.lock_file) if self.target.use_lock else None
        if target.kind == Kind.REHEARSAL:
            skipped = jobs.get("verify", {}).get("parameters", {}).get("SKIPPED", "").split()
            real, spec = spec, parse_spec(replace(target, skip=tuple(skipped)).document()["config"], target.file.folder)
            # Like `rehearse`, ignore the lock if the guest differs from the machine that the lock was made for.
            if lock and (target.file.overridden or real.machine != spec.machine) and lock.changed_keys(spec):
                lock = None
        facts = Facts(host=parse_host_facts(json.dumps(host))) if host else offline_facts(target.file, spec)
        if spec.network.fabric == "auto" and (self.rank is not None or self.has_fabric):
            # The planner makes the same choice when it sees the existing VM.
            network = spec.network.model_copy(update={"fabric": "fast" if self.has_fabric else "plain"})
            spec = spec.model_copy(update={"network": network})
        if spec.disks.data_is_left_out and (prepared := jobs.get("prepare")):
            # The planner also lets the machine keep the data disk that it has.
            size = int(prepared["parameters"].get("DATA_GB") or 0) or None
            spec = spec.model_copy(update={"disks": spec.disks.model_copy(update={"data": size})})
        facts = facts._replace(driver=DriverFacts.among(lambda step: jobs.get(step, {}).get("parameters")))
        spec = with_deployed_gpu(spec, list(self.resources), resource_name(target.name))
        if lock is None and (held := Held.among(self.resources, resource_name(target.name))):
            lock = held.lock_for(spec, facts)
        return draft_plan(target.name, spec, facts, lock)


def _first_problem(refused: Refused) -> str:
    problem = refused.problems[0]
    return f"{problem.path}: {problem.message}".strip(": .")


def _hashes(plan: Plan, jobs: Jobs) -> dict[str, str]:
    sent = (pair for job in jobs.values() for pair in job.get("parameters", {}).items())
    deployed = {key: value for key, value in sent if key in LateParameter.__members__ and value}
    if plan.data_disk is None:
        deployed.pop("DATA_DEVICE", None)
    # This value can only be found by inspecting the volume, so the deployed value is reused.
    if "DATA_NOISE" in (prepared := jobs.get("prepare", {}).get("parameters", {})):
        deployed["DATA_NOISE"] = prepared["DATA_NOISE"]
    steps = (step.filled_in(deployed) for step in plan.steps)
    return {name: payload.inputs_hash for name, payload in build_payloads(steps).items()}
