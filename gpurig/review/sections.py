"""Reads a machine's variables, buckets and services from its steps, which a plan and a state both have."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from gpurig.base.secret import is_marker
from gpurig.plan import Plan
from gpurig.spec.buckets import BucketUrl

VARIABLES, BUCKETS = "variables", "buckets"
# The parameters of each step, by the step's name.
Parameters = Mapping[str, Mapping[str, str]]


class Mount(NamedTuple):
    folder: str
    url: str
    writable: bool

    def __str__(self) -> str:
        return f"{self.url}, {'writable' if self.writable else 'read-only'}"


def variables_in(files: Mapping[str, str]) -> dict[str, str]:
    """Returns the variables among a step's files. A secret's value is its marker."""
    return dict(entry.partition("=")[::2] for entry in files.get(VARIABLES, "").split("\0")[:-1])


def mounts_in(steps: Parameters) -> list[Mount]:
    listed = json.loads(steps.get(BUCKETS, {}).get("MOUNTS") or "[]")
    return [
        Mount(one["folder"], str(BucketUrl(one["scheme"], one["name"], one["prefix"])), one["writable"])
        for one in listed
    ]


def service_of(step: str, parameters: Mapping[str, str]) -> str | None:
    """Returns the name of the service that a step installs, if it installs one."""
    name = parameters.get("SERVICE")
    return name if step == f"service-{name}" else None


def ports_in(steps: Parameters) -> dict[str, int]:
    """Returns each service's port, by the service's name."""
    return {name: int(one["PORT"]) for step, one in steps.items() if (name := service_of(step, one))}


def sections_of(plan: Plan) -> dict[str, Any]:
    """Returns the sections for JSON. Variables are listed by name alone."""
    steps = {step.name: step.parameters for step in plan.steps}
    variables = next((variables_in(step.texts) for step in plan.steps if step.name == VARIABLES), {})
    return {
        "env": [name for name, value in variables.items() if not is_marker(value)],
        "secrets": [name for name, value in variables.items() if is_marker(value)],
        "buckets": [mount._asdict() for mount in mounts_in(steps)],
        "services": [{"name": name, "port": port} for name, port in ports_in(steps).items()],
    }


def section_lines(plan: Plan) -> list[str]:
    found = sections_of(plan)
    return [
        *(f"{key}: {', '.join(found[key])}" for key in ("env", "secrets") if found[key]),
        *(f"bucket {one['folder']}: {Mount(**one)}" for one in found["buckets"]),
        *(f"service {one['name']}: port {one['port']}" for one in found["services"]),
    ]
