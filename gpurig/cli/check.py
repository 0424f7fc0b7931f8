"""`gpurig check`: says whether a set of versions can work together."""

import re
from enum import StrEnum
from typing import Annotated

import typer

from gpurig.catalog import catalog
from gpurig.catalog.names import framework_name, gpu_name, os_name
from gpurig.cli.options import AsJson
from gpurig.cli.output.report import reporting
from gpurig.compat.judge import judge, values_of
from gpurig.compat.problems import problems_of
from gpurig.compat.request import VersionRequest
from gpurig.compat.rules import RULES
from gpurig.spec import parse_gpu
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
        list[str] | None, typer.Option(metavar="NAME[=VERSION]", help="A framework, such as pytorch. Can be repeated.")
    ] = None,
    ignore_rule: Annotated[list[str] | None, typer.Option(metavar="RULE", help="Ignore this rule.")] = None,
    as_json: AsJson = False,
) -> None:
    """Say whether versions work together: works, fails or unknown. An omitted flag is unconstrained. Offline."""
    if unknown := set(ignore_rule or ()) - RULES.keys():
        raise typer.BadParameter(f"{unknown.pop()} is not one of: {', '.join(RULES)}", param_hint="--ignore-rule")
    kernel = kernel and _upstream_kernel(kernel)
    versions = {"kernel": kernel, "driver": driver, "cuda": cuda, "cudnn": cudnn, "python": python}
    values: dict[str, str | None] = {key: _version(key, text) for key, text in versions.items() if text}
    values = {key: version for key, version in values.items() if version != "latest"}
    values |= {"gpu": _model(gpu) if gpu else None, "os": os_name(os) if os else None, "cuda_source": cuda_source}
    for text in framework or ():
        name, version, variant = [*re.split(r"=+|\+", text, maxsplit=2), "", ""][:3]
        if framework_name(name) in _PARTS or not re.fullmatch(r"[\w -]+", name):
            message = f"{name!r} is not one of: {', '.join(catalog().frameworks)}"
            raise typer.BadParameter(message, param_hint="--framework")
        if framework_name(name) in values:
            raise typer.BadParameter(f"{name} is given twice", param_hint="--framework")
        if variant and cuda and len(framework or ()) == 1:
            raise typer.BadParameter(f"+{variant} already names the CUDA version", param_hint="--cuda")
        values[framework_name(name)] = _version("framework", version or "latest")
        if variant:
            values[f"{framework_name(name)}.cuda"] = _version("framework", variant)
    request = VersionRequest({}, frozenset(ignore_rule or ())).changed(values)

    with reporting(as_json) as report:
        judgement = judge(request)
        found = values_of(judgement.solution) if judgement.solution else None
        report.fields |= {"verdict": judgement.verdict, "solution": found, "nearest": dict(judgement.nearest) or None}
        if not as_json:
            report.say(judgement.verdict)
            report.table([f"  {key}", value, ""] for key, value in (found or {}).items())
        report.note(problems_of(judgement, _flag, _as_advice))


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
        return f"the CUDA {value} build of {part.partition('.')[0]}"
    if value is None:
        return f"no {_flag(part)}" if part in _PARTS else f"no --framework {part}"
    return f"{_flag(part)} {value}" if part in _PARTS else f"--framework {part}={value}"
