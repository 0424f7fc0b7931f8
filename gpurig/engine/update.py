"""Runs one `gpurig up`: the quota check, the update, and the retries after a stock-out or a dropped connection."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial

from pulumi import automation

from gpurig.base.problems import Problem, refuse
from gpurig.engine import capacity, default_pool, gke, move, moving, spot, strays
from gpurig.engine.calls import (
    Say,
    Watch,
    cause_of,
    count_changes,
    display_options,
    restore_outputs,
    run_to_completion,
    was_interrupted,
)
from gpurig.engine.facts import look_up, plan_with, spec_of
from gpurig.engine.failover import Failover, held_disk
from gpurig.engine.interrupted_creates import FailedCreates
from gpurig.engine.present import refreshed_state, require_no_conflict, vms, what_to_redo
from gpurig.engine.uploads import Uploads
from gpurig.machine import spending
from gpurig.plan import Plan
from gpurig.plan.facts import Facts
from gpurig.plan.program_inputs import ZONE_VARIABLE
from gpurig.planner.machine import lies_in
from gpurig.state import State, aside, pulumi_errors
from gpurig.state.consent import REPLACE_VARIABLE
from gpurig.state.holdings import running_ranks
from gpurig.state.target import Target

_MAX_RECONNECTS = 10
Planned = automation.StepEventMetadata


class Consent:
    """Checks that raise Refused unless the user has agreed. This base class agrees to everything."""

    # Whether --replace was given.
    is_given: bool = False

    def to_update(self, stack: automation.Stack, state: State, found: Facts | None, redo: Collection[str]) -> None:
        """Checks an update. `found` is a lookup's result, and `redo` has the URNs of the steps to run again."""

    def before_question(self, state: State, found: Facts | None, planned: Sequence[Planned]) -> None:
        """Says what the user must know to answer, after `to_update`. `planned` has a preview's operations."""

    def to_move(self, state: State, facts: Facts) -> None:
        pass

    def require_no_edits(self, state: State, found: Facts) -> None:
        pass


@dataclass(frozen=True)
class Choices:
    """What the user decides and sees."""

    # Takes a description of what a move to another zone would lose or copy.
    may_move: Callable[[str], bool] = field(default=lambda _: False)
    # Whether to move also because the stack no longer names the data disk's zone.
    wants_move: bool = False
    check_quota: bool = True
    # Receives the engine's events, which then replace the engine's own output.
    watch: Watch | None = None
    note: Callable[[list[Problem]], None] = field(default=lambda _: None)
    consent: Consent = field(default_factory=Consent)


