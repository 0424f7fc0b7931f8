"""Building from source: a wheel is built with tools of its own, kept, and installed into an environment."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from gpurig.base.versions import at_least
from gpurig.catalog import catalog
from gpurig.clouds import cloud_named
from gpurig.plan import PREFIXES, MachinePlan, Recipe, SoftwarePlan, Step
from gpurig.plan.findings import Findings
from gpurig.planner.installers import environments
from gpurig.planner.installers.common import (
    PACKAGE_FILES,
    WITH_VARIABLES,
    SoftwareRequest,
    StepContext,
    install_parameters,
)
from gpurig.planner.installers.framework_builds import from_recipe, merged_tools, tool_name, why_unbuildable
from gpurig.planner.installers.python import OLDEST_PYTHON
from gpurig.spec import Spec
from gpurig.spec.builds import Build, is_commit
from gpurig.spec.files import TextFile
from gpurig.spec.variables import as_file

_MINUTES = 60
_PROBE = "probes/build_probe.py"
_FILES = (
    *PACKAGE_FILES,
    "lib/build.sh",
    "lib/wheels.sh",
    "tools/build-wheel.sh",
    "tools/build_requires.py",
    WITH_VARIABLES,
    _PROBE,
)
_WHEEL = 'python -m pip wheel --verbose --no-deps --no-build-isolation --wheel-dir "$WHEELS" .'


class Job(NamedTuple):
    step: str
    path: str
    build: Build
    into: str
    python: str
    # A framework's recipe brings its own CUDA, and must not see the machine's.
    is_recipe: bool


def _pythons(recipes: Mapping[str, Recipe]) -> dict[str, str]:
    """Returns the Python version of each environment that can take a wheel, by the environment's name."""
    found = {recipe.parameters.get("NAME"): recipe.python for recipe in recipes.values()}
    return {name: python for name, python in found.items() if name and python and at_least(python, OLDEST_PYTHON)}


def _frameworks(spec: Spec, software: SoftwarePlan) -> dict[str, Build]:
    asked = spec.software.frameworks
    return {name: wanted.build for name, wanted in asked if wanted and wanted.build and name in software.frameworks}


def _into(build: Build, pythons: Mapping[str, str]) -> str | None:
    return build.into or (next(iter(pythons)) if len(pythons) == 1 else None)


def _jobs(spec: Spec, machine: MachinePlan, software: SoftwarePlan, pythons: Mapping[str, str]) -> Iterator[Job]:
    """Yields the builds that can be done. `check` reports the others."""
    for name, asked in _frameworks(spec, software).items():
        if name in pythons and not why_unbuildable(name, asked, machine, software):
            build = from_recipe(name, asked, pythons[name], machine, software)
            yield Job(f"build-{name}", f"software.frameworks.{name}.build", build, name, pythons[name], True)
    for name, build in sorted(spec.software.builds.items()):
        if (into := _into(build, pythons)) and into in pythons:
            yield Job(f"build-{name}", f"software.builds.{name}", build, into, pythons[into], False)


def recipes(request: SoftwareRequest) -> dict[str, Recipe]:
    if not (request.spec.software.builds or _frameworks(request.spec, request.software)):
        return {}
    pythons = _pythons(environments.recipes(request) | request.software.recipes)
    return {job.step: _recipe(job) for job in _jobs(request.spec, request.machine, request.software, pythons)}


def _recipe(job: Job) -> Recipe:
    tools = merged_tools((f"python={job.python}", "pip", "git"), job.build.tools)
    return Recipe({"PREFIX": f"{PREFIXES}/{job.step}"}, conda=tools, pypi=job.build.packages, python=job.python)


