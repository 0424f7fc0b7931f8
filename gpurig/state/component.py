"""Finds a `GpuMachine` or a `GpuHost` in the state of the user's own program, and narrows that state to it."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpurig.base.names import MachineName
from gpurig.base.problems import Problem, Refused, refuse
from gpurig.base.secret import reveal_secrets
from gpurig.config.config_keys import normalize_config
from gpurig.config.program import Program
from gpurig.config.stackfile import StackFile
from gpurig.spec.values import shortened
from gpurig.state import State
from gpurig.state.holdings import recorded_cloud

_HOST_TYPE = "gpurig:index:GpuHost"
_TYPES = ("gpurig:index:GpuMachine", _HOST_TYPE)


@dataclass(frozen=True)
class Component:
    program: Program
    # As `pulumi --stack` takes it.
    stack: str
    # Holds only the component, what lies under it, and the providers that those use. It has their secrets.
    state: State = field(repr=False)

    @property
    def resource(self) -> dict[str, Any]:
        return next(one for one in self.state.resources if one["type"] in _TYPES)

    @property
    def is_gpu_host(self) -> bool:
        return bool(self.resource["type"] == _HOST_TYPE)

    @property
    def name(self) -> MachineName:
        stack, project, _, own = self.resource["urn"].removeprefix("urn:pulumi:").split("::", 3)
        return MachineName.of(f"{self.stack}/{own}", f"{project}/{stack}/{own}")

    @property
    def lock_file(self) -> Path | None:
        return self.program.work_folder / lock if (lock := self._output("lock")) else None

    @property
    def file(self) -> StackFile:
        """Returns the sections that it was deployed with, as if they were a stack file."""
        problems: tuple[Problem, ...] = ()
        if not (sections := json.loads(self._output("sections") or "{}")):
            message = "Its settings are not in the state, as after an earlier gpurig or a failed update."
            problems = (Problem("error", "not-as-deployed", "", message, f"Run `pulumi up --stack {self.stack}`."),)
        config, _ = normalize_config({f"gpurig:{key}": value for key, value in sections.items()}, self.program.name)
        # The state is the authority: a failed update may have recorded sections that it did not apply.
        config["gpurig:machine"] = {**config.get("gpurig:machine", {}), **self._cloud}
        folder = (self.program.work_folder / (self._output("folder") or "")).resolve()
        return StackFile(self.name, {"config": config}, folder, False, problems, program=self.program.folder)

    @property
    def _cloud(self) -> dict[str, str]:
        kinds = (one["type"].split(":") for one in self.state.resources)
        named = (kind[1] for kind in kinds if kind[0] == "gpurig" and kind[-1] == "Machine")
        return {"cloud": cloud} if (cloud := recorded_cloud(self.state) or next(named, None)) else {}

    def _output(self, name: str) -> Any:
        return reveal_secrets((self.resource.get("outputs") or {}).get(name))


def components_in(state: State) -> dict[str, dict[str, Any]]:
    """Returns the state's machines, by their resource's name."""
    return {one["urn"].split("::", 3)[3]: one for one in state.resources if one["type"] in _TYPES}


def narrowed(state: State, urn: str) -> State:
    """Returns the resource with this URN, what lies under it, and the providers that those use."""
    within = {urn}
    # A state lists a parent before its children.
    for resource in state.resources:
        if resource.get("parent") in within:
            within.add(resource["urn"])
    return with_providers(state, [one for one in state.resources if one["urn"] in within])


def with_providers(state: State, resources: list[dict[str, Any]]) -> State:
    """Returns a state of these resources and their providers."""
    used = {one.get("provider") for one in resources}
    # A provider that an unfinished update has replaced is marked for deletion, and may still be in use.
    every = state.deployment.get("resources") or []
    providers = [one for one in every if f"{one['urn']}::{one.get('id')}" in used and one not in resources]
    return State({"resources": [*(one | {"delete": False} for one in providers), *resources]})


def find_component(program: Program, word: str, read: Callable[[str], State | None]) -> Component:
    """Returns the machine that the word names. `read` returns a stack's state, or None if there is no such stack."""
    refusals = []
    for stack, name in program.readings(word):
        if (state := read(stack)) is None:
            continue
        machines = components_in(state)
        if found := machines.get(name or (next(iter(machines)) if len(machines) == 1 else "")):
            return Component(program, stack, narrowed(state, found["urn"]))
        refusals.append(_not_among(stack, name, machines))
    fix = "`pulumi stack ls` lists them. Write STACK/NAME, where NAME is that of a GpuMachine or a GpuHost."
    message = f"The Pulumi program in {program.folder} has no such stack."
    raise refusals[0] if refusals else refuse("not-found", shortened(word), message, fix)


def _not_among(stack: str, name: str | None, machines: Iterable[str]) -> Refused:
    if not (names := _listed(stack, machines)):
        message = "This stack has no GpuMachine or GpuHost."
        return refuse("no-machine", stack, message, f"If the program declares one, run `pulumi up --stack {stack}`.")
    if name is None:
        return refuse("usage", stack, "This stack has several machines.", f"Name one of: {names}.")
    return refuse("not-found", shortened(f"{stack}/{name}"), "No such machine.", f"Name one of: {names}.")


def _listed(stack: str, machines: Iterable[str]) -> str:
    return ", ".join(f"{stack}/{name}" for name in sorted(machines))


def require_stack_files_state(stack: str, state: State) -> None:
    """Refuses the state of a user's program that was taken for a stack file's, since `down` would delete all of it."""
    # A move may have set all of a stack file's resources aside.
    others = [one for one in state.deployment.get("resources") or [] if not one["type"].startswith("pulumi:")]
    own = (one for one in others if one["type"].startswith("gpurig:"))
    # A URN lists the types of a resource's parents.
    if others and all(any(kind in one["urn"] for kind in _TYPES) for one in own):
        fix = f"Use `pulumi up --stack {stack}` or `pulumi destroy --stack {stack}`."
        if names := _listed(stack, components_in(state)):
            fix += f" For `gpurig ssh` and the like, name a machine: {names}."
        raise refuse("not-owner", stack, "This stack was deployed by a Pulumi program, and not from a stack file.", fix)
