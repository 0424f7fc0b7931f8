"""The steps that every Mac gets. All run as the login user, from scripts in bootstrap/mac."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from gpurig.catalog import catalog
from gpurig.catalog.mac import mac_facts
from gpurig.plan import MachinePlan, SoftwarePlan, Step
from gpurig.planner.installers.common import probe_parameters, with_parameters
from gpurig.planner.installers.python import DEFAULT_PYTHON, python_recipe
from gpurig.spec import Spec
from gpurig.spec.environments import Environment


class Mac(NamedTuple):
    spec: Spec
    machine: MachinePlan
    software: SoftwarePlan
    folder: str
    has_cuda: bool

    def step(
        self, name: str, minutes: int, parameters: Mapping[str, str], *files: str, script: str | None = None
    ) -> Step:
        files = ("mac/common.sh", "mac/facts.sh", *files)
        script = f"mac/{script or name}.sh"
        # The driver may restart the Mac, so nothing runs beside it.
        after = ("driver",) if self.has_cuda and name != "driver" else ("prepare",)
        return Step(name, minutes, parameters, files, after, script=script, as_root=False, folder=self.folder)

    @property
    def mirrors(self) -> dict[str, str]:
        return {"CONDA_MIRROR": self.spec.mirrors.conda or "", "PYPI_MIRROR": self.spec.mirrors.pypi or ""}

    @property
    def sudo(self) -> dict[str, str]:
        return {"USE_SUDO": flag(self.spec.machine.sudo)}

    def python(self, name: str, wanted: Environment, default: str, packages: Iterable[str] = ()) -> dict[str, str]:
        """Returns the parameters of mac/python.sh."""
        recipe = python_recipe(name, f"{self.folder}/env-{name}", wanted, packages, default)
        lists = {"CONDA": "\n".join((*recipe.conda, "pip")), "PYPI": "\n".join(recipe.pypi)}
        return recipe.parameters | lists | self.mirrors

    def environment(self, step: str, parameters: dict[str, str]) -> Step:
        parameters = parameters | {"WITH_UV": flag(not self.has_cuda), "PYPI_PINS": ""}
        files = ("mac/python.sh", "lib/packages.sh", "lib/environment.sh")
        return self.step(step, 45, parameters, *files, script="environment")


def flag(is_on: object) -> str:
    return "yes" if is_on else ""


def mac_steps(mac: Mac, checklist: dict[str, str], own: list[Step]) -> tuple[Step, ...]:
    spec, steps = mac.spec, list(own)
    for name, wanted in spec.software.environments.items():
        if name == "mactex":
            step = mac.step(name, 60, {"MACTEX_TEAM": mac_facts().teams.mactex, **mac.sudo}, "mac/system.sh")
            # macOS runs one installer at a time.
            steps.append(replace(step, after=("cuda",) if mac.has_cuda else step.after))
        else:
            steps.append(mac.environment(f"env-{name}", mac.python(name, wanted, DEFAULT_PYTHON)))
    # The first environment provides plain `python`.
    for place, step in enumerate(steps):
        if "PREFIX" in step.parameters:
            steps[place] = with_parameters(step, IS_DEFAULT="yes")
            break
    steps = [_ready(mac, checklist), _prepare(mac), *steps]
    return (*steps, _verify(mac, steps))


def _ready(mac: Mac, checklist: dict[str, str]) -> Step:
    parameters = {
        "CA_CERTIFICATES": "\n".join(mac.spec.mirrors.ca_certificates),
        "OWN_PARENTS": flag(not mac.spec.machine.folder),
        "MACTEX": flag("mactex" in mac.spec.software.environments),
        **mac.sudo,
        **checklist,
    }
    files = ("mac/checklist.sh", "mac/lock.sh", "mac/undo.sh", "mac/uninstall.sh")
    return replace(mac.step("ready", 10, parameters, *files), after=(), reuse_result=False)


def _prepare(mac: Mac) -> Step:
    platform = "osx-64" if mac.has_cuda else "osx-arm64"
    parameters = {"CONDA_PLATFORM": platform, "WITH_UV": flag(not mac.has_cuda), **mac.mirrors}
    files = ("tools/env.sh", "tools/activate.sh", "tools/run-in.sh", "tools/requirements.txt")
    return replace(mac.step("prepare", 30, parameters, *files), after=("ready",), needs_micromamba=True)


def _verify(mac: Mac, steps: list[Step]) -> Step:
    names = tuple(step.name for step in steps)
    parameters, files = probe_parameters(steps)
    parameters["GPUS"] = str(mac.machine.gpu_count)
    if mac.has_cuda:
        toolkit, compute = mac_facts().toolkit, catalog().gpus[str(mac.machine.gpu)].compute
        parameters |= {"CUDA": toolkit.version, "COMPILER": toolkit.compiler, "COMPUTE_CAPABILITY": compute}
    return replace(mac.step("verify", 20, parameters, *files), after=(), built_on=names, reuse_result=False)
