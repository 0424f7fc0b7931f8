"""Checks that each Python environment with a framework is intact, matches the plan and obeys the planner's rules."""

import re
from collections.abc import Iterator
from itertools import product
from pathlib import PurePosixPath

from packaging.utils import canonicalize_name

from gpurig.base.problems import Severity
from gpurig.base.versions import at_least, leading, within
from gpurig.catalog import catalog
from gpurig.compat import framework_rules, rules
from gpurig.compat.request import Finding, known_versions
from gpurig.compat.rules import Platform
from gpurig.doctor.live import compatibility
from gpurig.doctor.live.case import Answers, Case, Checked, Fault, NotChecked, abbreviated, numeric_version
from gpurig.doctor.live.facts import Environment, View

_FRAMEWORKS = {"torch": "pytorch", "jax": "jax", "theano": "theano"}
_FRAMEWORKS |= dict.fromkeys(("tensorflow", "tensorflow_gpu", "tensorflow_cpu"), "tensorflow")


def environments(case: Case) -> Answers:
    found = case.facts.environments
    yield Checked(f"{len(found)} found" if found else "none was found")
    for step in case.jobs:
        yield from _as_planned(case, step)
    own = {
        prefix: (name, case.facts.reach.views.get(f"{installation.folder}:{name}"))
        for installation in case.installations
        for name, prefix in installation.environments.items()
    }
    shell = next(iter(case.shells.values()), View())
    for environment in found:
        name, view = own.get(environment.prefix, ("", None))
        # An environment that is neither ours nor on PATH may have been abandoned long ago.
        is_used = not case.stack and f"{environment.prefix}/bin" in shell.variables.get("PATH", "").split(":")
        if environment.lost:
            yield _damaged(case, environment, "error" if name or is_used else "warning")
        for package in sorted(environment.packages.keys() & _FRAMEWORKS):
            # The rules are about released wheels, and only a framework's own environment was planned for the GPU.
            is_planned = name == _FRAMEWORKS[package] and len(_steps_for(case, name)) == 1
            severity: Severity = "error" if is_planned or is_used else "warning"
            yield from _framework(case, environment, package, view or shell, severity)
    for title, view in case.shells.items():
        wanted, target = case.parameter("exla", "XLA_TARGET"), view.variables.get("XLA_TARGET")
        if wanted and target != wanted:
            summary = f"In {title}, XLA_TARGET is {target or 'not set'}, but EXLA was compiled for {wanted}."
            fix = "Remove your own setting of XLA_TARGET, so that gpurig's value applies."
            steps = () if all("exla" in one.homes for one in case.installations) else ("exla",)
            yield Fault("xla-target-wrong", "error", summary, "", fix, "printenv XLA_TARGET", steps=steps)


def _steps_for(case: Case, step: str) -> tuple[str, ...]:
    """Returns the step and the builds that go into its environment, since a rerun undoes what they replaced."""
    name = case.parameter(step, "NAME") or step
    return (step, *(other for other in case.jobs if case.parameter(other, "INTO") == name))


def _as_planned(case: Case, step: str) -> Iterator[Fault]:
    name, prefix = case.parameter(step, "NAME"), case.parameter(step, "PREFIX")
    if "lib/environment.sh" not in case.jobs[step].get("files", ()) or not case.installations:
        return
    found = next((one for one in case.facts.environments if one.prefix == prefix), None)
    steps, fix, confirm = _steps_for(case, step), case.rerun_fix(step), f"run-in {name} python --version"
    if name not in case.installations[0].environments or not found or not found.starts:
        # The stale manifests would stop the installer from reinstalling Python.
        commands = (f"{case.remove(f'{prefix}/conda-meta')}",) if found and not found.starts else ()
        summary = f"The environment {name} is gone, or has lost its Python."
        yield Fault("environment-damaged", "error", summary, prefix, fix, confirm, steps=steps, commands=commands)
        return
    package, wanted = case.parameter(step, "MODULE"), case.parameter(step, "VERSION")
    version = numeric_version(found.packages.get(package, ""))
    if package and len(steps) == 1 and not (version and within(version, wanted)):
        summary = f"The environment {name} has {f'{package} {version}' if version else f'no {package}'}, not {wanted}."
        fix = f"{fix} Or, if the change is intended, write it in the stack file."
        yield Fault("drift", "warning" if version else "error", summary, prefix, fix, confirm, steps=steps)


def _damaged(case: Case, environment: Environment, severity: Severity) -> Fault:
    lost = [path for files in environment.lost.values() for path in files]
    packages = {canonicalize_name(PurePosixPath(manifest).name.partition("-")[0]) for manifest in environment.lost}
    summary = f"{environment.prefix} has lost {abbreviated([PurePosixPath(path).name for path in lost])}."
    fix = f"Install {abbreviated(sorted(packages))} into it again, with --force-reinstall."
    steps: tuple[str, ...] = ()
    for installation in case.installations:
        for step, record in installation.records.items():
            # The step would not bring back a package that the user added.
            is_ours = packages <= set(map(canonicalize_name, record.pinned))
            if is_ours and case.parameter(step, "PREFIX") == environment.prefix:
                steps = _steps_for(case, step)
    commands = (case.remove(*environment.lost),) if steps else ()
    cause = "cuda-library-missing" if any(name.startswith("nvidia") for name in packages) else "environment-damaged"
    return Fault(cause, severity, summary, lost[0], fix, f"ls {lost[0]}", steps=steps, commands=commands)


def _bundled_version(environment: Environment, wheel: str, *conda: str) -> str | None:
    """Returns the version of an NVIDIA library that is installed inside the environment."""
    wheels = (version for name, version in environment.packages.items() if re.fullmatch(rf"{wheel}(_cu\d+)?", name))
    from_conda = (environment.conda[name] for name in conda if name in environment.conda)
    return numeric_version(next(wheels, "") or next(from_conda, ""))


