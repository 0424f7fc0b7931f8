"""Says which of the catalog's GPU models and machine types meet a request for GPUs."""

import difflib

from gpurig.base.problems import refuse
from gpurig.catalog import catalog
from gpurig.catalog.offers import MachineType
from gpurig.spec.gpus import Gpu, GpuChoice, LeastMemory


def options_of(request: Gpu | GpuChoice) -> tuple[Gpu | LeastMemory, ...]:
    return request.options if isinstance(request, GpuChoice) else (request,)


def gpu_memory(model: str | None, family: str | None = None) -> int | None:
    """Returns one GPU's marketed memory in GB, or None if unknown. Of two sizes, the machine's family decides."""
    known = catalog().gpus.get(model or "")
    return known.memory_of(family) if known else None


def type_meets(option: Gpu | LeastMemory, machine: MachineType, or_more: bool = False) -> bool:
    """Returns whether the type has such GPUs, and exactly as many; with `or_more`, at least as many."""
    enough = machine.gpu_count >= option.number if or_more else machine.gpu_count == option.number
    return enough and option.is_met_by(machine.gpu, machine.family)


def require_known_models(request: Gpu | GpuChoice, path: str = "machine.gpu") -> None:
    """Raises Refused if the request names a model that the catalog lacks, which is probably misspelt."""
    known = catalog().gpus
    for option in options_of(request):
        if isinstance(option, Gpu) and option.model not in (*known, "NONE"):
            close = difflib.get_close_matches(option.model, known, n=3, cutoff=0.5)
            offered = ", ".join(name for name, model in known.items() if model.memory)
            fix = f"Did you mean {' or '.join(close)}?" if close else f"The clouds have: {offered}."
            raise refuse("not-in-catalog", path, f"The catalog has no GPU called {option.model}.", fix)
