"""Finds the CUDA variant that a project's other lines give its PyTorch."""

import re
from collections.abc import Iterator, Mapping

from gpurig.base.versions import leading, parts, satisfies
from gpurig.catalog import catalog
from gpurig.compat.framework_rules import release
from gpurig.compat.request import known_versions
from gpurig.planner.contents.items import (
    CPU,
    Item,
    needs_for,
    origin_of,
    variant_in,
)
from gpurig.spec.dependencies import Dependencies


def _builds(specifier: str) -> Iterator[list[str]]:
    """Yields the CUDA variants of each PyTorch release that fits, newest first."""
    known = catalog().frameworks["pytorch"].builds
    for version in known_versions("pytorch", specifier or "latest"):
        ranges = (known[key].cuda or known[key].maybe_cuda for key in release("pytorch", version).builds)
        yield [one[0] for one in ranges if one]


def with_variant(torch: Item, items: Mapping[str, Item], dependencies: Dependencies, python: str) -> Item:
    """Returns PyTorch with the variant that other lines give it."""
    if torch.from_conda:
        return _with_conda_variant(torch, dependencies)
    companions = (item for name, item in items.items() if name.startswith("torch") and item.has_label and item.cuda)
    if not torch.cuda and (labelled := next(companions, None)):
        return torch._replace(cuda=labelled.cuda, cuda_origin=labelled.origin, has_label=True)
    newest = next(_builds(torch.specifier), [])
    # What `pip freeze` writes has the CUDA runtime of the build that was installed.
    for need in (one for one in needs_for(dependencies, python) if one.name.startswith("nvidia-cuda-runtime")):
        if not torch.cuda and (runtime := re.match(r"==(\d+\.\d+)", need.specifier)) and runtime[1] in newest:
            return torch._replace(cuda=runtime[1], cuda_origin=origin_of(need))
    extra = sorted(dependencies.torch_indexes, key=lambda one: one.variant, reverse=True)
    for index in (*(one for one in dependencies.torch_indexes if one.is_only), *extra):
        # pip takes the newest release from any index, so an extra one counts only if it has that release.
        if not torch.cuda and (index.is_only or variant_in(index.variant) in (*newest, CPU)):
            origin = f"{index.where} names PyTorch's {index.variant} index"
            return torch._replace(cuda=variant_in(index.variant), cuda_origin=origin)
    return torch


def _with_conda_variant(torch: Item, dependencies: Dependencies) -> Item:
    for need in dependencies.conda:
        version = re.match(r"(?:==|>=(?=.*<))(\d+(?:\.\d+)?)", need.specifier)
        if not torch.cuda and (need.name == "cpuonly" or (version and need.name in catalog().pypi.conda_cuda)):
            torch = torch._replace(cuda=version[1] if version else CPU, cuda_origin=origin_of(need))
    offered = sorted({cuda for builds in _builds(torch.specifier) for cuda in builds}, key=parts)
    if not torch.cuda or "." not in torch.cuda or torch.cuda in offered:
        return torch
    # Conda has builds that PyTorch itself lacks. The nearest earlier one of the same series runs on the same GPUs.
    series = [cuda for cuda in offered if leading(cuda, 1) == leading(torch.cuda, 1)]
    earlier = [cuda for cuda in series if satisfies(cuda, f"<={torch.cuda}")]
    return torch._replace(cuda=earlier[-1] if earlier else next(iter(series), None))
