"""`gpurig check`: says whether a set of versions can work together."""

import re
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from gpurig.base.versions import is_specifier, satisfies
from gpurig.catalog import catalog
from gpurig.catalog.libraries import libraries
from gpurig.catalog.names import gpu_name, os_name, software_name
from gpurig.cli.options import AsJson
from gpurig.cli.output.report import reporting
from gpurig.compat.judge import judge, values_of
from gpurig.compat.problems import problems_of
from gpurig.compat.request import VersionRequest, is_library
from gpurig.compat.rules import RULES
from gpurig.spec.gpus import parse_gpu
from gpurig.spec.values import parse_version

_PARTS = ("gpu", "os", "kernel", "driver", "driver_source", "cuda", "cuda_source", "cudnn", "python")


class CudaSource(StrEnum):
    NVIDIA = "nvidia"
    CONDA_FORGE = "conda-forge"


def check(
    gpu: Annotated[str | None, typer.Option(help="A GPU model, such as T4.")] = None,
    os: Annotated[str | None, typer.Option(help="An operating system, such as debian-12 or jammy.")] = None,
    kernel: Annotated[str | None, typer.Option(help="A kernel version. Default: the OS's stock kernel.")] = None,
    driver: Annotated[str | None, typer.Option(help="An NVIDIA driver branch or full version.")] = None,
    cuda: Annotated[str | None, typer.Option(help="A CUDA version. For PyTorch, the wheel variant.")] = None,
    cuda_source: Annotated[
        CudaSource | None, typer.Option(help="Where CUDA comes from. Default: NVIDIA's packages for the OS.")
    ] = None,
    cudnn: Annotated[str | None, typer.Option(help="A cuDNN version, such as 9 or 8.9.7.")] = None,
    python: Annotated[str | None, typer.Option(help="A Python version, such as 3.12.")] = None,
    framework: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME[=VERSION]", help="A framework or library, such as vllm or 'torch>=2.1'. Can be repeated."
        ),
    ] = None,
    project: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="A project's folder or dependency file, whose packages are judged."),
    ] = None,
    extra: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="An extra of the project. Repeatable.")
    ] = None,
    group: Annotated[list[str] | None, typer.Option(metavar="NAME", help="A group of the project. Repeatable.")] = None,
    ignore_rule: Annotated[list[str] | None, typer.Option(metavar="RULE", help="Ignore this rule.")] = None,
    as_json: AsJson = False,
) -> None:
    """Say whether versions work together: works, fails or unknown. An omitted flag is unconstrained. Offline."""
    if unknown := set(ignore_rule or ()) - {*RULES, "cpu-build"}:
        raise typer.BadParameter(f"{unknown.pop()} is not one of: {', '.join(RULES)}", param_hint="--ignore-rule")
    if (project and framework) or ((extra or group) and not project):
        raise typer.BadParameter("it goes with --extra and --group, and not with --framework", param_hint="--project")
    kernel = kernel and _upstream_kernel(kernel)
    versions = {"kernel": kernel, "driver": driver, "cuda": cuda, "cudnn": cudnn, "python": python}
    values: dict[str, str | None] = {key: _version(key, text) for key, text in versions.items() if text}
    values = {key: version for key, version in values.items() if version != "latest"}
    values |= {"gpu": _model(gpu) if gpu else None, "os": os_name(os) if os else None, "cuda_source": cuda_source}
    for text in framework or ():
        name, version, own_cuda = _software(text)
        if name in values:
            raise typer.BadParameter(f"{name} is given twice", param_hint="--framework")
        if own_cuda and cuda and len(framework or ()) == 1 and not is_library(name):
            raise typer.BadParameter(f"{text} already names the CUDA version", param_hint="--cuda")
        values |= {name: version, f"{name}.cuda": own_cuda}
    request = VersionRequest({}, frozenset(ignore_rule or ())).changed(values)

    with reporting(as_json) as report:
        if project:
            from gpurig.cli.check_project import check_project  # loads the readers and the planner

            check_project(project, extra or [], group, request, report)
            return
        judgement = judge(request)
        found = values_of(judgement.solution) if judgement.solution else None
        report.fields |= {"verdict": judgement.verdict, "solution": found, "nearest": dict(judgement.nearest) or None}
        if not as_json:
            report.say(judgement.verdict)
            report.table([f"  {key}", value, ""] for key, value in (found or {}).items())
        report.note(problems_of(judgement, _flag, _as_advice))


def _software(text: str) -> tuple[str, str, str | None]:
    """Returns the name, the version or range, and the CUDA build that a --framework names."""
    requirement, _, variant = text.partition("+")
    typed = re.split("[=<>!~]", requirement)[0]
    name, implied = software_name(typed)
    if name in (*_PARTS, "driver_module") or not (is_library(name) or re.fullmatch(r"[\w -]+", name)):
        message = f"{typed!r} is not one of: {', '.join((*catalog().frameworks, *libraries()))}"
        raise typer.BadParameter(message, param_hint="--framework")
    wanted = re.sub("^=(?![=<>])", "", requirement.removeprefix(typed)).strip() or "latest"
    if is_specifier(wanted):
        try:
            satisfies("0", wanted)
        except ValueError:
            raise typer.BadParameter(
                f"{wanted!r} is not a range, such as >=2.1,<2.5", param_hint="--framework"
            ) from None
    # Libraries have post-releases, and llama.cpp writes its versions as b6000.
    elif is_library(name) and (exact := re.fullmatch(r"[bv]?(\d+(\.\d+)*(\.post\d+)?)", wanted, re.ASCII)):
        wanted = exact[1]
    else:
        wanted = _version("framework", wanted)
    return name, wanted, _version("framework", variant) if variant else implied


def _upstream_kernel(release: str) -> str:
    """Returns the upstream version for a `uname -r` release."""
    # Debian 12 hides the patch level, so the builds at which a rule starts to apply are listed here.
    debian = re.fullmatch(r"6\.1\.0-(\d+)-(cloud-)?amd64", release)
    known = (upstream for abi, upstream in ((52, "6.1.178"), (18, "6.1.76")) if debian and int(debian[1]) >= abi)
    return next(known, re.split("[-+]", release)[0])


def _model(typed: str) -> str:
    try:
        return parse_gpu(typed).model
    except ValueError:
        return gpu_name(typed)


def _version(flag: str, text: str) -> str:
    try:
        return parse_version(text)
    except ValueError:
        raise typer.BadParameter(f"{text!r} is not a version, such as 12.9", param_hint=f"--{flag}") from None


def _flag(part: str) -> str:
    return f"--{part.replace('_', '-')}" if part in _PARTS else "--framework"


def _as_advice(part: str, value: str | None) -> str:
    if part.endswith(".cuda"):
        build = f"the CUDA {value} build" if value else "another CUDA build"
        return f"{build} of {part.removesuffix('.cuda')}"
    if value is None:
        return f"no {_flag(part)}" if part in _PARTS else f"no --framework {part}"
    return f"{_flag(part)} {value}" if part in _PARTS else f"--framework {part}={value}"
