"""`gpurig down`, and the confirmation that `up --adopt` asks for before it deletes anything."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Annotated

import typer
from pulumi import automation

from gpurig.base.names import resource_name
from gpurig.base.problems import JSON_MARK, Interrupted, Problem, Refused, problems_in, refuse
from gpurig.cli import first_use
from gpurig.cli.options import Adopt, AsJson, Overrides, Rehearsal, Stack, Yes, need_terminal_or_yes
from gpurig.cli.output import removed
from gpurig.cli.output.report import Report, printable, reporting
from gpurig.cli.output.watching import watching
from gpurig.cli.running import deployed_target, progress, require_root_if_local
from gpurig.engine import deployed, gke
from gpurig.engine import down as engine
from gpurig.engine import take_over as taking
from gpurig.engine.calls import engine_errors
from gpurig.engine.orphan_processes import end_orphans
from gpurig.engine.workspace import run_mark
from gpurig.machine import cluster_jobs, remembered, ssh_config
from gpurig.plan.facts import DiskFacts, Facts
from gpurig.plan.loss import what_is_lost
from gpurig.sandbox import stack as sandbox
from gpurig.state import State
from gpurig.state.ownership import disks_in, vms_in
from gpurig.state.placement import Place, place_of
from gpurig.state.target import Kind, Target
from gpurig.state.target_backend import backend_of


def down(
    stack: Stack,
    overrides: Overrides = None,
    yes: Yes = False,
    delete_data: Annotated[bool, typer.Option("--delete-data", help="Delete the data disk too. No undo.")] = False,
    adopt: Adopt = False,
    rehearsal: Rehearsal = False,
    as_json: AsJson = False,
    verbose: Annotated[bool, typer.Option("--verbose", help="Show Pulumi's own output.")] = False,
) -> None:
    """Delete the machine and its network. The data disk is kept, unless you pass --delete-data."""
    with reporting(as_json, changes=None) as report:
        target = deployed_target(stack, overrides, report, rehearsal, adopt)
        need_terminal_or_yes(yes)
        first_use.ask_for_passphrase(target)
        asking = _Asking(target, report, not yes, delete_data)
        questions = engine.Questions(asking.machine, asking.remains, asking.data, asking.damaged_state)
        removal = engine.Removal(require_root_if_local(target), progress(report), questions)
        remembered.forget(target)
        try:
            with engine_errors(), _showing(removal, report, verbose) as left_behind:
                removal.run(delete_data)
        except KeyboardInterrupt:
            raise Interrupted([_interruption_problem(removal)]) from None
        except Refused:
            if removal.changes:
                report.say(f"{removed.resources(removal.changes)} deleted, but `down` did not finish.")
            raise
        finally:
            report.fields |= removed.fields_of(removal)
        ssh_config.remove(target)
        report.note(left_behind[:1])
        report.say_each(removed.closing_lines(removal, delete_data))
        fix = "Delete it in Google's console once you no longer need it."
        for one in asking.outliving:
            report.note([Problem("warning", "still-billed", target.name, f"This may still be billed: {one}.", fix)])
        report.note([*removal.problems, *_running_elsewhere(removal)])


@contextmanager
def _showing(removal: engine.Removal, report: Report, verbose: bool) -> Iterator[list[Problem]]:
    """Shows the removal as it runs. Yields the problems of hosts, whose delete succeeds even if it leaves something."""
    left_behind: list[Problem] = []

    def collect(text: str) -> None:
        if JSON_MARK in text:
            left_behind.extend(problems_in(text[text.index(JSON_MARK) :]))

    def say(line: str) -> None:
        collect(line)
        progress(report)(line)

    with watching(report, resource_name(removal.target.name), times_steps=False) as show:

        def watch(event: automation.EngineEvent) -> None:
            collect(event.diagnostic_event.message if event.diagnostic_event else "")
            show(event)

        removal.say, removal.watch = say, None if verbose else watch
        yield left_behind


@dataclass
class _Asking:
    target: Target
    report: Report
    ask: bool
    delete_data: bool = False
    has_agreed: bool = False
    # The ids of the disks that the user has seen, and agreed to delete.
    confirmed_ids: set[str] = field(default_factory=set)
    # Cloud resources that Kubernetes created, which outlive the GKE cluster.
    outliving: list[str] = field(default_factory=list)

    def machine(self, state: State) -> None:
        name, place = self.target.name, place_of(state)
        disks = disks_in(sandbox.look_up(name)) if self.target.kind == Kind.SANDBOX else engine.disks_listed(state)
        lost = what_is_lost(bool(disks), state.has_home_on_boot_disk())
        loss = "its data disk, for good" if self.delete_data and disks else lost
        where = f" in {place}" if place else ""
        question = f"Delete the machine of {name}{where}, with {loss}?"
        if self.target.is_host:
            question = f"Remove what {name} installed on its host, with everything in that folder?"
        if self.target.cloud.manages_nodes:
            question = f"Delete the cluster of {name}{where}, with everything that runs in it?"
            self.outliving = list(map(printable, gke.outliving_resources(self.target, state)))
            for one in self.outliving:
                self.report.say(f"Not in the stack, and may still be billed afterwards: {one}")
            if self.outliving:
                question = f"To remove those too, answer no and delete them with kubectl first. {question}"
        if self.ask and (running := _running_jobs(state)):
            question = f"These jobs are running, and would be ended: {', '.join(running)}. {question}"
        if self.delete_data:
            self._show(place or Place(self.target.cloud.name), disks)
        self._confirm(question)

    def remains(self, ids: list[str], facts: Facts) -> None:
        self.report.say("These have the stack's name, but its state does not list them:")
        self.report.say_each(f"  {one}" for one in ids)
        loss = f", with {what_is_lost(bool(disks_in(facts)))}" if vms_in(facts) else ""
        self._confirm(f"Delete them{loss}?")

    def data(self, place: Place, disks: Sequence[DiskFacts]) -> None:
        if unseen := [disk for disk in disks if disk.id not in self.confirmed_ids]:
            self._show(place, unseen)
            self._confirm("Delete this data, for good?")
        self.report.say(f"Deleting the data disk{'s' * (len(disks) > 1)}.")

    def damaged_state(self) -> None:
        self.report.say(f"The state in {self.target.folder} is damaged.")
        self._confirm("Delete the state, and look for the machine without it?")

    def _show(self, place: Place, disks: Sequence[DiskFacts]) -> None:
        self.report.say_each(f"Data to delete, in {place}: {removed.describe(disk)}" for disk in disks)
        self.confirmed_ids |= {disk.id for disk in disks}

    def _confirm(self, question: str) -> None:
        if self.ask and not typer.confirm(question, err=True):
            message = "The rest is kept." if self.has_agreed else "Nothing was changed."
            raise refuse("cancelled", self.target.name, message)
        self.has_agreed = True


def _running_jobs(state: State) -> list[str]:
    """Returns the unfinished jobs' names, or [] on any failure: nothing may stop `down` deleting a billed VM."""
    with suppress(OSError, Refused):
        if nodes := cluster_jobs.job_nodes(state):
            listed = [whole.job for whole in cluster_jobs.list_everywhere(nodes)[0]]
            return [job.name or str(job.id) for job in listed if not job.is_over]
    return []


