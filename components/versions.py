"""Holds a machine's versions fixed, by its lock file or else by the versions that the state recorded last."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pulumi

from gpurig.base.names import resource_name
from gpurig.clouds import cloud_named
from gpurig.plan import Plan
from gpurig.plan.facts import Facts
from gpurig.plan.lock import Lock, lock_path, read_lock
from gpurig.planner import make_plan
from gpurig.planner.held_versions import Held, lacks_pins, with_earlier_pins
from gpurig.planner.installers import elixir
from gpurig.planner.installers.common import SoftwareRequest
from gpurig.planner.tested import glibc_of, with_tested_pins
from gpurig.spec import Spec

from .deployment import last_state, running_cli

_RESOLVE_TIMEOUT_SECONDS = 180


def this_lock(stack: str) -> Lock | None:
    # `gpurig` names the lock of a stack file that lives elsewhere, or sets this empty for no lock.
    path = os.environ.get("GPURIG_LOCK", str(lock_path(Path("stacks"), stack)))
    return read_lock(Path(path)) if path else None


class Versions:
    def __init__(self, stack: str, spec: Spec, written: Lock | None) -> None:
        self._stack, self._spec, self._written = stack, spec, written
        self._held = None if written else Held.among(last_state().resources, resource_name(stack))

    def lock(self, facts: Facts) -> Lock | None:
        return self._written or (self._held.lock_for(self._spec, facts) if self._held else None)

    def plan(self, draft: Plan, facts: Facts) -> Plan:
        """Returns the plan, with the versions that the next run must keep. `draft` was planned before any lookup."""
        stack, spec, lock = self._stack, self._spec, self.lock(facts)
        plan = make_plan(stack, spec, facts, lock)
        # As in a lock, the zone is held only if the planner chose it. A VM or a disk already fixes its own zone.
        zone = None if spec.machine.zones or facts.default_zone else draft.machine.zone
        held = Held.of(spec, facts, plan.machine.type, zone, plan.software)
        if not self._written and (pinned := self._pinned(held.lock, plan, facts)) != held.lock:
            held = held._replace(lock=pinned)
            # Keep the first plan's findings, since only that plan knows why it chose each version.
            steps_from = make_plan(stack, spec, facts, pinned.model_copy(update={"zone": lock and lock.zone}))
            plan = steps_from._replace(problems=plan.problems, reasons=plan.reasons)
        return plan._replace(held=held.text)

    def _pinned(self, lock: Lock, plan: Plan, facts: Facts) -> Lock:
        spec, glibc = self._spec, glibc_of(plan.machine.os, facts.host)
        earlier = self._held.lock.software.recipes if self._held else {}
        software = with_earlier_pins(
            lock.software, earlier, lambda recipe, done: with_tested_pins(recipe, done, spec.mirrors, glibc)
        )
        lock = lock.model_copy(update={"software": software})
        new = [name for name, recipe in software.recipes.items() if lacks_pins(recipe) and recipe != earlier.get(name)]
        is_real = running_cli() and not cloud_named(spec.machine.cloud).runs_local_guests and not spec.rehearsal
        # An earlier release recorded no versions, and today's newest may not be what its steps installed.
        is_unknown = self._held is None and any(f"::{plan.name}-" in urn for urn in last_state().jobs)
        if not is_real or pulumi.runtime.is_dry_run():
            return lock
        if elixir.unpinned_target(request := SoftwareRequest(spec, plan.machine, software)):
            from gpurig.planner.resolve import with_xla_pinned  # loads the package solver

            lock = lock.model_copy(update={"software": with_xla_pinned(request, lambda: _secrets(spec))})
        return _resolved(lock, new, glibc, spec) if new and not is_unknown else lock


def _secrets(spec: Spec) -> dict[str, str]:
    return {marker: secret.text for marker, secret in spec.secrets.items()}


def _resolved(lock: Lock, names: list[str], glibc: str, spec: Spec) -> Lock:
    """Returns the lock with these recipes pinned, or unchanged and with a warning if that fails."""
    mirrors = spec.mirrors.model_dump(include={"pypi", "pytorch", "conda"})
    order = {"lock": lock.model_dump(mode="json"), "names": names, "glibc": glibc, "mirrors": mirrors}
    try:
        # A separate process, because a mirror may answer only the machine, and the solver's threads can crash.
        done = subprocess.run(
            [sys.executable, "-m", "gpurig.planner.resolve"],
            input=json.dumps(order | {"secrets": _secrets(spec)}),
            capture_output=True,
            encoding="utf-8",
            timeout=_RESOLVE_TIMEOUT_SECONDS,
        )
        if done.stdout:
            return Lock.model_validate_json(done.stdout)
        cause = done.stderr.strip().rpartition("\n")[2]
    except subprocess.TimeoutExpired:
        cause = "The package indexes did not answer."
    pulumi.warn(f"{cause} The machine will choose the packages of {', '.join(names)}, and keep them.")
    return lock
