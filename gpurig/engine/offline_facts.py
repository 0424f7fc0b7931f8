"""Gathers the facts that planning can have without asking a cloud."""

from gpurig.clouds import cloud_named
from gpurig.clouds.price_cache import cached_prices
from gpurig.config.stackfile import StackFile
from gpurig.plan.facts import Facts
from gpurig.planner import draft_plan
from gpurig.spec import Spec


def offline_facts(file: StackFile, spec: Spec) -> Facts:
    return Facts(default_zone=file.default_zone(spec.machine.cloud), prices=cached_prices(spec.machine.cloud))


def facts_with_host(file: StackFile, spec: Spec) -> Facts:
    """Returns the offline facts, or inspects an existing host, which decides the versions that are shown or locked."""
    if not cloud_named(spec.machine.cloud).uses_existing_machines:
        return offline_facts(file, spec)
    from gpurig.remote import inspect_host

    request = inspect_host.request(spec, draft_plan(file.name, spec))
    return Facts(host=inspect_host.parse_host_facts(inspect_host.answer(request)))
