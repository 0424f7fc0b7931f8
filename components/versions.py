"""Holds a machine's versions fixed, by its lock file or else by the versions that the state recorded last."""

import os
import pickle
import subprocess
import sys
from pathlib import Path
from typing import Any

import pulumi

from gpurig.base.names import resource_name
from gpurig.base.problems import Refused
from gpurig.clouds import cloud_named
from gpurig.plan import Plan
from gpurig.plan.chosen_gpu import as_planned, taking
from gpurig.plan.facts import DriverFacts, Facts
from gpurig.plan.lock import Lock, lock_path, read_lock
from gpurig.plan.program_inputs import GPU_VARIABLE
from gpurig.planner import make_plan
from gpurig.planner.held_versions import Held, lacks_pins, unsettled, with_deployed_gpu, with_earlier_pins
from gpurig.planner.installers import elixir
from gpurig.planner.installers.common import SoftwareRequest
from gpurig.planner.installers.python import own_environments
from gpurig.planner.tested import glibc_of, with_tested_pins
from gpurig.spec import Spec
from gpurig.spec.gpus import GpuChoice, parse_gpu

from .deployment import last_state, running_cli

_RESOLVE_TIMEOUT_SECONDS = 600


def this_lock(stack: str) -> Lock | None:
    # `gpurig` names the lock of a stack file that lives elsewhere, or sets this empty for no lock.
    path = os.environ.get("GPURIG_LOCK", str(lock_path(Path("stacks"), stack)))
    return read_lock(Path(path)) if path else None


def with_settled_gpu(stack: str, spec: Spec) -> Spec:
    """Returns the spec with its choice of a GPU settled, if `gpurig up` is trying one or the state has a machine."""
    if not isinstance(spec.machine.gpu, GpuChoice):
        return spec
    if tried := os.environ.get(GPU_VARIABLE):
        return taking(spec, parse_gpu(tried))
    return with_deployed_gpu(spec, last_state().resources, resource_name(stack))


class Versions:
    def __init__(self, stack: str, spec: Spec, written: Lock | None) -> None:
        self._stack, self._spec, self._written = stack, spec, written
        self._held = None if written else Held.among(last_state().resources, resource_name(stack))
        self._earlier = self._held.lock.software.recipes if self._held else {}
        self._is_offline = False

    def lock(self, facts: Facts) -> Lock | None:
        return self._written or (self._held.lock_for(self._spec, facts) if self._held else None)

    def plan(self, draft: Plan, facts: Facts) -> Plan:
        """Returns the plan, with the versions that the next run must keep. `draft` was planned before any lookup."""
        facts = facts._replace(
            driver=DriverFacts.among(lambda step: last_state().parameters_of(f"{draft.name}-{step}"))
        )
        stack, spec, lock = self._stack, self._spec, self.lock(facts)
        plan = make_plan(stack, spec, facts, lock)
        plain = as_planned(spec, plan.machine)
        # The plans below must not choose another GPU.
        spec = taking(spec, plain.machine.one_gpu)
        if not self._written and unsettled(spec, lock) and self._may_resolve(plan):
            arguments = (stack, plain, facts, lock, self._earlier)
            resolved, warnings = _ask("settle", arguments, glibc_of(plan.machine.os, facts.host), spec) or ({}, [])
            plan = make_plan(stack, spec.with_resolved(resolved), facts, lock)
            plan = plan._replace(problems=(*plan.problems, *warnings))
            self._is_offline = not resolved
        # As in a lock, the zone is held only if the planner chose it. A VM or a disk already fixes its own zone.
        zone = None if spec.machine.zones or facts.default_zone else draft.machine.zone
        held = Held.of(plain, facts, plan.machine.type, zone, plan.software)
        if not self._written and (pinned := self._pinned(held.lock, plan, facts)) != held.lock:
            held = held._replace(lock=pinned)
            # Keep the first plan's findings, since only that plan knows why it chose each version.
            steps_from = make_plan(stack, spec, facts, pinned.model_copy(update={"zone": lock and lock.zone}))
            plan = steps_from._replace(problems=plan.problems, reasons=plan.reasons)
        return plan._replace(held=held.text)

    def _may_resolve(self, plan: Plan) -> bool:
        # An earlier release recorded no versions, and today's newest may not be what its steps installed.
        is_unknown = self._held is None and any(f"::{plan.name}-" in urn for urn in last_state().jobs)
        return bool(running_cli()) and not (pulumi.runtime.is_dry_run() or is_unknown or self._is_offline)

    def _pinned(self, lock: Lock, plan: Plan, facts: Facts) -> Lock:
        spec, glibc, earlier = self._spec, glibc_of(plan.machine.os, facts.host), self._earlier
        software = with_earlier_pins(
            lock.software, earlier, lambda recipe, done: with_tested_pins(recipe, done, spec.mirrors, glibc)
        )
        lock = lock.model_copy(update={"software": software})
        new = [name for name, recipe in software.recipes.items() if lacks_pins(recipe) and recipe != earlier.get(name)]
        if cloud_named(spec.machine.cloud).runs_local_guests or spec.rehearsal:
            # A guest chooses the rest itself, but the user's packages must be those that were judged.
            new = [one.step for one in own_environments(spec) if one.step in new and not one.dependencies.pins]
        elif (
            running_cli()
            and not pulumi.runtime.is_dry_run()
            and elixir.unpinned_target(request := SoftwareRequest(spec, plan.machine, software))
        ):
            from gpurig.planner.resolve import with_xla_pinned  # loads the package solver

            secrets = {marker: secret.text for marker, secret in spec.marked_secrets.items()}
            lock = lock.model_copy(update={"software": with_xla_pinned(request, lambda: secrets)})
        return (_ask("pin", (lock, new), glibc, spec) if new and self._may_resolve(plan) else None) or lock


def _ask(task: str, arguments: tuple[Any, ...], glibc: str, spec: Spec) -> Any:
    """Returns the resolver's answer, or None with a warning if the indexes give none. Raises Refused on a conflict."""
    order = pickle.dumps((task, glibc, spec, arguments))
    try:
        # A separate process, because a mirror may answer only the machine, and the solver's threads can crash.
        command = [sys.executable, "-P", "-m", "gpurig.planner.resolve"]
        done = subprocess.run(command, input=order, capture_output=True, timeout=_RESOLVE_TIMEOUT_SECONDS)
        answer = pickle.loads(done.stdout) if done.stdout else None
        if answer is not None and not isinstance(answer, list):
            return answer
        if answer and answer[0].code != "download-failed":
            raise Refused(answer)
        cause = answer[0].message if answer else done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    except subprocess.TimeoutExpired:
        cause = "The package indexes did not answer."
    pulumi.warn(f"{cause} The machine will choose the packages itself, and keep them.")
    return None
