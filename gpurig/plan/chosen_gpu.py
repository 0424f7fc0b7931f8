"""Turns a stack that leaves its GPU open into one that names a single GPU."""

from dataclasses import replace

from gpurig.catalog import catalog
from gpurig.plan import MachinePlan
from gpurig.spec import Machine, Spec
from gpurig.spec.gpus import Gpu, GpuChoice, LeastMemory


def with_gpu(spec: Spec, gpu: Gpu | GpuChoice | None) -> Spec:
    return spec.model_copy(update={"machine": spec.machine.model_copy(update={"gpu": gpu})})


def taking(spec: Spec, gpu: Gpu | None) -> Spec:
    """Returns the spec with its choice settled on this GPU, unless a VM has another. A plain spec is unchanged."""
    choice = spec.machine.gpu
    return with_gpu(spec, replace(choice, taken=gpu)) if gpu and isinstance(choice, GpuChoice) else spec


def as_planned(spec: Spec, machine: MachinePlan) -> Spec:
    """Returns the spec with the planned GPU in place of a choice."""
    if not isinstance(spec.machine.gpu, GpuChoice):
        return spec
    planned = Gpu(machine.gpu, machine.gpu_count) if machine.gpu else None
    return with_gpu(spec, as_chosen(spec.machine, planned, machine.type))


def as_chosen(wanted: Machine, gpu: Gpu | None, machine_type: str | None) -> Gpu | None:
    """Returns how a stack would name a machine's GPUs, if they meet its choice. An existing host has no type."""
    if not (gpu and isinstance(wanted.gpu, GpuChoice)):
        return None
    # An existing host may have more GPUs than asked for, and a named type decides the count.
    counts = [
        option.number
        for option in wanted.gpu.options
        if _may_meet(option, gpu.model, machine_type)
        and (option.number == gpu.number or (option.number < gpu.number and (not machine_type or wanted.type)))
    ]
    return Gpu(gpu.model, max(counts)) if counts else None


def _may_meet(option: Gpu | LeastMemory, model: str, machine_type: str | None) -> bool:
    if machine_type or isinstance(option, Gpu):
        return option.is_met_by(model, (machine_type or "").partition(".")[0])
    # The catalog has the memory only of the clouds' models, and a host may have either size of a model.
    known = catalog().gpus.get(model)
    return max(known.memory if known else (), default=option.gigabytes) >= option.gigabytes
