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
from gpurig.planner.installers.common import PACKAGE_FILES, WITH_VARIABLES, SoftwareRequest, StepContext, installing
from gpurig.planner.installers.framework_builds import from_recipe, merged_tools, obstacle, tool_name
from gpurig.planner.installers.python import OLDEST_PYTHON
from gpurig.spec import Spec
from gpurig.spec.builds import Build, is_commit
from gpurig.spec.files import TextFile
from gpurig.spec.variables import as_file

_MINUTES = 60
_PROBE = "probes/build_probe.py"
_FILES = (*PACKAGE_FILES, "lib/build.sh", "tools/build-wheel.sh", "tools/build_requires.py", WITH_VARIABLES, _PROBE)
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
    """By the name of each environment that can take a wheel."""
    found = {recipe.parameters.get("NAME"): recipe.python for recipe in recipes.values()}
    return {name: python for name, python in found.items() if name and python and at_least(python, OLDEST_PYTHON)}


def _frameworks(spec: Spec, software: SoftwarePlan) -> dict[str, Build]:
    asked = spec.software.frameworks
    return {name: wanted.build for name, wanted in asked if wanted and wanted.build and name in software.frameworks}


def _into(build: Build, pythons: Mapping[str, str]) -> str | None:
    return build.into or (next(iter(pythons)) if len(pythons) == 1 else None)


def _jobs(spec: Spec, machine: MachinePlan, software: SoftwarePlan, pythons: Mapping[str, str]) -> Iterator[Job]:
    """Those that can be done. `check` tells of the others."""
    for name, asked in _frameworks(spec, software).items():
        if name in pythons and not obstacle(name, asked, machine, software):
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
        why = obstacle(name, asked, request.machine, software)
        if why or name not in pythons:
            what = f"{catalog().frameworks[name].title} {software.frameworks[name]} from source"
            findings.cannot_build(path, what, why or f"It builds for Python {OLDEST_PYTHON} or later.")
        if asked.into not in (None, name):
            findings.add("error", f"{path}.into", "A framework goes into its own environment.", "Remove this key.")
        if name in spec.software.builds:
            findings.add("error", f"software.builds.{name}", f"{path} has this name already.", "Keep one of them.")
    for name, build in spec.software.builds.items():
        _check_own(f"software.builds.{name}", build, pythons, findings)
    for job in _jobs(spec, request.machine, software, pythons):
        if "python" in map(tool_name, job.build.tools):
            message = f"The build uses the Python version of {job.into}, {job.python}."
            findings.add("error", f"{job.path}.tools", message, "Remove python here, and set that environment's.")
        if job.build.revision and not is_commit(job.build.revision):
            message = f"{job.build.revision} is taken for a tag, which the repository's owner can move."
            findings.add("warning", f"{job.path}.revision", message, "Write its commit id; the step prints it.")
        if cloud_named(request.machine.cloud).has_vms and not (spec.disks.data or spec.disks.data_is_left_out):
            message = "Without a data disk, a new VM builds the wheels again."
            findings.add("warning", "disks.data", message, "Write a size such as 100GB.")


def _check_own(path: str, build: Build, pythons: Mapping[str, str], findings: Findings) -> None:
    for key in ("repository", "revision"):
        if not getattr(build, key):
            findings.add("error", f"{path}.{key}", "This key is required.", "Add it.")
    if _into(build, pythons) not in pythons:
        message = "The wheel needs an environment to go into."
        if build.into:
            message = f"The stack has no environment {build.into!r} with Python {OLDEST_PYTHON} or later."
        choices = f"Write one of {', '.join(sorted(pythons))}, or add" if pythons else "Add"
        findings.add("error", f"{path}.into", message, f"{choices} one under software.environments.")


def steps(context: StepContext) -> list[Step]:
    made: list[Step] = []
    for job in _jobs(context.spec, context.plan.machine, context.plan.software, _pythons(context.recipes)):
        # One at a time, since each takes every core.
        made.append(_step(job, context, (*context.present("driver", "cuda", "cudnn"), *(step.name for step in made))))
    return made


def _patch_text(patch: TextFile) -> str:
    """CRs in the headers too are an editor's or a checkout's. In the hunks alone, they are the patched file's own."""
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
    # All that shapes the wheel. An address does so only with a tag, since a commit is the same anywhere.
    inputs = [
        [build.revision, None if is_commit(str(build.revision)) else build.repository, texts],
        [recipe.conda, recipe.conda_pins, recipe.pypi, recipe.pypi_pins],
        [context.plan.machine.os, context.plan.machine.gpu, None if job.is_recipe else context.plan.software.cuda],
    ]
    parameters = installing(recipe, context.spec.mirrors) | {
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
        # The environment may have lost the wheel since, and a kept one is soon installed.
        reuse_result=False,
        script="steps/build.sh",
        texts=texts,
        probe=("run-in", job.into, "python", _PROBE, "check", job.step),
        probe_files=(_PROBE,),
    )