def _running_elsewhere(removal: engine.Removal) -> list[Problem]:
    """Returns an error if a machine still exists that the user probably meant to delete."""
    target = removal.target
    if removal.is_unknown and (others := deployed.stacks_without_file(target)):
        message = f"These stacks have a machine and no file: {', '.join(others)}."
        fix = f"If you renamed a stack file, run `gpurig down {target.arguments.replace(target.name, others[0], 1)}`."
        return [Problem("error", "not-as-deployed", target.name, message, fix)]
    if target.kind == Kind.SANDBOX and (place := deployed.machine_in_the_backend(target)):
        message = f"The sandbox is gone, but this stack also has a machine in {place}."
        return [Problem("error", "still-billed", target.name, message, "Run the command again to delete that too.")]
    return []


def _interruption_problem(removal: engine.Removal) -> Problem:
    target, left = removal.target, "what it had"
    end_orphans(run_mark(target))
    with suppress(Refused, automation.CommandError, KeyboardInterrupt):
        left = engine.names_in(backend_of(target).state())
    billed = ", and may be billed" if target.kind == Kind.BACKEND and not target.is_host else ""
    sentences = ["Interrupted.", f"These remain{billed}: {left}." if left else "The state lists no machine."]
    if removal.is_erasing:
        sentences.append(f"The deletion of {', '.join(removal.kept)} may have begun.")
    elif not target.is_host:
        sentences.append("No data disk was deleted.")
    fix = f"`gpurig status {target.arguments}` shows what is left, and `gpurig down {target.arguments}` resumes."
    return Problem("error", "cancelled", target.name, " ".join(sentences), fix)


def take_over(target: Target, report: Report, ask: bool, may_replace: bool) -> Target:
    """Deletes the unlisted resources that have the stack's name, for `up --adopt`. Returns the adopting target."""
    target = replace(target, adopt=True)

    def agree(ids: list[str], facts: Facts) -> None:
        has_machine = vms_in(facts) or target.kind == Kind.SANDBOX or target.cloud.manages_nodes
        if has_machine and not may_replace:
            message = f"Only the state that made {ids[0]} can log in to it, so taking it over replaces it. "
            message += f"That ends whatever runs there, and {what_is_lost(bool(disks_in(facts)))} is lost."
            fix = "Use the `pulumi login` that made it, or add --replace."
            raise refuse("machine-change", target.name, message, fix)
        _Asking(target, report, ask).remains(ids, facts)

    with engine_errors():
        taking.take_over(require_root_if_local(target), progress(report), agree)
    return target
