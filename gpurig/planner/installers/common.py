"""The interface of an installer, and the helpers that installers share."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

from gpurig.clouds import cloud_named
from gpurig.plan import MachinePlan, Plan, Recipe, SoftwarePlan, Step
from gpurig.plan.facts import HostFacts
from gpurig.plan.findings import Findings
from gpurig.planner.pypi import torch_index
from gpurig.spec import Spec
from gpurig.spec.gpus import Gpu
from gpurig.spec.mirrors import Mirrors

TOOL_FILES = (
    *("lib/tools.sh", "tools/env.sh", "tools/activate.sh", "tools/run-in.sh", "tools/requirements.txt"),
    *("tools/with-compilers.sh", "tools/install-local.sh"),
    *("examples/bert_fine_tuning.exs", "examples/lstm_text.py", "examples/resnet_cifar.py", "examples/timing.py"),
)
PACKAGE_FILES = ("lib/packages.sh", "tools/conda_prefix.py")
WITH_VARIABLES = "tools/with_variables.py"


class SoftwareRequest(NamedTuple):
    """The stack, with its machine and versions chosen."""

    spec: Spec
    machine: MachinePlan
    software: SoftwarePlan
    host: HostFacts | None = None


class StepContext(NamedTuple):
    """The plan, and the steps so far, to which an installer adds its own."""

    spec: Spec
    plan: Plan
    # The number of GPUs that the steps will find: none in a rehearsal.
    gpus: int
    earlier: Sequence[Step]

    @property
    def recipes(self) -> dict[str, Recipe]:
        return self.plan.software.recipes

    def present(self, *names: str) -> tuple[str, ...]:
        return tuple(step.name for step in self.earlier if step.name in names)


class Installer(Protocol):
    def recipes(self, request: SoftwareRequest) -> dict[str, Recipe]:
        """Returns what the steps install, for a lock to keep. A step that gpurig cannot do gets no recipe."""

    def check(self, request: SoftwareRequest, findings: Findings) -> None:
        """Reports what is wrong and what cannot be built. The recipes may come from a lock."""

    def steps(self, context: StepContext) -> list[Step]:
        """Returns the installer's steps. It is called only for a plan that can be built."""


def is_bare(spec: Spec) -> bool:
    """Returns whether the machine is a guest or a server that goes without a driver, as a host without a GPU does."""
    cloud = cloud_named(spec.machine.cloud)
    has_no_gpu = cloud.runs_local_guests or (cloud.uses_declared_servers and spec.machine.gpu == Gpu("NONE", 1))
    return has_no_gpu and spec.software.driver.source == "preinstalled" and not spec.machine.image


def install_parameters(recipe: Recipe, mirrors: Mirrors) -> dict[str, str]:
    parameters = dict(recipe.parameters)
    for kind, wanted, pins, mirror in (
        ("CONDA", recipe.conda, recipe.conda_pins, mirrors.conda),
        ("PYPI", recipe.pypi, recipe.pypi_pins, mirrors.pypi),
    ):
        if wanted:
            parameters |= {kind: "\n".join(wanted), f"{kind}_PINS": "\n".join(pins), f"{kind}_MIRROR": mirror or ""}
    options = options_for(recipe, mirrors)
    lists = {
        "CONSTRAINTS": recipe.constraints,
        "OVERRIDES": recipe.overrides,
        "PYPI_OPTIONS": options,
        "CONDA_CHANNELS": recipe.channels,
    }
    parameters |= {key: "\n".join(lines) for key, lines in lists.items() if lines}
    if backend := recipe.torch_backend:
        parameters |= {"TORCH_BACKEND": backend, "TORCH_MIRROR": torch_index(backend, mirrors) or ""}
    return parameters


def options_for(recipe: Recipe, mirrors: Mirrors) -> list[str]:
    """Returns the recipe's arguments for uv. A mirror replaces the default index, even the user's own."""
    return [one for one in recipe.options if not (mirrors.pypi and one.startswith("--default-index"))]


def with_parameters(step: Step, **parameters: str) -> Step:
    return replace(step, parameters={**step.parameters, **parameters})


def with_probe(step: Step, probe: str, *arguments: str) -> Step:
    """Returns the step with a probe: a file under bootstrap/ for the Python of the step's environment."""
    command = ("run-in", step.parameters["NAME"], "python", probe, *arguments)
    return replace(step, probe=command, probe_files=(probe, "probes/verdict.py"))


def probe_parameters(steps: Sequence[Step]) -> tuple[dict[str, str], tuple[str, ...]]:
    """Returns the parameters and the files with which `verify` checks these steps."""
    parameters = {
        "STEPS": " ".join(step.name for step in steps),
        "PROBES": "\n".join(" ".join((step.name, *step.probe)) for step in steps if step.probe),
    }
    return parameters, ("lib/checks.sh", *dict.fromkeys(file for step in steps for file in step.probe_files))