@dataclass
class Update:
    stack: automation.Stack
    target: Target
    say: Say
    choices: Choices
    # Whether a VM that was stopped has been asked to start.
    has_started: bool = False
    _found_original: bool = False

    def __post_init__(self) -> None:
        self._set_variable("GPURIG_STARTS_MACHINE", "1")
        self._set_variable(REPLACE_VARIABLE, "1" if self.choices.consent.is_given else "")

    def run(self, approve: Callable[[], bool] | None, before: Callable[[State | None], None]) -> automation.UpResult:
        state = strays.adopt(self.stack, self.target, refreshed_state(self.stack, self.target, self.say), self.say)
        state = moving.settle(self.stack, self.target, state, self.say, may_continue=True)
        if aside.open_move(state):
            return self._continue_move(state, approve)
        before(state if state.steps else None)
        if self.target.cloud.manages_nodes:
            config = self.stack.get_all_config()
            self.choices.note(gke.before_update(self.target, state, config, self.choices.check_quota))
            default_pool.schedule_removal(self.stack, state, self.say)
        if not self.target.cloud.has_vms:
            return self._approved_attempt(state, None, approve)
        self.has_started = not all(vms(state).values())
        failover, facts = self._failover(had_vm=bool(vms(state))), self._facts_beforehand(state)
        if facts:
            require_no_conflict(self.target, state, facts)
        if facts and facts.left_behind and self.choices.wants_move:
            move.catch_up(self.target, self.stack.get_all_config(), facts, self.say)
            facts = self._facts_beforehand(state)
        self._found_original = bool(facts and any(node.superseded_disks for node in facts.nodes))
        failover.starts_empty = facts is not None and facts.together.vm is None and held_disk(facts) is None
        if facts and (zone := self._zone_to_leave(facts)):
            failover.before_move = self._confirm_move_and_edits
            return failover.out_of(zone, facts, self._attempt_in)
        if facts:
            self._prepare_for(plan_with(self.target, facts), facts, state)
        try:
            return self._approved_attempt(state, facts, approve)
        except automation.CommandError as error:
            return failover.after(error, self._attempt_in)

    def _continue_move(self, state: State, approve: Callable[[], bool] | None) -> automation.UpResult:
        self.say(f"Continuing the move to {state.zone}.")
        self._set_variable(ZONE_VARIABLE, str(state.zone))
        with moving.rollback_on_failure(self.stack, self.target, self.say):
            return self._approved_attempt(state, None, approve)

    def _confirm_move_and_edits(self, state: State, facts: Facts, zone: str) -> None:
        """Asks for consent to the whole update, since none has been shown yet and a move applies every edit."""

        def copied(node: Facts) -> Facts:
            return node._replace(data_disks=tuple(disk._replace(zone=zone) for disk in node.data_disks))

        self.choices.consent.to_update(self.stack, state, facts.with_each(copied), ())

    def _confirm_move_only(self, state: State, facts: Facts, zone: str) -> None:
        self.choices.consent.require_no_edits(state, facts)
        self.choices.consent.to_move(state, facts)

    def start(self, power: list[str], before: State) -> automation.UpResult:
        """Updates only the resources with these URNs, unless the machine has to move."""
        if automation.OpType.REPLACE in self.stack.preview(target=power).change_summary:
            fix = "Run `gpurig up`, or undo the edit."
            raise refuse("machine-change", self.target.name, "The stack file now asks for a new VM.", fix)
        try:
            result = self._up([], only=power)
        except automation.CommandError as error:
            failover = self._failover(had_vm=True)
            failover.before_move = self._confirm_move_only
            return failover.after(error, self._attempt_in)
        restore_outputs(self.stack, before)
        return result

    def _failover(self, had_vm: bool) -> Failover:
        failover = Failover(self.stack, self.target, self.say, self.choices.may_move, self.choices.check_quota, had_vm)
        failover.before_move = lambda state, facts, _: self.choices.consent.to_move(state, facts)
        return failover

    def _prepare_for(self, plan: Plan, facts: Facts, state: State) -> None:
        if self.choices.check_quota:
            self.choices.note(capacity.require_quota(self.target, self.stack.get_all_config(), plan, facts, state))
        if any(node.vm.must_replace for node in plan.nodes) or len(state.nodes) > plan.node_count:
            # The VM's running hours cannot be read once it is deleted.
            spending.update_ledger(self.target, state)

    def _facts_beforehand(self, state: State) -> Facts | None:
        """Looks up the facts. That takes seconds, so a rehearsal skips it unless it is to move or has several nodes."""
        spec = spec_of(self.target)
        if spec.rehearsal and spec.machine.nodes == 1 and not self.choices.wants_move:
            return None
        try:
            config, also = self.stack.get_all_config(), aside.zones_of(state)
            return look_up(self.target, config, everywhere=self.choices.wants_move, also=also)
        except automation.CommandError as error:
            if self.choices.wants_move:
                raise
            # The update may get credentials from a Pulumi environment, unlike the lookup. If not, it reports that.
            message = f"Quota was not checked: {cause_of(error)}"
            self.choices.note([Problem("warning", "not-checked", "machine.cloud", message)])
            return None

    def _zone_to_leave(self, facts: Facts) -> str | None:
        wanted, disk = spec_of(self.target).machine, held_disk(facts)
        if self.choices.wants_move and disk and wanted.zones and not lies_in(wanted, disk.zone, wanted.zones):
            return disk.zone
        return None

    def _approved_attempt(
        self, state: State, facts: Facts | None, approve: Callable[[], bool] | None
    ) -> automation.UpResult:
        replace = what_to_redo(self.target, state, self.say)
        planned = self._preview(replace) if approve else []
        self.choices.consent.to_update(self.stack, state, facts, replace)
        if approve and (planned is not None or self.has_started):
            self.choices.consent.before_question(state, facts, planned or [])
            if not approve():
                raise refuse("cancelled", self.target.name, "Nothing was changed.")
        Uploads(self.target, state, running_ranks(state), self.say).before_update(spec_of(self.target).buckets.values())
        return self._attempt(replace)

    def _preview(self, replace: list[str]) -> list[Planned] | None:
        """Returns the operations that Pulumi plans, or None if it would change nothing."""
        planned, watch = list[Planned](), self.choices.watch

        def on_event(event: automation.EngineEvent) -> None:
            if event.resource_pre_event:
                planned.append(event.resource_pre_event.metadata)
            elif watch and event.diagnostic_event:
                watch(event)

        display = display_options(self.say)
        display.update(on_event=on_event, on_output=None if watch else self.say)
        counts = self.stack.preview(replace=replace, **display).change_summary
        return None if counts.keys() == {automation.OpType.SAME} else planned

    def _attempt_in(self, zone: str) -> automation.UpResult:
        self._set_variable(ZONE_VARIABLE, zone)
        return self._attempt([])

    def _attempt(self, replace: list[str]) -> automation.UpResult:
        for _ in range(_MAX_RECONNECTS):
            try:
                return self._up(replace)
            except automation.CommandError as error:
                if was_interrupted(error) or not pulumi_errors.is_dropped(str(error)):
                    raise
            self.say("The connection dropped, and the step keeps running on the machine. Reconnecting.")
            replace = what_to_redo(self.target, refreshed_state(self.stack, self.target, self.say), self.say)
        return self._up(replace)

    def _up(self, replace: list[str], only: list[str] | None = None) -> automation.UpResult:
        creates = FailedCreates(also=self.choices.watch)
        display = display_options(self.say)
        display.update(on_event=creates, on_output=None if self.choices.watch else self.say)
        try:
            update = partial(self.stack.up, replace=replace, target=only, show_secrets=False, **display)
            return spot.retry_until_startable(
                self.stack, self.target, self.say, lambda: run_to_completion(self.stack, update)
            )
        except automation.CommandError as error:
            creates.adopt(self.stack, self.target, error, self.say)
            raise

    def finished(self, result: automation.UpResult) -> State:
        """Returns the state after the update. Finishes a move, including one that an earlier run left unverified."""
        state = moving.conclude(self.stack, self.target, State.of(self.stack), self.say)
        if count_changes(result.summary):
            spending.update_ledger(self.target, state)
        # `start` runs no step, so it can get here on a machine that a move left unverified.
        may_be_proved = state.has_moved_disk and "verify" in state.steps and not aside.move_in(state)
        if state.machine and may_be_proved and (count_changes(result.summary) or self._found_original):
            config = self.stack.get_all_config()
            facts = look_up(self.target, config)
            for node in state.nodes:
                if node.state.access and "verify" in node.state.steps:
                    own = facts.of_node(node.rank)
                    self.choices.note(move.finish(self.target, config, own, node.state.access, self.say))
        return state

    def _set_variable(self, variable: str, value: str) -> None:
        self.stack.workspace.env_vars = {**self.stack.workspace.env_vars, variable: value}
