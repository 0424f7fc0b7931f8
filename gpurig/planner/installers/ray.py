"""Installs Ray on a cluster and verifies that the nodes work together. Only that check depends on their number."""

import re

from gpurig.base.problems import Problem
from gpurig.base.secret import RAY_TOKEN, Secret
from gpurig.base.versions import at_least, format_range
from gpurig.catalog import catalog
from gpurig.plan import Recipe, Step
from gpurig.plan.findings import Findings
from gpurig.planner.installers import environments
from gpurig.planner.installers.common import (
    PACKAGE_FILES,
    SoftwareRequest,
    StepContext,
    install_parameters,
    with_parameters,
)
from gpurig.planner.installers.python import environment_step
from gpurig.planner.installers.ray_environments import (
    ADDED_TO,
    OWN_NAME,
    OWN_STEP,
    has_cuda,
    own_environment,
    ray_environment_step,
    torchrun_environment_step,
)

TOKEN_RULE = "ray-token"
_PROBES = tuple(f"probes/{name}.py" for name in ("cluster_probe", "cluster_verdict", "node_probe", "all_reduce_probe"))


def recipes(request: SoftwareRequest) -> dict[str, Recipe]:
    if request.spec.machine.nodes == 1:
        return {}
    known = environments.recipes(request) | request.software.recipes
    made = {}
    if ray_environment_step(known) in (None, OWN_STEP) or torchrun_environment_step(known) == OWN_STEP:
        made[OWN_STEP] = known.get(OWN_STEP) or own_environment(request)
    known |= made
    home, pin = str(ray_environment_step(known)), f"ray=={catalog().ray.version}"
    ray = Recipe({ADDED_TO: home}, pypi=("ray[default]",), python=known[home].python, constraints=(pin,))
    return made | {"ray": ray}


def check(request: SoftwareRequest, findings: Findings) -> None:
    known = request.software.recipes
    if request.spec.machine.nodes > 1:
        _check_token(known[known["ray"].parameters[ADDED_TO]], request, findings)
    if request.spec.machine.nodes == 1 or OWN_STEP not in known:
        return
    if OWN_NAME in request.spec.software.environments:
        message = "A cluster keeps this name for the environment with its torchrun."
        findings.error("invalid-value", f"software.environments.{OWN_NAME}", message, "Rename it.")
    if known["ray"].parameters[ADDED_TO] == OWN_STEP and environments.recipes(request):
        pythons = format_range(catalog().ray.pythons)
        message = f"Ray runs on Python {pythons}, so its tasks cannot use this stack's environments."
        findings.warn("limitation", "machine.nodes", message, f"It gets one of its own: activate {OWN_NAME}.")
    if request.machine.gpu and torchrun_environment_step(known) == OWN_STEP:
        if has_cuda(known[OWN_STEP]):
            message = f"To verify NCCL, each node gets PyTorch {known[OWN_STEP].parameters['VERSION']} as well."
            findings.info("limitation", "machine.nodes", message, f"It is in the environment {OWN_NAME}.")
        else:
            message = "No PyTorch with torchrun fits this GPU and driver, so NCCL will not be verified."
            findings.warn("not-checked", "machine.nodes", message, "The all-reduce runs on the CPUs.")


def _check_token(home: Recipe, request: SoftwareRequest, findings: Findings) -> None:
    """Reports a pinned Ray that has no token authentication. The `ray-start` step checks the installed version."""
    pins = (re.match(r"(?i)ray(?:\[.*\])? *== *([0-9]+\.[0-9]+)", line) for line in (*home.pypi_pins, *home.pypi))
    version, first = next((pin[1] for pin in pins if pin), None), catalog().ray.token_from
    if version and not at_least(version, first):
        message = f"Ray {version} has no token, so every user of a node could run code as yours."
        if TOKEN_RULE in request.spec.ignore_rules:
            findings.add_problem(Problem("warning", "insecure", "software", message, "", TOKEN_RULE))
        else:
            fix = f"Take Ray {first} or later, or add {TOKEN_RULE} to ignoreRules."
            findings.add_problem(Problem("error", "insecure", "software", message, fix, TOKEN_RULE))


def steps(context: StepContext) -> list[Step]:
    if context.plan.node_count == 1:
        return []
    home, torch = context.recipes["ray"].parameters[ADDED_TO], torchrun_environment_step(context.recipes)
    names = {"INTO": _name(context, home), "TORCH_IN": _name(context, torch), "LOGIN_USER": context.plan.login_user}
    made = [_own_environment(context)] if OWN_STEP in (home, torch) else []
    return [*made, _install(context, home, names), _start(context, names), _verify(context, home, torch, names)]


def _name(context: StepContext, step: str) -> str:
    return OWN_NAME if step == OWN_STEP else context.recipes[step].parameters.get("NAME", step)


def _own_environment(context: StepContext) -> Step:
    step = environment_step(OWN_STEP, context)
    default = {} if any("IS_DEFAULT" in other.parameters for other in context.earlier) else {"IS_DEFAULT": "yes"}
    return with_parameters(step, NAME=OWN_NAME, **default)


def _install(context: StepContext, home: str, names: dict[str, str]) -> Step:
    recipe = context.recipes["ray"]
    parameters = install_parameters(recipe, context.spec.mirrors) | names
    # Builds install into the same environment as Ray, so they must finish first.
    builds = tuple(step.name for step in context.earlier if step.name.startswith("build-"))
    files = (*PACKAGE_FILES, "cluster/silence_ray.py")
    return Step("ray", 15, parameters, files, after=builds, built_on=(home,))


def _start(context: StepContext, names: dict[str, str]) -> Step:
    """Returns the step that starts Ray. Tasks inherit variables from then, so it follows every step that sets any."""
    parameters = {key: names[key] for key in ("INTO", "LOGIN_USER")} | {"GPUS": str(context.gpus), "OWN_ADDRESS": ""}
    if context.plan.rank:
        parameters |= {"HEAD_ADDRESS": "", "HEAD_IDENTITY": ""}
    parameters |= {"RAY_TOKEN": RAY_TOKEN, "TOKEN_FROM": catalog().ray.token_from}
    if TOKEN_RULE in context.spec.ignore_rules:
        parameters["MAY_LACK_TOKEN"] = "yes"
    built_on = ("ray", *context.present("fabric"))
    return Step(
        "ray-start",
        15,
        parameters,
        ("lib/apt.sh", "lib/units.sh", "cluster/serve_ray.py", "cluster/silence_ray.py"),
        after=tuple(step.name for step in context.earlier if step.name not in built_on),
        built_on=built_on,
        changes_system=True,
        after_head=("cluster", "ray-start"),
        # The program fills in the token.
        secrets={RAY_TOKEN: Secret("")},
    )


def _verify(context: StepContext, home: str, torch: str, names: dict[str, str]) -> Step:
    parameters = names | {
        "TORCH_SEES_GPUS": "yes" if has_cuda(context.recipes[torch]) else "",
        "MODULE": "torch" if home == OWN_STEP else context.recipes[home].parameters.get("MODULE", ""),
        # A rehearsal's link is not the cloud's.
        "MTU": "" if context.plan.rehearsal else str(context.plan.fabric.mtu or ""),
    }
    return Step(
        "cluster-verify",
        20 + context.plan.node_count // 10,
        parameters,
        ("tools/report.py", *_PROBES),
        built_on=("ray-start", torch),
        reuse_result=False,
        after_all=("verify",),
    )
