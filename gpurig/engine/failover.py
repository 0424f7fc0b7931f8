"""Finds a zone, and if need be another GPU, that has capacity, and leaves nothing billed where there was none."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import TypeVar

from pulumi import automation

from gpurig.base.problems import Problem, Refused, refuse
from gpurig.clouds import providers
from gpurig.engine import capacity, move, moving
from gpurig.engine.calls import Say, cause_of, destroy_only, was_interrupted
from gpurig.engine.erase import erase_disks
from gpurig.engine.facts import look_up, plan_with, spec_of
from gpurig.engine.other_gpus import NotMade, try_other_gpus
from gpurig.engine.present import refreshed_state, vms
from gpurig.machine import spending
from gpurig.plan import MachinePlan
from gpurig.plan.chosen_gpu import as_planned
from gpurig.plan.facts import DiskFacts, Facts
from gpurig.plan.loss import lost_with
from gpurig.plan.program_inputs import GPU_VARIABLE
from gpurig.planner.machine import fallback_zones, possible_zones, region_of_zone
from gpurig.spec.gpus import Gpu, GpuChoice
from gpurig.state import State, aside, pulumi_errors
from gpurig.state.nodes import unfinished_move
from gpurig.state.target import Target

T = TypeVar("T")


@dataclass
class Failover:
    stack: automation.Stack
    target: Target
    say: Say
    # Takes a description of what would be lost or copied.
    may_move: Callable[[str], bool]
    check_quota: bool
    # A machine that has been in use keeps its address when no zone has room.
    had_vm: bool
    # True only if every zone was searched beforehand, and none had a VM or a used disk.
    starts_empty: bool = False
    # Takes the state, the facts and the first zone to try. Raises Refused if more than the move needs consent.
    before_move: Callable[[State, Facts, str], None] = lambda *_: None
    _ran_out: list[str] = field(default_factory=list)
    _last_answer: str = ""
    # Set on giving up, if no VM is left and another GPU might help.
    _is_empty_handed: bool = False

    def after(self, error: automation.CommandError, attempt: Callable[[str], T]) -> T:
        """Tries other zones, and then other GPUs, after a failed update. Raises `error` again if neither would help."""
        if not _vm_was_denied(error):
            raise error
        facts, spec = self._look_up(), spec_of(self.target)
        plan = plan_with(self.target, facts)
        failed = pulumi_errors.zone_in(str(error)) or str(plan.machine.zone)
        if not isinstance(spec.machine.gpu, GpuChoice):
            return self._after_denial(error, facts, plan.machine, failed, attempt)
        first = self._with_gpu(as_planned(spec, plan.machine).machine.one_gpu)
        try:
            return first._after_denial(error, facts, plan.machine, failed, attempt)
        except (Refused, automation.CommandError) as ending:
            if not first._is_empty_handed:
                raise
            return try_other_gpus(self.target, plan, facts, ending, partial(self._try_gpu, failed, attempt), self.say)

    def _with_gpu(self, gpu: Gpu | None) -> "Failover":
        """Returns a fail-over that keeps to this GPU, and makes the program do so too."""
        self.stack.workspace.env_vars = {**self.stack.workspace.env_vars, GPU_VARIABLE: str(gpu)}
        return replace(self, target=replace(self.target, gpu=gpu), _ran_out=[])

    def _try_gpu(self, near: str, attempt: Callable[[str], T], gpu: Gpu, machine: MachinePlan) -> T:
        """Tries another GPU in every zone that offers it. A kept data disk is not moved for it. Raises NotMade."""
        other, wanted = self._with_gpu(gpu), spec_of(self.target).machine
        facts = other._look_up()
        if fixed := _fixed_zone(facts):
            zones = [fixed] if fixed in possible_zones(wanted, machine, facts._replace(subnet=None), fixed) else []
        else:
            zones = possible_zones(wanted, machine, facts, near)
        try:
            return other._try_zones(facts, machine, zones, near, attempt)
        except (Refused, automation.CommandError) as ending:
            if other._is_empty_handed:
                raise NotMade.of(ending) from None
            raise

    def _after_denial(
        self,
        error: automation.CommandError,
        facts: Facts,
        machine: MachinePlan,
        failed: str,
        attempt: Callable[[str], T],
    ) -> T:
        if pulumi_errors.is_over_quota(str(error)):
            raise self._giving_up(facts, error) from None
        self._note_ran_out(failed, error)
        return self._try_elsewhere(facts, machine, failed, attempt)

    def out_of(self, zone: str, facts: Facts, attempt: Callable[[str], T]) -> T:
        """Moves a stack that no longer names the zone of its data disk."""
        empty = facts.with_each(lambda node: node.without_vm()._replace(data_disks=()))
        return self._try_elsewhere(facts, plan_with(self.target, empty).machine, zone, attempt)

    @property
    def _config(self) -> automation.ConfigMap:
        return self.stack.get_all_config()

    def _look_up(self) -> Facts:
        """Returns the current facts. GCP may record a disk as attached to a VM that it then fails to create."""
        facts = look_up(self.target, self._config, also=aside.zones_of(State.of(self.stack)))
        if not self.starts_empty:
            return facts
        if facts.together.vm and spec_of(self.target).machine.nodes > 1:
            self.say("Deleting the nodes that did start, since a cluster needs all of them in one zone.")
            self._clear(_with_unused(facts.with_each(Facts.without_vm), facts.together.data_disks), and_region=False)
            facts = look_up(self.target, self._config)
        return _with_unused(facts, facts.together.data_disks)

    def _try_elsewhere(self, facts: Facts, machine: MachinePlan, last: str, attempt: Callable[[str], T]) -> T:
        wanted = spec_of(self.target).machine
        zones = fallback_zones(wanted, machine, facts, last)
        if facts.together.vm or facts.used_disks:
            return self._move(facts, machine, zones, attempt)
        return self._try_zones(facts, machine, zones, last, attempt)

    def _try_zones(
        self, facts: Facts, machine: MachinePlan, zones: list[str], last: str, attempt: Callable[[str], T]
    ) -> T:
        wanted = spec_of(self.target).machine
        for zone in self._usable_zones(zones, facts, keeps_network=False):
            self._clear(facts, and_region=region_of_zone(wanted, zone) != region_of_zone(wanted, last))
            try:
                self.say(f"Trying {zone}.")
                return attempt(zone)
            except automation.CommandError as error:
                if not _vm_was_denied(error):
                    raise
                facts, last = self._look_up(), zone
                if pulumi_errors.is_over_quota(str(error)):
                    raise self._giving_up(facts, error) from None
                self._note_ran_out(zone, error)
                if facts.together.vm:
                    # The VM ran, however briefly, so its disk is now the stack's data disk.
                    break
        raise self._giving_up(facts, Refused([self._no_zone_error(machine)]))

    def _move(self, facts: Facts, machine: MachinePlan, zones: list[str], attempt: Callable[[str], T]) -> T:
        usable = self._usable_zones(zones, facts, keeps_network=True)
        if (first := next(usable, None)) is None:
            raise self._giving_up(facts, Refused([self._no_zone_error(machine)]))
        state = refreshed_state(self.stack, self.target, self.say)
        self._require_movable(state, facts)
        try:
            self._confirm_move(state, facts, first)
        except Refused as refused:
            raise self._giving_up(facts, refused) from None
        record = moving.begin(self.stack, self.target, state, facts, zones, self.say)
        ending: Exception
        with moving.rollback_on_failure(self.stack, self.target, self.say), ExitStack() as cleanup:
            copiers = {
                rank: cleanup.enter_context(move.copier(self.target, self._config, original, rank, record.began))
                for rank, original in facts.used_disks.items()
            }
            for zone in chain([first], usable):
                if zone != first:
                    moving.clear_new(self.stack, self.target, record, self.say)
                # A zone can run out of disks too.
                try:
                    for rank, copy_to in copiers.items():
                        whose = f" of node {rank}" if len(copiers) > 1 else ""
                        self.say(f"Copying the data disk{whose} from {record.origin} to {zone}, by snapshot.")
                        copy_to(zone)
                    self.say(f"Trying {zone}.")
                    return attempt(zone)
                except automation.CommandError as error:
                    if not _vm_was_denied(error):
                        raise
                    if pulumi_errors.is_over_quota(str(error)):
                        ending = error
                        break
                    self._note_ran_out(zone, error)
            else:
                ending = Refused([self._no_zone_error(machine)])
        moving.roll_back(self.stack, self.target, self.say)
        raise self._giving_up(facts, ending) if not facts.together.vm else ending

    def _usable_zones(self, zones: list[str], facts: Facts, keeps_network: bool) -> Iterator[str]:
        """Yields the zones in which the plan is valid, including its budget, and whose region has the quota."""
        occupied = {disk.zone for node in facts.nodes for disk in node.superseded_disks}
        if keeps_network:
            # This is a move, which copies the disk.
            occupied |= {disk.zone for disk in facts.together.data_disks if disk.ever_attached}
        for zone in zones:
            there = facts.with_each(partial(_moved_to, zone))._replace(fallback_zone=zone)
            try:
                if zone in occupied:
                    raise refuse("conflict", "disks.data", "An earlier data disk of this stack is there.")
                plan = plan_with(self.target, there)
                if self.check_quota:
                    reused = State({}) if keeps_network else State.of(self.stack)
                    capacity.require_quota(self.target, self._config, plan, facts, reused)
            except Refused as refused:
                self.say(f"Skipping {zone}: {refused.problems[0].message}")
            else:
                yield zone

    def _require_movable(self, state: State, facts: Facts) -> None:
        for rank, disk in facts.used_disks.items():
            # The copy would become the stack's disk while that VM goes on writing to the original.
            if disk.attached and not (facts.of_node(rank).vm and vms(state)):
                message = f"{disk.id} is attached to a VM outside this stack."
                raise refuse("conflict", "disks.data", message, "Detach it first.")
        if record := aside.move_in(state):
            raise refuse("unfinished", "machine.zones", *unfinished_move(self.target, record))

    def _confirm_move(self, state: State, facts: Facts, zone: str) -> None:
        self.before_move(state, facts, zone)
        what, the = ("cluster", "each") if facts.workers else ("machine", "the")
        effects = []
        if facts.together.vm:
            lost = lost_with(facts.together._replace(has_home_on_boot_disk=state.has_home_on_boot_disk()))
            effects.append(f"{the} VM is stopped, and once the new one is verified it is deleted, with {lost}")
        if held := held_disk(facts):
            kept = f"its original in {held.zone} stays until the copy is verified"
            effects.append(f"{the} data disk is copied, and {kept}")
        description = f"The {what} can move to {zone}, where it gets a new address: {'; '.join(effects)}."
        if not self.may_move(description):
            ran_out = f"{self._ran_out[0]} has run out of this machine. " if self._ran_out else ""
            fix = f"Try later, or agree with `{self.target.up_command} --move`."
            raise refuse("stock-out" if ran_out else "machine-change", "machine.zones", ran_out + description, fix)

    def _note_ran_out(self, zone: str, error: automation.CommandError) -> None:
        self._ran_out.append(zone)
        # The cloud may name zones that have the machine.
        self._last_answer = cause_of(error)
        self.say(f"{zone} has run out of this machine.")

    def _no_zone_error(self, machine: MachinePlan) -> Problem:
        if not self._ran_out:
            message = f"None of these zones can take {machine.type}."
            return Problem("error", "unsupported", "machine.zones", message, "Name another.")
        message = f"There is no {machine.type} now in {', '.join(self._ran_out)}. The last answer: {self._last_answer}"
        return Problem("error", "stock-out", "machine.zones", message, pulumi_errors.TRY_ELSEWHERE)

    def _giving_up(self, facts: Facts, error: Exception) -> Exception:
        if facts.together.vm and not self.had_vm and pulumi_errors.lacks_address(str(error)):
            self.say("Deleting what did start, since it cannot be reached without an address.")
            made = facts.together.data_disks if self.starts_empty else ()
            facts = _with_unused(facts.with_each(Facts.without_vm), made)
        have, wanted = sum(node.vm is not None for node in facts.nodes), spec_of(self.target).machine.nodes
        if 0 < have < wanted:
            fix = "`gpurig down` deletes them and keeps their data."
            self.say(f"{have} of {wanted} nodes exist, and are billed. {fix}")
        if not have:
            self._clear(facts, and_region=not self.had_vm)
            self.say("There is no VM, and no unused disk is left.")
            if disk := held_disk(facts):
                self.say(f"The data disk is kept in {disk.zone}, and billed.")
            self._is_empty_handed = not pulumi_errors.lacks_address(str(error))
        return error

    def _clear(self, facts: Facts, and_region: bool) -> None:
        """Deletes the VM and every empty disk. A disk that holds data is only removed from the state."""
        cloud, state = providers()[self.target.cloud.name], refreshed_state(self.stack, self.target, self.say)
        spending.update_ledger(self.target, state)
        kinds = (cloud.vm, cloud.disk, *(cloud.regional if and_region else ()))
        destroy_only(self.stack, [resource["urn"] for kind in kinds for resource in state.of_type(kind)])
        erase_disks(self.target, self._config, [disk for disk in facts.together.data_disks if not disk.ever_attached])


def _vm_was_denied(error: automation.CommandError) -> bool:
    return not was_interrupted(error) and pulumi_errors.was_denied(str(error))


def held_disk(facts: Facts) -> DiskFacts | None:
    return next(iter(facts.used_disks.values()), None)


def _fixed_zone(facts: Facts) -> str | None:
    disk = held_disk(facts)
    return disk.zone if disk else facts.subnet and facts.subnet.zone


def _moved_to(zone: str, node: Facts) -> Facts:
    used = [disk._replace(zone=zone, attached=False) for disk in node.data_disks if disk.ever_attached]
    return node.without_vm()._replace(data_disks=tuple(used[:1]))


def _with_unused(facts: Facts, made: Sequence[DiskFacts]) -> Facts:
    """Marks the disks `made` for a VM that never came as unused. Each is blank, or only a copy of its original."""
    ids = set() if facts.together.vm else {disk.id for disk in made}

    def marked(node: Facts) -> Facts:
        disks = (disk._replace(ever_attached=False) if disk.id in ids else disk for disk in node.data_disks)
        return node._replace(data_disks=tuple(disks))

    return facts.with_each(marked)