def check(request: SoftwareRequest, findings: Findings) -> None:
    spec, software, pythons = request.spec, request.software, _pythons(request.software.recipes)
    for name, asked in _frameworks(spec, software).items():
        path = f"software.frameworks.{name}.build"
        why = why_unbuildable(name, asked, request.machine, software)
        if why or name not in pythons:
            what = f"{catalog().frameworks[name].title} {software.frameworks[name]} from source"
            findings.cannot_build(path, what, why or f"It builds for Python {OLDEST_PYTHON} or later.")
        if asked.into not in (None, name):
            message = "A framework goes into its own environment."
            findings.error("invalid-value", f"{path}.into", message, "Remove this key.")
        if name in spec.software.builds:
            findings.error("conflict", f"software.builds.{name}", f"{path} has this name already.", "Keep one of them.")
    for name, build in spec.software.builds.items():
        _check_own(f"software.builds.{name}", build, pythons, findings)
    for job in _jobs(spec, request.machine, software, pythons):
        if "python" in map(tool_name, job.build.tools):
            message = f"The build uses the Python version of {job.into}, {job.python}."
            fix = "Remove python here, and set that environment's."
            findings.error("invalid-value", f"{job.path}.tools", message, fix)
        if job.build.revision and not is_commit(job.build.revision):
            message = f"{job.build.revision} is taken for a tag, which the repository's owner can move."
            findings.warn("limitation", f"{job.path}.revision", message, "Write its commit id; the step prints it.")
        if cloud_named(request.machine.cloud).has_vms and not (spec.disks.data or spec.disks.data_is_left_out):
            message = "Without a data disk, a new VM builds the wheels again."
            findings.warn("limitation", "disks.data", message, "Write a size such as 100GB.")


def _check_own(path: str, build: Build, pythons: Mapping[str, str], findings: Findings) -> None:
    for key in ("repository", "revision"):
        if not getattr(build, key):
            findings.error("missing-key", f"{path}.{key}", "This key is required.", "Add it.")
    if _into(build, pythons) not in pythons:
        unknown = f"The stack has no environment {build.into!r} with Python {OLDEST_PYTHON} or later."
        message = unknown if build.into else "The wheel needs an environment to go into."
        choices = f"Write one of {', '.join(sorted(pythons))}, or add" if pythons else "Add"
        fix = f"{choices} one under software.environments."
        findings.error("invalid-value" if build.into else "missing-key", f"{path}.into", message, fix)


def steps(context: StepContext) -> list[Step]:
    made: list[Step] = []
    for job in _jobs(context.spec, context.plan.machine, context.plan.software, _pythons(context.recipes)):
        # One at a time, since each takes every core.
        made.append(_step(job, context, (*context.present("driver", "cuda", "cudnn"), *(step.name for step in made))))
    return made


def _patch_text(patch: TextFile) -> str:
    """Returns the patch. CRs in its headers came from an editor or checkout, so are removed; CRs only in hunks stay."""
    text = patch.unix_text if re.search(r"^(diff --git |\+\+\+ ).*\r$", patch.text, re.MULTILINE) else patch.text
    return text if text.endswith("\n") else f"{text}\n"


def _step(job: Job, context: StepContext, after: tuple[str, ...]) -> Step:
    build, recipe = job.build, context.recipes[job.step]
    texts = {f"patches/{number:03}-{patch.name}": _patch_text(patch) for number, patch in enumerate(build.patches)}
    texts |= {
        "variables": as_file(build.env),
        "configure": (build.configure or ("./configure" if build.answers else "")).replace("\r\n", "\n"),
        "answers": "".join(f"{answer}\n" for answer in build.answers),
        "command": (build.command or _WHEEL).replace("\r\n", "\n"),
    }
    # Everything that affects the wheel. The repository matters only for a tag, since a commit is the same anywhere.
    inputs = [
        [build.revision, None if is_commit(str(build.revision)) else build.repository, texts],
        [recipe.conda, recipe.conda_pins, recipe.pypi, recipe.pypi_pins],
        [context.plan.machine.os, context.plan.machine.gpu, None if job.is_recipe else context.plan.software.cuda],
    ]
    parameters = install_parameters(recipe, context.spec.mirrors) | {
        "LOGIN_USER": context.plan.login_user,
        "PYPI_MIRROR": context.spec.mirrors.pypi or "",
        "REPOSITORY": str(build.repository),
        "REVISION": str(build.revision),
        "INTO": job.into,
        "IMPORT": build.module or "",
        "OWN_CUDA": "yes" if job.is_recipe else "",
        "INPUTS": hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest(),
    }
    environment = next(name for name, other in context.recipes.items() if other.parameters.get("NAME") == job.into)
    return Step(
        job.step,
        build.minutes or _MINUTES,
        parameters,
        _FILES,
        after=after,
        built_on=(environment,),
        # The environment may have lost the wheel since the last run, and a kept wheel installs quickly.
        reuse_result=False,
        script="steps/build.sh",
        texts=texts,
        probe=("run-in", job.into, "python", _PROBE, "check", job.step),
        probe_files=(_PROBE,),
    )
