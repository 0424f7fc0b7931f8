"""Asks the cloud what a stack has now, through the provider, and without touching the stack's state."""

from collections.abc import Sequence

from pulumi import automation

from gpurig.base.names import resource_name
from gpurig.base.problems import Refused
from gpurig.clouds import vm_cloud
from gpurig.clouds.price_cache import cached_prices
from gpurig.config.parse import parse_spec
from gpurig.config.stackfile import StackFile
from gpurig.engine.throwaway import throwaway_stack
from gpurig.plan import Plan
from gpurig.plan.chosen_gpu import taking
from gpurig.plan.facts import DriverFacts, Facts
from gpurig.plan.lock import Lock, read_lock
from gpurig.plan.program_inputs import SKIP_VARIABLE, Search, facts_from_json
from gpurig.planner import draft_plan, make_plan
from gpurig.planner.held_versions import Held, with_deployed_gpu
from gpurig.spec import Spec
from gpurig.state import State
from gpurig.state.decryption import Encrypted, with_decrypted
from gpurig.state.target import Kind, Target


def look_up(
    target: Target,
    config: automation.ConfigMap,
    everywhere: bool = True,
    *,
    also: Sequence[str] = (),
    nearby: bool = False,
    every_node: bool = False,
) -> Facts:
    """Returns what a stack has on GCP or AWS. `config` is the stack's own, and supplies secret provider settings.

    `also` lists further zones of the stack. With `nearby`, only the stack's own regions are searched.
    """
    search = _search(target)
    places = list(dict.fromkeys([*search.places, *also]))
    search = search._replace(places=places, everywhere=everywhere, every_node=every_node)
    settings = {"gpurig:search": search._asdict()}
    with throwaway_stack(target, target.cloud.name, "export_facts", settings, config) as stack:
        if nearby:
            stack.workspace.env_vars = {**stack.workspace.env_vars, SKIP_VARIABLE: "all"}
        return facts_from_json(stack.up(show_secrets=False).outputs["facts"].value)


def places_of(target: Target) -> list[str]:
    """Returns the zones, or on AWS the regions, that the stack's file leads to."""
    return list(_search(target).places)


def spec_of(target: Target) -> Spec:
    """Returns the spec as the program will read it."""
    file = target.file
    if target.kind != Kind.REHEARSAL:
        return taking(file.spec, target.gpu)
    return taking(parse_spec(target.document()["config"], file.folder, file.project, file.problems), target.gpu)


def plan_with(target: Target, facts: Facts) -> Plan:
    """Returns the plan that the program makes when it finds these facts."""
    return make_plan(target.name, spec_of(target), _with_prices(target, facts), _lock_of(target))


def plan_against_state(target: Target, facts: Facts, state: State) -> tuple[Spec, Plan]:
    """Returns a spec and plan to compare with the state: with the state's held versions, and secrets decrypted."""
    file, spec, lock = target.file, spec_of(target), _lock_of(target)
    if encrypted := Encrypted.of(file):
        spec = parse_spec(with_decrypted(target.document()["config"], encrypted), file.folder, file.project)
    name = resource_name(target.name)
    spec = with_deployed_gpu(spec, state.resources, name)
    facts = facts._replace(driver=DriverFacts.among(lambda step: state.parameters_of(f"{name}-{step}")))
    if lock is None and (held := Held.among(state.resources, name)):
        lock = held.lock_for(spec, facts)
    return spec, make_plan(target.name, spec, _with_prices(target, facts), lock)


def _with_prices(target: Target, facts: Facts) -> Facts:
    return facts._replace(prices=cached_prices(target.cloud.name))


def revealed_secrets(file: StackFile) -> dict[str, str]:
    """Returns the plain texts of the file's secrets, by marker."""
    secrets = parse_spec(with_decrypted(file.config, Encrypted.of(file)), file.folder, file.project).marked_secrets
    return {marker: secret.text for marker, secret in secrets.items()}


def _lock_of(target: Target) -> Lock | None:
    return read_lock(target.lock_file) if target.use_lock else None


def _search(target: Target) -> Search:
    assert target.cloud.provider
    cloud, default = vm_cloud(target.cloud.provider.name), target.cloud.default_zone(target.file.config)
    try:
        spec = spec_of(target)
        machine = draft_plan(target.name, spec, Facts(default_zone=default), _lock_of(target)).machine
    except Refused:
        # A mistake in the file must not hide what is billed.
        return Search(cloud.zones([default] if default else []) or [cloud.catalog.default_zone])
    places = cloud.zones(spec.machine.zones) or [str(machine.zone)]
    return Search(places, spec.network.subnet, machine.type, nodes=spec.machine.nodes)
