"""On an existing host there is nothing to choose: its GPU must meet the request."""

from gpurig.base.problems import Problem, refuse
from gpurig.catalog import catalog
from gpurig.plan.facts import Facts
from gpurig.plan.lock import Lock
from gpurig.planner.gpus.explain import KEY
from gpurig.planner.gpus.kept import existing_gpu
from gpurig.planner.targets.host import gpu_model
from gpurig.spec import Machine
from gpurig.spec.gpus import Gpu, GpuChoice


def gpu_of_host(wanted: Machine, facts: Facts, lock: Lock | None) -> tuple[Gpu | None, str, list[Problem]]:
    """Returns the GPU to plan with, the reason, and any warning. Raises Refused if the host has none that fits."""
    choice, found = wanted.gpu, facts.host
    assert isinstance(choice, GpuChoice)
    if wanted.os.startswith("macos"):
        raise refuse("unsupported", KEY, "A Mac has the GPU that it has.", "Write metal, or the model of its card.")
    known = choice.taken or (lock.chosen_from(wanted) if lock else None)
    if found is None:
        named = next((option for option in choice.options if isinstance(option, Gpu)), None)
        return known or named, f"assumed; the host's own must meet {choice}", []
    if gpu := existing_gpu(wanted, facts, lock):
        return gpu, f"the host has it, and it meets {choice}", _unchecked(choice, gpu)
    if found.gpus_on_bus and not found.gpus:
        if known:
            return known, "as locked, since the host has no working driver", []
        message = "The host has no working driver, so its GPU's model is unknown."
        raise refuse("missing-key", KEY, message, "Write its model.")
    models = [gpu_model(name) for name in found.gpus]
    has = ", ".join(f"{models.count(model)} x {model}" for model in dict.fromkeys(models)) or "no GPU"
    message = f"The host has {has}, which does not meet {choice}."
    raise refuse("incompatible", KEY, message, "Write what it has, or remove this key.")


def _unchecked(choice: GpuChoice, gpu: Gpu) -> list[Problem]:
    if any(option.is_met_by(gpu.model) for option in choice.options):
        return []
    sizes = catalog().gpus[gpu.model].memory if gpu.model in catalog().gpus else []
    why = f"comes with {' or '.join(map(str, sizes))} GB" if sizes else "has no size in the catalog"
    message = f"The {gpu.model} {why}, so its memory was not checked."
    return [Problem("warning", "not-checked", KEY, message, "`nvidia-smi` on the host shows it.")]
