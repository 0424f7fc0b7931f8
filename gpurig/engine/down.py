"""Removes what a stack has deployed, and checks that it is gone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from pulumi import automation

from gpurig.base.problems import Problem, Severity, refuse
from gpurig.clouds import REGISTRY, provider_of_type, providers
from gpurig.engine import moving, strays
from gpurig.engine.calls import Say, Watch, destroy
from gpurig.engine.erase import erase_disks, mark_disks
from gpurig.engine.facts import look_up, places_of
from gpurig.engine.operations import discard_rehearsal
from gpurig.engine.present import refreshed_state, require_own
from gpurig.engine.remains import remains_of
from gpurig.engine.throwaway import unencrypted_provider_config
from gpurig.engine.uploads import UPLOADS_PATH, Uploads
from gpurig.engine.workspace import open_stack
from gpurig.machine import spending
from gpurig.plan.facts import DiskFacts, Facts
from gpurig.plan.program_inputs import skipping_note
from gpurig.sandbox import host
from gpurig.sandbox import stack as sandbox
from gpurig.state import State, origin, ownership, pulumi_errors
from gpurig.state.holdings import recorded_facts, running_ranks
from gpurig.state.local_state import DamagedState, discard_state
from gpurig.state.ownership import Claim
from gpurig.state.placement import Place, place_named, place_of
from gpurig.state.target import Kind, Target
from gpurig.state.target_backend import backend_of


@dataclass(frozen=True)
class Questions:
    """The confirmations. Each precedes any deletion of its kind, and raises Refused unless the user agrees."""

    machine: Callable[[State], None]
    # Takes the ids of the resources that no state lists, and the facts.
    remains: Callable[[list[str], Facts], None]
    data: Callable[[Place, Sequence[DiskFacts]], None]
    damaged_state: Callable[[], None]


@dataclass
class Removal:
    """One `gpurig down`. It records its progress, so that an interrupted run can report how far it got."""

    target: Target
    say: Say
    questions: Questions
    # Receives the engine's events, which then replace the engine's own output.
    watch: Watch | None = None
    changes: int = 0
    # Every data disk of the stack that was found, by id, whether it is then kept or deleted.
    disks: dict[str, DiskFacts] = field(default_factory=dict)
    deleted: list[str] = field(default_factory=list)
    # Data disks that are still there, and still billed.
    kept: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    # Whether the backend has never had anything under this name.
    is_unknown: bool = False
    is_erasing: bool = False

    def run(self, delete_data: bool) -> None:
        target = self.target
        if target.kind != Kind.BACKEND:
            target.require_own_folder()
            if self._is_state_damaged():
                # A local state lists only what can be found without it.
                self.questions.damaged_state()
                discard_state(target.folder)
        if target.kind == Kind.SANDBOX:
            return self._remove_sandbox(delete_data)
        if target.kind == Kind.REHEARSAL and not target.folder.exists():
            self.is_unknown = True
            return None
        state, config, claim = self._destroy(delete_data)
        if target.cloud.provider:
            self._check_cloud(state, config, claim, delete_data)
        elif not target.is_host:
            fix = f"Write one of: {', '.join(REGISTRY)}."
            raise refuse("invalid-value", "machine.cloud", "It is not clear where to look for a machine.", fix)
        if delete_data and not self.kept and all(problem.path == UPLOADS_PATH for problem in self.problems):
            spending.delete_ledger(target)
            if target.kind == Kind.REHEARSAL:
                discard_rehearsal(target)
        return None

    @property
    def _owns_all(self) -> bool:
        """Returns whether to ignore owners' labels: with --adopt, or in a rehearsal, whose cloud is its own."""
        return self.target.adopt or self.target.kind == Kind.REHEARSAL

    def _destroy(self, delete_data: bool) -> tuple[State, automation.ConfigMap, Claim]:
        """Destroys the stack, and returns the state from before that, the config and the claim."""
        target, backend = self.target, backend_of(self.target)
        with open_stack(target, create=target.adopt) as stack:
            if stack is None:
                self.is_unknown = True
                return State({}), unencrypted_provider_config(target), backend.claim(State({}))
            state = strays.adopt(stack, target, refreshed_state(stack, target, self.say), self.say)
            require_own(target, state, "down")
            state = moving.before_down(stack, target, state, self.say)
            self.disks = {disk.id: disk for disk in disks_listed(state)}
            self.kept = list(self.disks)
            has_machine = any(one["type"].startswith("gpurig:") for one in state.resources)
            self._ask_and_upload(state, running_ranks(state), has_machine, delete_data)
            if state.resources:
                spending.update_ledger(target, state)
                # Pulumi counts a data disk as deleted when it only leaves the state.
                self.changes += destroy(stack, self.say, self.watch) - len(self.kept)
                if left := names_in(State.of(stack)):
                    message = f"Pulumi ended, but these are left: {left}."
                    raise refuse("still-billed", target.name, message, "Run the command again.")
            else:
                self.is_unknown = not backend.history
            return state, stack.get_all_config(), backend.claim(state)

    def _ask_and_upload(self, state: State, running: list[int], has_machine: bool, delete_data: bool) -> None:
        """Asks whether to delete the machine, and then waits for its uploads."""
        uploads = Uploads(self.target, state, running, self.say)
        deletes_cache = delete_data or (has_machine and not self.kept)
        uploads.announce_down(deletes_cache)
        if has_machine:
            self.questions.machine(state)
        self.problems += uploads.before_down(deletes_cache)

    def _check_cloud(self, state: State, config: automation.ConfigMap, claim: Claim, delete_data: bool) -> None:
        """Checks the cloud for leftovers, since a state can be lost, and a create can outlast its run."""
        target, was_up = self.target, place_of(state) is not None
        place = place_named(target.cloud.name, target.document()["config"])
        account_key = target.cloud.provider and target.cloud.provider.account_key
        if account_key and not (place.account or account_key in config):
            # Without an account, nothing can have been made.
            return
        if delete_data and (note := skipping_note()):
            self.say(note)
        zones = [zone for zone in (state.zone, *(disk.zone for disk in disks_listed(state))) if zone]
        facts = Facts()
        if target.cloud.has_vms:
            facts = look_up(target, config, also=zones, nearby=was_up and not delete_data, every_node=delete_data)
        vms, others = ownership.vms_in(facts), [] if self._owns_all else ownership.foreign_resources(facts, claim)
        severity: Severity = "warning" if was_up else "error"
        if others:
            problem = ownership.belongs_to_another(target.name, others, f"down {target.name} --adopt", claim.owner)
            self.problems.append(replace(problem, severity=severity))
        places, everywhere = [*places_of(target), *zones], delete_data or self._owns_all or not was_up
        with remains_of(target, config, facts, places, (), everywhere) as remains:
            # An unlabelled resource belongs to the VM's owner.
            owners = (claim.owner, None) if vms and not others else (claim.owner,)
            unmarked = [] if self._owns_all else remains.keep_only(*owners)
            if remains.ids:
                self.questions.remains(remains.ids, facts)
                self.changes += remains.delete(self.say, self.watch)
        if unmarked and not others:
            message = f"These have the stack's name, but its state does not list them: {', '.join(unmarked)}."
            fix = f"If they are yours, as after a lost state, `gpurig down {target.name} --adopt` deletes them."
            self.problems.append(Problem(severity, "not-as-deployed", target.name, message, fix))
        disks = ownership.disks_in(facts) if self._owns_all else ownership.own_disks(facts, claim)
        self.disks |= {disk.id: disk for disk in disks}
        theirs = {disk.id for disk in ownership.disks_in(facts) if disk not in disks}
        self.kept = [one for one in dict.fromkeys([*self.kept, *(disk.id for disk in disks)]) if one not in theirs]
        if not delete_data:
            mark_disks(target, config, disks, claim.owner)
        elif disks:
            self._erase(config, place._replace(account=facts.project), disks)
        if delete_data and self.kept:
            message = f"These were not deleted, since they no longer have the stack's name: {', '.join(self.kept)}."
            fix = "Delete them in the cloud's console."
            self.problems.append(Problem("error", "still-billed", "disks.data", message, fix))

    def _erase(self, config: automation.ConfigMap, place: Place, disks: Sequence[DiskFacts]) -> None:
        self.questions.data(place, disks)
        self.is_erasing = True
        self.changes += erase_disks(self.target, config, disks, None if self.watch else self.say)
        self.deleted = [disk.id for disk in disks]
        self.kept = [one for one in self.kept if one not in self.deleted]

    def _is_state_damaged(self) -> bool:
        """Returns whether the local state is damaged. Raises any other failure to open it."""
        try:
            with open_stack(self.target) as stack:
                State.of(stack)
        except DamagedState:
            return True
        except automation.CommandError as error:
            if pulumi_errors.is_local_state_damaged(str(error)):
                return True
            raise
        return False

    def _remove_sandbox(self, delete_data: bool) -> None:
        name = self.target.name
        host.require_linux()
        disks = ownership.disks_in(sandbox.look_up(name))
        self.disks = {disk.id: disk for disk in disks}
        self.kept = list(self.disks)
        with open_stack(self.target) as stack:
            state = refreshed_state(stack, self.target, self.say) if stack else State({})
            guests = sandbox.guests_of(name)
            running = [rank for rank, guest in guests.items() if guest.supervisor()]
            self._ask_and_upload(state, running, bool(guests or state.resources), delete_data)
            self.is_unknown = not (guests or disks or stack)
            if stack and state.resources:
                self.changes += destroy(stack, self.say, self.watch)
        self.changes += remove_guests(name)
        if delete_data and disks:
            self.questions.data(Place("sandbox"), disks)
            for rank in sandbox.ranks_of(name):
                sandbox.disk_of(name, rank).unlink(missing_ok=True)
            self.changes, self.deleted, self.kept = self.changes + len(disks), self.kept, []
        if not self.kept:
            origin.release_local("sandbox", name)
        elif self.target.adopt:
            origin.claim_local("sandbox", name, self.target.file.origin)


def remove_guests(stack: str) -> int:
    """Removes the stack's guests and returns their number. Includes a half-created guest, which no state lists."""
    guests = [guest for rank in sandbox.ranks_of(stack) if (guest := sandbox.guest_of(stack, rank)).folder.exists()]
    for guest in guests:
        guest.remove()
    return len(guests)


def disks_listed(state: State) -> list[DiskFacts]:
    return [disk for node in state.nodes for disk in recorded_facts(node.state).data_disks]


def names_in(state: State) -> str:
    """Names the state's cloud resources, VMs first and without data disks, or else its guests and installations."""
    kept = [cloud.disk for cloud in providers().values()]
    every = [one for one in state.deployment.get("resources") or [] if one.get("custom") and one["type"] not in kept]
    names = [one["urn"].rpartition("::")[2] for one in reversed(every) if provider_of_type(one["type"])]
    local = [one["urn"].rpartition("::")[2] for one in every if one["urn"].endswith(("-guest", "-installation"))]
    return ", ".join(sorted(names, key=lambda name: not name.endswith("-vm")) or local)
