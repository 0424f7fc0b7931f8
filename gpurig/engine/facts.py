"""Asks the cloud what a stack has now, through the provider, and without touching the stack's state."""

from collections.abc import Sequence

from pulumi import automation

from gpurig.catalog import catalog
from gpurig.decryption import Encrypted, with_decrypted
from gpurig.engine.state import State
from gpurig.engine.target import Target
from gpurig.engine.throwaway import throwaway_stack, unencrypted_provider_config
from gpurig.found import Facts
from gpurig.held import Held
from gpurig.lock import Lock, read_lock
from gpurig.names import resource_name
from gpurig.parse import parse_spec
from gpurig.plan import Plan
from gpurig.planner import draft_plan, make_plan
from gpurig.planner.regions import gcp_zones
from gpurig.problems import Refused
from gpurig.search import SKIP_VARIABLE, Search, facts_in
from gpurig.spec import Spec


def look_up(
    target: Target,
    config: automation.ConfigMap | None = None,
    everywhere: bool = True,
    *,
    also: Sequence[str] = (),
    nearby: bool = False,
    every_node: bool = False,
) -> Facts:
    """Of a stack on GCP or AWS. `config` is the stack's own, for provider settings that are secret.

    `also` are further zones of its own. With `nearby`, no region but its own is asked.
    """
    search = _search(target)
    places = list(dict.fromkeys([*search.places, *also]))
    search = search._replace(places=places, everywhere=everywhere, every_node=every_node)
    settings = unencrypted_provider_config(target) if config is None else config
    with throwaway_stack(target, target.cloud_name, "look", {"gpurig:search": search._asdict()}, settings) as stack:
        if nearby:
            stack.workspace.env_vars = {**stack.workspace.env_vars, SKIP_VARIABLE: "all"}
        return facts_in(stack.up(show_secrets=False).outputs["facts"].value)


def places_of(target: Target) -> list[str]:
    """The zones, or on AWS regions, that the stack's file leads to."""
    return list(_search(target).places)


def spec_of(target: Target) -> Spec:
    """As the program will read it."""
    file = target.file
    if target.kind != "rehearsal":
        return file.spec
    return parse_spec(target.document()["config"], file.folder, file.project, file.problems)


def plan_with(target: Target, facts: Facts) -> Plan:
    """The plan that the program makes when it finds these facts."""
    return make_plan(target.name, spec_of(target), facts, _lock_of(target))


def plan_over(target: Target, facts: Facts, state: State) -> tuple[Spec, Plan]:
    """As `plan_with`, but fit to compare with the state: with the versions that it holds, and secrets decrypted."""
    file, spec, lock = target.file, spec_of(target), _lock_of(target)
    if encrypted := Encrypted.of(file):
        spec = parse_spec(with_decrypted(target.document()["config"], encrypted), file.folder, file.project)
    if lock is None and (held := Held.among(state.resources, resource_name(target.name))):
        lock = held.lock_for(spec, facts)
    return spec, make_plan(target.name, spec, facts, lock)


def _lock_of(target: Target) -> Lock | None:
    return read_lock(target.lock_file) if target.use_lock else None


def _askable(target: Target, places: Sequence[str]) -> list[str]:
    """GCP is asked zone by zone."""
    return gcp_zones(places) if target.cloud_name == "gcp" else list(places)


def _search(target: Target) -> Search:
    default = target.file.default_zone(target.cloud_name)
    try:
        spec = spec_of(target)
        machine = draft_plan(target.name, spec, Facts(default_zone=default), _lock_of(target)).machine
    except Refused:
        # A mistake in the file must not hide what is billed.
        return Search(
            _askable(target, [default] if default else [])
            or [catalog().clouds[target.cloud_name.replace("gke", "gcp")].default_zone]
        )
    places = _askable(target, spec.machine.zones) or [str(machine.zone)]
    return Search(places, spec.network.subnet, machine.type, nodes=spec.machine.nodes)
