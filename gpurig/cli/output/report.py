"""A command's output: lines for a person, or one JSON object on standard output."""

import json
import os
import sys
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any

import typer

from gpurig.base.problems import Code, Interrupted, Problem, Refused
from gpurig.clouds import cloud_named
from gpurig.plan import EnvironmentPlan, FabricPlan, Plan, SoftwarePlan
from gpurig.plan.prices import dollars
from gpurig.review.sections import section_lines, sections_of

_COLOURS = {"error": "red", "warning": "yellow", "passed": "green", "not verified": "yellow"}


def _coloured(word: str) -> str:
    colour = _COLOURS.get(word.strip())
    return typer.style(word, fg=colour) if colour and not os.environ.get("NO_COLOR") else word


def printable(text: str) -> str:
    """Replaces control characters with spaces, so that text from a log or a machine cannot drive the terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def escaped(text: str) -> str:
    """Escapes control characters, for a name or command in which the exact character matters."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def duration(seconds: float) -> str:
    minutes, rest = divmod(max(0, round(seconds)), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def age(seconds: float) -> str:
    days = int(seconds // 86400)
    return f"{days} days" if days >= 2 else duration(seconds)


def _disks(plan: Plan) -> str:
    boot, data = f"boot {plan.boot_disk_gb} GB", plan.data_disk
    if data is None:
        return boot
    unless = " (a machine that exists keeps what it has)" if data.is_default and not data.existing_id else ""
    return f"{boot}, data {data.size_gb} GB{unless}"


def _fabric(fabric: FabricPlan) -> str:
    parts = [fabric.kind or "plain", "compact" if fabric.compact else "", f"MTU {fabric.mtu}" if fabric.mtu else ""]
    extra = Counter(nic.type for nic in fabric.nics)
    return ", ".join([*filter(None, parts), *(f"{count} more {kind}" for kind, count in extra.items())])


def _contents(environment: EnvironmentPlan) -> str:
    parts = [f"Python {environment.python}"]
    for name, version in environment.frameworks.items():
        cuda = toolkit.cuda if (toolkit := environment.toolkits.get(name)) else None
        parts.append(
            f"{name} {version}" + (" for the CPU" if name in environment.on_cpu else f" with CUDA {cuda}" * bool(cuda))
        )
    return ", ".join([*parts, *(f"{name} {version}" for name, version in environment.libraries.items())])


def _verdict(verify: Mapping[str, Any]) -> str:
    if verify["status"] == "verified":
        return "Verified."
    others = [check for check in verify["checks"] if check["status"] != "passed"]
    if others and all(one["status"] == "not verified" and one["detail"].startswith("no GPU on ") for one in others):
        return "Ready. Every check passed, apart from those that need a GPU, which this machine does not have."
    return 'The checks marked "not verified" above did not run, so the machine is not fully verified.'


class Report:
    def __init__(self, as_json: bool, **defaults: Any) -> None:
        self.as_json = as_json
        self.fields: dict[str, Any] = defaults
        self.problems: list[Problem] = []

    def say(self, line: str) -> None:
        # With --json, standard output holds only the JSON object.
        typer.echo(line, err=self.as_json)

    def say_each(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.say(line)

    @contextmanager
    def warning_of_refusals(self, unless: Collection[Code] = (), **changes: Any) -> Iterator[None]:
        """Turns a refusal within the block into warnings, so that the command continues."""
        try:
            yield
        except Refused as refused:
            if any(problem.code in unless for problem in refused.problems):
                raise
            self.note(replace(problem, severity="warning", **changes) for problem in refused.problems)

    def note(self, problems: Iterable[Problem]) -> None:
        for problem in problems:
            self.problems.append(problem)
            typer.echo(f"{_coloured(problem.severity)}: {problem}", err=True)

    def environments(self, software: SoftwarePlan) -> None:
        named = ((step.removeprefix("env-"), one) for step, one in software.environments.items() if one.python)
        self.say_each(f"environment {name}: {_contents(one)}" for name, one in named)

    def plan(self, plan: Plan) -> None:
        from gpurig.planner.cost import describe_cost  # loads the planner, which daily commands do without

        machine, software = plan.machine, plan.software
        rows = [
            ("cloud", f"{machine.cloud}, {machine.os}"),
            ("gpu", f"{machine.gpu_count} x {machine.gpu}" if machine.gpu else "none"),
        ]
        rows += [(key, value) for key, value in (("type", machine.type), ("zone", machine.zone)) if value]
        if not (plan.host or cloud_named(machine.cloud).uses_declared_servers):
            rows.append(("disks", _disks(plan)))
        if plan.gke:
            rows += [("GPU nodes", f"0 to {plan.gke.max_nodes}"), ("system node", plan.gke.system.machine_type)]
        if "scratch" in plan.reasons:
            rows.append(("scratch", "/scratch"))
        if plan.idle_minutes or "idle stop" in plan.reasons:
            rows.append(("idle stop", f"after {duration(plan.idle_minutes * 60)}" if plan.idle_minutes else "off"))
        rows.append(("mtu", str(plan.network.mtu or "unchanged")))
        if plan.workers:
            rows.insert(1, ("nodes", f"{plan.node_count}, each as below"))
        if plan.workers or plan.fabric.kind:
            rows.append(("fabric", _fabric(plan.fabric)))
        rows += [("driver", software.versions()["driver"]), ("cuda", software.cuda), ("cudnn", software.cudnn)]
        for name, version in software.frameworks.items():
            own = software.toolkits.get(name)
            own = own if own and own.cuda else None
            cudnn = f" and cuDNN {own.cudnn}" if own and own.cudnn else ""
            rows.append((name, f"{version}, with CUDA {own.cuda}{cudnn}" if own else version))
        if machine.os.startswith("macos") and software.cuda == "none":
            rows = [row for row in rows if row[0] not in ("driver", "cuda", "cudnn")]
        elif cloud_named(machine.cloud).runs_local_guests:
            absent = {"driver", "cuda", "cudnn"} - {step.name for step in plan.steps}
            rows = [row for row in rows if row[0] not in absent]
        self.table([name, value, plan.reasons.get(name, "")] for name, value in rows)
        self.environments(software)
        self.say_each(map(printable, section_lines(plan)))
        if plan.workers and plan.host:
            self.say(f"hosts: {', '.join(node.host.login.address for node in plan.nodes if node.host)}")
        self.say(f"steps: {', '.join(step.name for step in plan.steps)}")
        if plan.cost.items:
            self.say(describe_cost(plan.cost))
            self.table(
                [f"  {item.name}", f"{dollars(item.hourly)} an hour", f"{dollars(item.monthly)} a month"]
                if item.hourly is not None
                else [f"  {item.name}", "price unknown", ""]
                for item in plan.cost.items
            )

    def verification(self, verify: Mapping[str, Any]) -> None:
        self.table([check["name"], check["status"], check["detail"]] for check in verify["checks"])
        self.say(_verdict(verify))

    def table(self, rows: Iterable[list[str]]) -> None:
        """Prints three columns without wrapping, so that a log can be searched by line."""
        cells = list(rows)
        first, second = (max((len(row[column]) for row in cells), default=0) for column in (0, 1))
        for name, value, detail in cells:
            self.say(f"{name.ljust(first)}  {_coloured(value.ljust(second))}  {detail}".rstrip())


def code_of(error: OSError) -> Code:
    if isinstance(error, ConnectionError):
        return "unreachable"
    return "not-found" if isinstance(error, FileNotFoundError) else "local-error"


@contextmanager
def reporting(as_json: bool, **defaults: Any) -> Iterator[Report]:
    """Yields a command's report, and then prints its JSON. An error exits with 1, without a traceback."""
    report, is_interrupted = Report(as_json, **defaults), False
    try:
        yield report
    except Refused as refused:
        is_interrupted = isinstance(refused, Interrupted)
        report.note(refused.problems)
    except (KeyboardInterrupt, typer.Abort):
        is_interrupted = True
        report.note([Problem("error", "cancelled", "", "Interrupted.")])
    except BrokenPipeError:
        raise
    except OSError as error:
        report.note([Problem("error", code_of(error), str(error.filename or ""), f"{error.strerror or error}.")])
    if as_json:
        json.dump(report.fields | {"problems": [asdict(problem) for problem in report.problems]}, sys.stdout, indent=2)
        print()
    if any(problem.severity == "error" for problem in report.problems):
        raise typer.Exit(130 if is_interrupted else 1)


def plan_fields(plan: Plan) -> dict[str, Any]:
    machine = plan.machine
    return {
        "machine": {key: getattr(machine, key) for key in ("cloud", "type", "gpu", "gpu_count", "zone")},
        "software": plan.software.versions(),
        "network": {"mtu": plan.network.mtu},
        "steps": [{"name": step.name, "after": [*step.after, *step.built_on]} for step in plan.steps],
        "cost": asdict(plan.cost),
        "idle_stop_minutes": plan.idle_minutes,
        "toolkits": {name: asdict(toolkit) for name, toolkit in plan.software.toolkits.items()},
        "reasons": dict(plan.reasons),
        **sections_of(plan),
        **({"gke": plan.gke.summary()} if plan.gke else {}),
        "nodes": [
            {
                "node": node.rank,
                "name": node.name,
                "host": node.host and node.host.login.address,
                "data_disk": node.data_disk and node.data_disk.name,
                "steps": [step.name for step in node.steps],
            }
            for node in plan.nodes
        ],
        "fabric": plan.fabric._asdict() | {"nics": [nic._asdict() for nic in plan.fabric.nics]},
    }
