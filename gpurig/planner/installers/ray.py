"""Ray on a cluster's nodes, and the proof that they work together. No step but that one depends on their number."""

import re

from gpurig.base.secret import RAY_TOKEN, Secret
from gpurig.base.versions import at_least, span
from gpurig.catalog import catalog
from gpurig.plan import Recipe, Step
from gpurig.plan.findings import Findings
from gpurig.planner.installers import environments
from gpurig.planner.installers.common import PACKAGE_FILES, SoftwareRequest, StepContext, installing, with_parameters
from gpurig.planner.installers.python import environment_step
from gpurig.planner.installers.ray_environments import (
    ADDED_TO,
    OWN_NAME,
    OWN_STEP,
    has_cuda,
    home_of_ray,
    home_of_torchrun,
    own_environment,
)

TOKEN_RULE = "ray-token"
_PROBES = tuple(f"probes/{name}.py" for name in ("cluster_probe", "cluster_verdict", "node_probe", "all_reduce_probe"))


def recipes(request: SoftwareRequest) -> dict[str, Recipe]:
    if request.spec.machine.nodes == 1:
        return {}
    known = environments.recipes(request) | request.software.recipes
    made = {}
    if home_of_ray(known) in (None, OWN_STEP) or home_of_torchrun(known) == OWN_STEP:
        made[OWN_STEP] = known.get(OWN_STEP) or own_environment(request)
    known |= made
    home, pin = str(home_of_ray(known)), f"ray=={catalog().ray.version}"
    return made | {
        "ray": Recipe({ADDED_TO: home}, pypi=("ray[default]",), python=known[home].python, constraints=(pin,))
    }


def check(request: SoftwareRequest, findings: Findings) -> None:
    known = request.software.recipes
    if request.spec.machine.nodes > 1:
        _check_token(known[known["ray"].parameters[ADDED_TO]], request, findings)
    if request.spec.machine.nodes == 1 or OWN_STEP not in known:
        return
    if OWN_NAME in request.spec.software.environments:
        message = "A cluster keeps this name for the environment with its torchrun."
        findings.add("error", f"software.environments.{OWN_NAME}", message, "Rename it.")
    if known["ray"].parameters[ADDED_TO] == OWN_STEP and environments.recipes(request):
        message = (
            f"Ray runs on Python {span(catalog().ray.pythons)}, so its tasks cannot use this stack's environments."
        )
        findings.add("warning", "machine.nodes", message, f"It gets one of its own: activate {OWN_NAME}.")
    if request.machine.gpu and home_of_torchrun(known) == OWN_STEP:
        if has_cuda(known[OWN_STEP]):
            message = f"To prove NCCL, each node gets PyTorch {known[OWN_STEP].parameters['VERSION']} as well."
            findings.add("info", "machine.nodes", message, f"It is in the environment {OWN_NAME}.")
        else:
            message = "No PyTorch with torchrun fits this GPU and driver, so NCCL will not be verified."
            findings.add("warning", "machine.nodes", message, "The all-reduce runs on the CPUs.")


def _check_token(home: Recipe, request: SoftwareRequest, findings: Findings) -> None:
    """Where the version is known already. The `ray-start` step looks at the one that was installed."""
    pins = (re.match(r"(?i)ray(?:\[.*\])? *== *([0-9]+\.[0-9]+)", line) for line in (*home.pypi_pins, *home.pypi))
    version, first = next((pin[1] for pin in pins if pin), None), catalog().ray.token_from
    if version and not at_least(version, first):
        message = f"Ray {version} has no token, so every user of a node could run code as yours."
        if TOKEN_RULE in request.spec.ignore_rules:
            findings.add("warning", "software", message, "", TOKEN_RULE)
        else:
            fix = f"Take Ray {first} or later, or add {TOKEN_RULE} to ignoreRules."
            findings.add("error", "software", message, fix, TOKEN_RULE)


def steps(context: StepContext) -> list[Step]:
    if context.plan.node_count == 1:
        return []
    home, torch = context.recipes["ray"].parameters[ADDED_TO], home_of_torchrun(context.recipes)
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
    parameters = installing(recipe, context.spec.mirrors) | names
    # They install into the same environment.
    builds = tuple(step.name for step in context.earlier if step.name.startswith("build-"))
    files = (*PACKAGE_FILES, "cluster/silence_ray.py")
    return Step("ray", 15, parameters, files, after=builds, built_on=(home,))


def _start(context: StepContext, names: dict[str, str]) -> Step:
    """Ray's tasks get the variables that the machine has at its start, so it comes after all that sets any."""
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
        # The program fills it in.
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
