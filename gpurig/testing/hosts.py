"""Makes up the existing hosts that a stack names."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from gpurig.base.problems import Refused
from gpurig.catalog import catalog
from gpurig.plan import PREFIXES
from gpurig.plan.facts import Facts, HostFacts
from gpurig.plan.lock import Lock
from gpurig.planner import make_plan
from gpurig.planner.targets.host_cluster import host_specs
from gpurig.planner.tested import glibc_of
from gpurig.spec import Spec
from gpurig.spec.gpus import Gpu, GpuChoice

_USER, _GPU = "ada", Gpu("T4", 1)
_SERVER = HostFacts("id", _USER, "ubuntu-22.04", "x86_64", "2.35", "5.15.0", True, "", False, 500)
_SERVER = _SERVER._replace(gpus=(_GPU.model,), gpus_on_bus=1, programs=("make", "g++"))
_MAC = HostFacts("id", _USER, "macos-15.1", "arm64", "", "24.1.0", True, "", False, 500)
_INTEL_MAC = {"os": "macos-10.13.3", "architecture": "x86_64", "kernel": "17.4.0", "os_build": "17D102"}


def inspect(request: str, found: Mapping[str, Any], rank: int = 0) -> str:
    """Answers as `gpurig.remote.inspect_host` does. `found` replaces fields of a usual server or Mac."""
    if isinstance(asked := json.loads(request), list):
        return json.dumps([inspect(one, found, rank) for rank, one in enumerate(asked)])
    name, folder, wants_sudo = asked["arguments"]
    home = f"/Users/{_USER}" if asked.get("mac") else f"/home/{_USER}"
    folder = folder or (f"{PREFIXES}/{name}" if wants_sudo else f"{home}/.gpurig/{name}")
    host = _node(_MAC if asked.get("mac") else _SERVER._replace(driver=_drivers()[0]), rank)
    return json.dumps(host._replace(folder=folder, user=asked["access"]["user"] or _USER)._asdict() | dict(found))


def _node(host: HostFacts, rank: int) -> HostFacts:
    return host._replace(machine_id=f"id{rank or ''}", address=f"10.0.0.{10 + rank}")


def _drivers() -> list[str]:
    branches = catalog().drivers.branches
    return [branches[name] for name in sorted(branches, key=int, reverse=True)]


def fitted_to(stack: str, spec: Spec, lock: Lock | None) -> dict[str, Any]:
    """Returns the system, GPUs and driver of a host that suits the stack."""
    wanted = spec.machine
    if wanted.os.startswith("macos"):
        return _INTEL_MAC if isinstance(wanted.gpu, Gpu) and wanted.gpu.model in catalog().gpus else {}
    gpu = _gpu_for(wanted.gpu)
    count = 0 if gpu.model == "NONE" else gpu.number
    fields = {"os": wanted.os, "glibc": glibc_of(wanted.os, None), "gpus": (gpu.model,) * count, "gpus_on_bus": count}
    pinned = [lock and lock.software.driver.version, spec.software.driver.version]
    drivers = [*(version for version in pinned if version and "." in version), *_drivers()] if count else [None]
    for driver in drivers:
        host = _SERVER._replace(folder=f"{PREFIXES}/any", driver=driver, **fields)  # type: ignore[arg-type]
        workers = {rank: Facts(host=_node(host, rank)) for rank in range(1, len(host_specs(spec)))}
        with suppress(Refused):
            make_plan(stack, spec, Facts(host=_node(host, 0), workers=workers), lock)
            return fields | {"driver": driver}
    # The run then says what is wrong with the stack.
    return fields | {"driver": drivers[0]}


def _gpu_for(wanted: Gpu | GpuChoice | None) -> Gpu:
    if not isinstance(wanted, GpuChoice):
        return wanted or _GPU
    first = wanted.options[0]
    models = (model for model in (_GPU.model, *reversed(catalog().gpus)) if first.is_met_by(model))
    return first if isinstance(first, Gpu) else Gpu(next(models, _GPU.model), first.number)
