"""Reports what an update does to the deployed machine, and refuses harmful updates without --replace."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from pulumi import automation

from gpurig.base.problems import Problem, Refused, refuse
from gpurig.cli.output import proposal
from gpurig.cli.output.report import Report, printable
from gpurig.clouds import providers
from gpurig.engine import gke_contents
from gpurig.engine.facts import plan_against_state, plan_with, spec_of
from gpurig.engine.offline_facts import facts_with_host, offline_facts
from gpurig.engine.running import running_jobs
from gpurig.engine.update import Consent, Planned
from gpurig.plan import Plan
from gpurig.plan.facts import Facts, SubnetFacts, VmFacts
from gpurig.review import markdown
from gpurig.review.compare import Review
from gpurig.review.deployed import host_title, review_update
from gpurig.sandbox import stack as sandbox
from gpurig.state import State, consent
from gpurig.state.holdings import holdings, recorded_cloud
from gpurig.state.target import Target


@dataclass
class UsersConsent(Consent):
    target: Target
    report: Report
    is_given: bool = False
    # What `to_update` found, or None if there is no machine yet.
    _reviewed: tuple[Plan, Review] | None = None

    def to_update(self, stack: automation.Stack, state: State, found: Facts | None, redo: Collection[str]) -> None:
        """Prints what the update does. Without --replace, refuses an update that would lose work."""
        self._reviewed = None
        if not (facts := self._facts(state, found)):
            return
        spec, plan = plan_against_state(self.target, facts, state)
        review = review_update(self.target.file, spec, plan, facts, state, redo)
        self._reviewed = plan, review
        self.report.fields["effect"] = markdown.verdict(review)
        if _has_edits(review) or review.machine.effect != "keep":
            self.report.say_each(map(printable, markdown.as_plain_text(review)))
        if self.is_given:
            return
        running = []
        if not plan.gke:
            running = running_jobs(self.target, state, _ranks_at_risk(review, plan, state))
        elif review.machine.effect != "keep":
            running = gke_contents.running_pods(state, stack.get_all_config())
        self._refuse(running, consent.unsaved_losses(plan, facts, state, "pass --replace"))

    def before_question(self, state: State, found: Facts | None, planned: Sequence[Planned]) -> None:
        if self._reviewed is None:
            facts = found or self._facts_without_machine()
            self.report.say_each(map(printable, proposal.new_machine(plan_with(self.target, facts))))
            return
        plan, review = self._reviewed
        lines = proposal.cloud_changes(plan.name, planned)
        if review.machine.effect == "keep" and not (_has_edits(review) or lines):
            lines = ["No step runs, and the machine is not touched. Only Pulumi's own records change."]
        elif review.machine.effect != "keep" and plan.cost.items and not plan.gke:
            lines.append(proposal.running_cost(plan))
        self.report.say_each(lines)

    def _facts_without_machine(self) -> Facts:
        if self.target.cloud.runs_local_guests:
            return sandbox.look_up(self.target.name)
        return facts_with_host(self.target.file, spec_of(self.target))

    def to_move(self, state: State, facts: Facts) -> None:
        if self.is_given:
            return
        nodes = [(node, facts.of_node(node.rank)) for node in state.nodes if facts.of_node(node.rank).vm]
        lost = dict.fromkeys(filter(None, (consent.unsaved_on(node.name, own, state) for node, own in nodes)))
        fix = "Copy off what you need, and pass --move and --replace."
        messages = (f"A move deletes the VM, with {one}." for one in lost)
        losses = [Problem("error", "data-loss", "machine.zones", message, fix) for message in messages]
        self._refuse(running_jobs(self.target, state, [node.rank for node, _ in nodes]), losses, "A move")

    def require_no_edits(self, state: State, found: Facts) -> None:
        """Refuses a move during `start` if the stack has undeployed edits, which `start` must not apply."""
        if not (facts := self._facts(state, found)):
            return
        review = review_update(self.target.file, *plan_against_state(self.target, facts, state), facts, state, ())
        if _has_edits(review):
            message = "The machine's zone is out of capacity, and a move would also apply undeployed changes."
            fix = f"`{self.target.up_command} --move` shows them, and applies them."
            raise refuse("stock-out", self.target.name, message, fix)

    def _refuse(self, running: list[str], losses: list[Problem], cause: str = "This update") -> None:
        if running:
            fix = "Nothing was changed. Wait for that to end, or pass --replace."
            message = printable(f"{cause} can end {', '.join(running)}.")
            losses = [Problem("error", "busy", self.target.name, message, fix), *losses]
        if losses:
            raise Refused(losses)

    def _facts(self, state: State, found: Facts | None) -> Facts | None:
        """Returns the deployed machine's facts, or None if no machine exists of the kind that the file names."""
        target, spec = self.target, spec_of(self.target)
        offline = offline_facts(target.file, spec)
        if target.cloud.manages_nodes:
            settings = consent.deployed_gke_settings(state)
            return offline._replace(vm=VmFacts(settings, 0)) if settings else None
        if not (state.machine and state.of_type(f"gpurig:{spec.machine.cloud}:Machine")):
            return None
        if target.cloud.runs_local_guests:
            return sandbox.look_up(target.name) if sandbox.guests_of(target.name) else None
        if target.is_host:
            return facts_with_host(target.file, spec)
        facts = found or _facts_from_state(state, offline, spec.network.subnet)
        return facts._replace(has_home_on_boot_disk=state.has_home_on_boot_disk()) if facts.together.vm else None


def _facts_from_state(state: State, offline: Facts, subnet: str | None) -> Facts:
    """Returns facts from the state, which has just been refreshed, instead of querying the cloud."""
    nodes = {one.rank: one.facts for one in holdings(state)}
    facts = nodes.pop(0)._replace(workers=nodes, default_zone=offline.default_zone)
    vm_subnet = facts.vm.settings.get("subnet", "") if facts.vm else ""
    if subnet and vm_subnet.rpartition("/")[2] == subnet.rpartition("/")[2]:
        is_zonal = providers()[str(recorded_cloud(state))].subnets_are_zonal
        return facts._replace(subnet=SubnetFacts(vm_subnet, "", facts.vm_zone if is_zonal else None))
    return facts


def _has_edits(review: Review) -> bool:
    return bool(review.rows or review.steps or review.access or review.nodes)


def _ranks_at_risk(review: Review, plan: Plan, state: State) -> list[int]:
    """Returns the ranks of the nodes whose jobs the update could end."""
    # A worker's VM may differ from the head's, after an update that failed half way.
    is_announced = any(change.effect != "stop first" for change in plan.changes)
    if is_announced or review.machine.effect in ("replace", "restart") or review.may_reboot:
        return [node.rank for node in state.nodes]
    removed = review.nodes.removed if review.nodes else []
    return [node.rank for node in state.nodes[1:] if (host_title(node) if plan.host else str(node.rank)) in removed]
