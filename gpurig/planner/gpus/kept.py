"""The GPU that a stack keeps instead of choosing again, and whether a lock's versions run on it."""

from collections.abc import Iterator
from dataclasses import replace

from gpurig.clouds import cloud_named, vm_cloud
from gpurig.compat.request import VersionRequest, without_unknowns
from gpurig.compat.solver import solve
from gpurig.plan import MachinePlan, Recipe, SoftwarePlan, Toolkit
from gpurig.plan.chosen_gpu import as_chosen
from gpurig.plan.facts import Facts
from gpurig.plan.lock import Lock
from gpurig.planner.installers.common import SoftwareRequest
from gpurig.planner.recipes import with_recipes
from gpurig.planner.solving import request_of
from gpurig.planner.targets.host import gpu_model
from gpurig.spec import Machine, Spec
from gpurig.spec.gpus import Gpu, GpuChoice


def kept_gpu(wanted: Machine, facts: Facts, lock: Lock | None) -> Gpu | None:
    """Returns the GPU of the existing machine if it meets the request, or else the one that the choice has taken."""
    assert isinstance(wanted.gpu, GpuChoice)
    return existing_gpu(wanted, facts, lock) or wanted.gpu.taken


def existing_gpu(wanted: Machine, facts: Facts, lock: Lock | None) -> Gpu | None:
    """Returns the GPU of the VM, the node pool or the host, if it meets the request."""
    if facts.host:
        models = (Gpu(gpu_model(name), len(facts.host.gpus)) for name in facts.host.gpus)
        return next(filter(None, (as_chosen(wanted, gpu, None) for gpu in models)), None)
    vm, provider = facts.together.vm or facts.vm, cloud_named(wanted.cloud).provider
    if not (vm and provider):
        return None
    # GKE records its settings by the stack's keys, and AWS records only the type.
    settings = {key.removeprefix("machine."): value for key, value in vm.settings.items()}
    kind, (model, _, count) = settings.get("type"), settings.get("gpu", "").partition(":")
    if count.isdecimal():
        return as_chosen(wanted, Gpu(model, int(count)), kind)
    if listed := vm_cloud(provider.name).offers.machine_types.get(kind or ""):
        return as_chosen(wanted, Gpu(listed.gpu, listed.gpu_count), kind) if listed.gpu else None
    return lock.chosen_from(wanted) if lock and kind and lock.type == kind else None


def carried_over(lock: Lock, spec: Spec) -> Lock | None:
    """Returns a lock with the same versions for the single GPU of `spec`, or None if they do not suit it."""
    before, now = lock.gpu, spec.machine.one_gpu
    if before == now or not (before and now):
        return lock
    if before.model != now.model:
        if not all(solve(without_unknowns(one)[0]) for one in _requests(lock.software, spec, now.model)):
            return None
        # A build from source is compiled for one generation of GPUs.
        if _recipes(lock.software, spec, before) != _recipes(lock.software, spec, now):
            return None
    return Lock.of(spec, spec.machine.type, None, lock.software)


def _requests(software: SoftwarePlan, spec: Spec, model: str) -> Iterator[VersionRequest]:
    """Yields a request with the exact versions of the toolkit, of each framework and of each environment."""
    asked, driver = request_of(spec, model), software.driver
    base = asked.changed(dict.fromkeys((*asked.frameworks, *(f"{name}.cuda" for name in asked.frameworks))))
    base = base.changed({"driver": driver.version, "driver_module": driver.module})
    base = base.changed({"cuda": software.cuda, "cudnn": software.cudnn})
    if driver.source in ("preinstalled", "signed"):
        base = base.changed({"driver_source": driver.source})

    def built(name: str, version: str, toolkit: Toolkit | None) -> dict[str, str | None]:
        return {name: version, f"{name}.cuda": toolkit.cuda if toolkit else None}

    yield base
    for name, version in software.frameworks.items():
        yield base.changed(built(name, version, software.toolkit_of(name)))
    for one in software.environments.values():
        request = base.changed(one.libraries)
        for name in one.frameworks.keys() - one.on_cpu:
            request = request.changed(built(name, one.frameworks[name], one.toolkits.get(name)))
        yield request


def _recipes(software: SoftwarePlan, spec: Spec, gpu: Gpu) -> dict[str, Recipe]:
    machine = MachinePlan(spec.machine.cloud, spec.machine.os, gpu.model, gpu.number)
    return with_recipes(SoftwareRequest(spec, machine, replace(software, recipes={}))).recipes
