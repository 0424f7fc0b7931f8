"""TensorFlow and PyTorch from source: the catalog's recipe, with what the stack overrides."""

import re

from gpurig.base.versions import at_least, leading, newest_first, parts
from gpurig.catalog import catalog
from gpurig.catalog.models.software import BuildSeries, SourceBuild
from gpurig.plan import MachinePlan, SoftwarePlan
from gpurig.plan.findings import Findings
from gpurig.spec import Spec
from gpurig.spec.builds import Build

# The newest gcc that every PyTorch with a recipe is released with.
_GCC = 13


def tool_name(tool: str) -> str:
    return re.split(r"[=<>!~]", tool)[0]


def merged_tools(ours: tuple[str, ...], theirs: tuple[str, ...]) -> tuple[str, ...]:
    return tuple({tool_name(tool): tool for tool in (*ours, *theirs)}.values())


def _compute(machine: MachinePlan) -> str | None:
    gpu = catalog().gpus.get(machine.gpu or "")
    return gpu.compute if gpu else None


def _newest(known: SourceBuild) -> str:
    return next((f'version "{series}"' for series in newest_first(known.series)), "the latest version")


def _why_too_old(known: SourceBuild, version: str) -> str:
    why = known.retired.get(leading(version, 2), known.too_old)
    return f"{why} Recipes start at {known.oldest}; its successor is {_newest(known)}."


def check_retired(spec: Spec, findings: Findings) -> None:
    """Reports source builds of retired releases. It needs no solved versions, since such a release may have none."""
    for name, known in catalog().builds.items():
        wanted = getattr(spec.software.frameworks, name)
        if wanted and wanted.build and wanted.version != "latest" and leading(wanted.version, 2) in known.retired:
            message = f"{catalog().frameworks[name].title} {wanted.version} can no longer be built."
            findings.error("retired", f"software.frameworks.{name}.build", message, _why_too_old(known, wanted.version))


def why_unbuildable(name: str, asked: Build, machine: MachinePlan, software: SoftwarePlan) -> str | None:
    """Returns why the framework cannot be built and what to do about it, or None if it can be."""
    known, version = catalog().builds.get(name), software.frameworks[name]
    if known is None:
        return "There are recipes for TensorFlow and PyTorch. Describe this one under software.builds."
    if not at_least(version, known.oldest):
        return _why_too_old(known, version)
    if known.series and leading(version, 2) not in known.series and "bazel" not in map(tool_name, asked.tools):
        own = "`build: {tools: [bazel=X]}` with its .bazelversion"
        return f"Its Bazel is not known. Write {_newest(known)}, or {own}."
    if not machine.gpu:
        return None
    compute, cuda = _compute(machine), str(software.toolkit_of(name).cuda)
    variable = next(key for key, value in known.gpu_env.items() if value == "{compute}")
    if variable not in asked.env and not compute:
        return f"The compute capability of {machine.gpu} is not known. Write it as build.env.{variable}."
    if compute and known.max_compute and parts(compute) > parts(known.max_compute) and not asked.command:
        return f"The recipe's compiler has no code for {machine.gpu}. Remove `build`, or give your own command."
    if not at_least(cuda, "12"):
        return f"The recipe needs CUDA 12 or later, not {cuda}."
    return None


def from_recipe(name: str, asked: Build, python: str, machine: MachinePlan, software: SoftwarePlan) -> Build:
    known: SourceBuild = catalog().builds[name]
    version, cuda = software.frameworks[name], str(software.toolkit_of(name).cuda)
    version += ".0" * (3 - len(parts(version)))
    newest = next((known.series[key] for key in newest_first(known.series)), BuildSeries())
    series, toolkit = known.series.get(leading(version, 2), newest), catalog().cuda.toolkits.get(cuda)
    values = {
        "version": version,
        "python": python,
        "cuda": cuda,
        # Later cuDNN versions have dropped GPUs that CUDA 12 still supports.
        "cudnn": "9.10" if cuda.startswith("12") else "9",
        "gcc": min(_GCC, toolkit.max_gcc) if toolkit and machine.gpu else _GCC,
        "compute": _compute(machine),
    }
    tools = (*series.tools, *known.tools, *(known.gpu_tools if machine.gpu else ()))
    env = known.env | series.env | (known.gpu_env if machine.gpu else {})
    return asked.model_copy(
        update={
            "repository": asked.repository or known.repository,
            "revision": asked.revision or known.commits.get(version, f"v{version}"),
            "tools": merged_tools(tuple(tool.format(**values) for tool in tools), asked.tools),
            "env": {key: value.format(**values) for key, value in env.items()} | asked.env,
            "configure": asked.configure or known.configure,
            "command": asked.command or known.command,
            "into": name,
            "module": asked.module or known.module,
            "minutes": asked.minutes or known.minutes,
        }
    )