def _is_for_cpu(environment: Environment, package: str) -> bool:
    packages = environment.packages
    if package == "jax":
        return "cuda" not in packages.get("jaxlib", "") and not any(name.startswith("jax_cuda") for name in packages)
    if package == "theano":
        return at_least(numeric_version(packages[package]) or "1", "1") and "pygpu" not in packages
    is_early_tensorflow = package == "tensorflow" and not at_least(numeric_version(packages[package]) or "2", "1.15")
    for_cpu = package == "tensorflow_cpu" or (is_early_tensorflow and "tensorflow_gpu" not in packages)
    return not environment.torch_cuda if package == "torch" else for_cpu and "cudatoolkit" not in environment.conda


def _framework(case: Case, environment: Environment, package: str, view: View, severity: Severity) -> Answers:
    name, version = _FRAMEWORKS[package], numeric_version(environment.packages[package], 3) or "0"
    label = f"{catalog().frameworks[name].title} {version}"
    if not case.uses_gpus:
        yield NotChecked(f"{label} was not checked against the rules, as there is no GPU")
    elif _is_for_cpu(environment, package):
        summary, fix = f"This {label} is built for the CPU alone.", "Install its CUDA build, if it should use the GPU."
        yield Fault("cpu-only-build", "warning" if severity == "error" else "info", summary, environment.prefix, fix)
    elif not (known := known_versions(name, version)):
        yield NotChecked(f"{label} is not in the catalog")
    else:
        yield Checked(label)
        yield from _against_rules(case, environment, name, known[0], view, severity)
    pygpu = numeric_version(environment.packages.get("pygpu", ""))
    if name == "theano" and pygpu and at_least(version, "0.9") and at_least(version, "1") != at_least(pygpu, "0.7"):
        summary, fix = f"{label} does not work with pygpu {pygpu}.", "Pair Theano 0.9 with 0.6, or Theano 1.0 with 0.7."
        yield Fault("theano-pygpu-mismatch", severity, summary, environment.prefix, fix, "python -c 'import theano'")


def _against_rules(
    case: Case, environment: Environment, name: str, version: str, view: View, severity: Severity
) -> Answers:
    own_cuda = environment.torch_cuda if name == "pytorch" else None
    own_cuda = own_cuda or _bundled_version(environment, "nvidia_cuda_runtime", "cudatoolkit", "cuda-version")
    own_cudnn = _bundled_version(environment, "nvidia_cudnn", "cudnn")
    # A library that the framework does not bundle is loaded by name from the library path.
    cudas = [
        numeric_version(text, 2)
        for text in ([own_cuda] if own_cuda else [v.version for v in view.winners("libcudart")])
    ]
    cudnns = [own_cudnn] if own_cudnn else [numeric_version(one.version) for one in view.winners("libcudnn")]
    title = catalog().frameworks[name].title
    lacks_cudnn = not cudnns and catalog().frameworks[name].needs_cudnn
    if not cudas or lacks_cudnn:
        missing = "cuDNN" if cudas else "CUDA"
        summary = f"{title} {version} has no {missing} of its own, and none is on the library path."
        fix = "Install it with its CUDA extra, or put a toolkit in LD_LIBRARY_PATH."
        yield Fault("cuda-library-missing", severity, summary, environment.prefix, fix, "ldconfig -p | grep libcu")
        return
    if not (known := [cuda for cuda in cudas if cuda and known_versions("cuda", cuda)]):
        yield NotChecked(f"CUDA {cudas[0]} is not in the catalog")
        return
    series = [leading(cudnn, 2) for cudnn in cudnns if cudnn and "." in cudnn and known_versions("cudnn", cudnn)]
    for on in compatibility.platforms(case):
        results = {pair: _broken_rules(case, on, name, version, *pair) for pair in product(known, series or [""])}
        (cuda, cudnn), broken = min(results.items(), key=lambda item: sum(one.verdict == "fails" for one in item[1]))
        flags = f"--framework {name}={version} --cuda {cuda}"
        flags += f" --cudnn {cudnn}" if cudnn and name != "pytorch" else ""
        yield from compatibility.faults(case, on, broken, environment.prefix, severity, flags)
    outside = view.winner(f"libcudnn.so.{leading(own_cudnn, 1)}") if own_cudnn else None
    is_older = (
        own_cudnn and outside and not at_least(numeric_version(outside.version) or own_cudnn, leading(own_cudnn, 2))
    )
    if outside and is_older and outside.through == "LD_LIBRARY_PATH":
        summary = f"cuDNN {outside.version} in LD_LIBRARY_PATH can hide the {own_cudnn} that {title} brings."
        fix, confirm = "Take it out of LD_LIBRARY_PATH for this environment.", "printenv LD_LIBRARY_PATH"
        yield Fault("cudnn-version-mismatch", "warning", summary, outside.path, fix, confirm)


def _broken_rules(case: Case, on: Platform, name: str, version: str, cuda: str, cudnn: str) -> list[Finding]:
    broken = list(rules.driver_cuda_rule(on, case.driver_version, cuda))
    broken += framework_rules.build_rules(on, name, version, cuda)
    if name == "pytorch":
        # PyTorch reports which CUDA it was built for, and third parties publish builds that the catalog lacks.
        return [finding for finding in broken if finding.rule != "framework-cuda"]
    if cudnn:
        broken += rules.cudnn_rules(on, cuda, cudnn)
        broken += framework_rules.build_cudnn_rule(on, name, version, cuda, cudnn)
    return broken
