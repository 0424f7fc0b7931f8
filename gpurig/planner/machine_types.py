"""The machine types that have the wanted GPUs, CPUs and memory."""

import difflib

from gpurig.base.problems import refuse
from gpurig.catalog.offers import MachineType
from gpurig.clouds import providers, vm_cloud
from gpurig.plan.findings import Findings
from gpurig.spec import Machine
from gpurig.spec.gpus import Gpu


def fitting_types(wanted: Machine, findings: Findings, disk_type: str | None = None) -> list[MachineType]:
    """Returns at least one type. An n1 has the wanted GPUs attached. Without a GPU, `disk_type` picks the family."""
    refuse_arm(wanted.cloud, wanted.type, "machine.type")
    listed = vm_cloud(wanted.cloud).offers.machine_types
    gpu = _gpu(wanted, listed.get(wanted.type or ""))
    if wanted.type and wanted.type not in listed:
        close = difflib.get_close_matches(wanted.type, listed, n=1)
        fix = f"Did you mean {close[0]}?" if close else "Check its name."
        message = f"{wanted.type} is not in the catalog, so it was not checked."
        findings.warn("not-in-catalog", "machine.type", message, fix)
        return [MachineType(wanted.type, wanted.type.partition("-")[0], 0, 0, *(gpu or (None, 0)))]
    types = _with_gpu(wanted, gpu) if gpu else _without_gpu(wanted, disk_type)
    if wanted.type:
        names = ", ".join(machine.name for machine in types)
        if not (types := [machine for machine in types if machine.name == wanted.type]):
            what = f"have {gpu.number} x {gpu.model}" if gpu else "do without its GPUs"
            raise refuse("incompatible", "machine.type", f"{wanted.type} cannot {what}.", f"Choose one of: {names}.")
    return _large_enough(wanted, _provisionable(wanted, types))


def refuse_arm(cloud: str, machine_type: str | None, path: str) -> None:
    if machine_type and vm_cloud(cloud).catalog.is_arm(machine_type):
        message = f"{machine_type} has an ARM processor, and gpurig supports only x86-64 cloud machines."
        raise refuse("unsupported", path, message, "Name an x86-64 type, or remove this key so that gpurig picks one.")


def _gpu(wanted: Machine, named_type: MachineType | None) -> Gpu | None:
    if named_type and named_type.gpu and (wanted.one_gpu is None or wanted.one_gpu == (named_type.gpu, 1)):
        return Gpu(named_type.gpu, named_type.gpu_count)
    if wanted.one_gpu is None:
        fix = "Write one such as T4 or L4:2, or none."
        raise refuse("missing-key", "machine.gpu", "A cloud machine needs a GPU, or a type that has one.", fix)
    return None if wanted.one_gpu.model == "NONE" else wanted.one_gpu


def _without_gpu(wanted: Machine, disk_type: str | None) -> list[MachineType]:
    cloud = vm_cloud(wanted.cloud).catalog
    types = [machine for machine in vm_cloud(wanted.cloud).offers.machine_types.values() if machine.gpu is None]
    fitting = [m for m in types if (disk_type or cloud.disk_type) in cloud.family_of(m.name).disk_types]
    return types if wanted.type or not fitting else fitting


def all_types(cloud_name: str) -> list[MachineType]:
    listed = vm_cloud(cloud_name).offers.machine_types.values()
    hosts = [machine for machine in listed if machine.family == "n1"]
    attached = [
        MachineType(host.name, host.family, host.cpus, host.memory, gpu, count)
        for gpu, limits in vm_cloud(cloud_name).catalog.attachable.items()
        for count in limits.max_cpus
        for host in hosts
        if host.cpus <= limits.max_cpus[count] and host.memory <= limits.max_memory[count]
    ]
    return [*(machine for machine in listed if machine.gpu), *attached]


def _with_gpu(wanted: Machine, gpu: Gpu) -> list[MachineType]:
    everything, title = all_types(wanted.cloud), vm_cloud(wanted.cloud).catalog.title
    same_model = [machine for machine in everything if machine.gpu == gpu.model]
    if not same_model:
        models = ", ".join(sorted({str(machine.gpu) for machine in everything}))
        message = f"The catalog has no {title} machine with the {gpu.model}."
        raise refuse("unsupported", "machine.gpu", message, f"Choose one of: {models}.")
    if types := [machine for machine in same_model if machine.gpu_count == gpu.number]:
        return types
    counts = ", ".join(f"{gpu.model}:{count}" for count in sorted({machine.gpu_count for machine in same_model}))
    message = f"No {title} machine has {gpu.number} of the {gpu.model}."
    raise refuse("unsupported", "machine.gpu", message, f"Choose one of: {counts}.")


def _provisionable(wanted: Machine, types: list[MachineType]) -> list[MachineType]:
    if wanted.provisioning not in (supported := vm_cloud(wanted.cloud).provisioning):
        having = [vm_cloud(name).title for name in providers() if wanted.provisioning in vm_cloud(name).provisioning]
        fix = f"Write {', '.join(supported[:-1])} or {supported[-1]}." if supported[1:] else f"Write {supported[0]}."
        message = f"Only {' or '.join(having)} has {wanted.provisioning}."
        raise refuse("unsupported", "machine.provisioning", message, fix)
    if wanted.provisioning == "flex-start" and not types[0].gpu:
        message = "Flex-start is for machines with GPUs."
        raise refuse("unsupported", "machine.provisioning", message, "Write standard or spot.")
    barred = vm_cloud(wanted.cloud).catalog.not_on_demand if wanted.provisioning == "standard" else []
    if allowed := [machine for machine in types if machine.name not in barred]:
        return allowed
    message = f"{types[0].name} is not available on demand."
    raise refuse("unsupported", "machine.provisioning", message, "Write spot or flex-start.")


def _large_enough(wanted: Machine, types: list[MachineType]) -> list[MachineType]:
    cloud = vm_cloud(wanted.cloud).catalog
    # Every other family's size follows from its GPUs, but the smallest n1 could not install a toolkit.
    by_default = not (wanted.type or wanted.cpus or wanted.memory) and (types[0].family == "n1" or not types[0].gpu)
    cpus, memory = (cloud.default_cpus, cloud.default_memory) if by_default else (wanted.cpus or 0, wanted.memory or 0)
    if fitting := [machine for machine in types if machine.cpus >= cpus and machine.memory >= memory]:
        return fitting
    largest = max(types, key=lambda machine: (machine.memory, machine.cpus))
    path = "machine.memory" if memory > largest.memory else "machine.cpus"
    size = f"{largest.cpus} vCPUs and {largest.memory:g} GB"
    fix = "Ask for no more than that" + (", or remove machine.type." if wanted.type else ".")
    raise refuse("unsupported", path, f"The largest type that fits the other keys is {largest.name}, with {size}.", fix)
