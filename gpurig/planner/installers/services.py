"""The stack's services. Each has a step that installs it, and the machine's last check starts them."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace

from gpurig.base.problems import refuse
from gpurig.clouds import cloud_named
from gpurig.plan import SERVICE_SCRIPT, Recipe, Step
from gpurig.plan.findings import Findings
from gpurig.planner.installers import tools
from gpurig.planner.installers.common import SoftwareRequest, StepContext
from gpurig.planner.installers.python import PROJECT, own_environments
from gpurig.spec import Spec
from gpurig.spec.services import Service
from gpurig.spec.variables import as_file

SCRIPT = SERVICE_SCRIPT
_PREFIX = "service-"
_MODULES = [f"services/{name}.py" for name in ("control", "health", "processes", "records", "supervise")]
_FILES = ("lib/apt.sh", "lib/units.sh", "jobs/records.py", "jobs/variables.py", *_MODULES)
_RAY_PORTS = (8265, *range(24000, 26000))
_SCRIPT_WORD = re.compile(r"(?<![^\s\"';&|(])(\./[\w./-]+|\w[\w./-]*\.(?:py|sh|exs|js))(?![^\s\"';&|)])")
_APP_WORD = re.compile(r"\b(?:uvicorn|gunicorn|hypercorn)\b.*?\s([A-Za-z_][\w.]*):[A-Za-z_]")


def recipes(request: SoftwareRequest) -> dict[str, Recipe]:
    return {}


def check(request: SoftwareRequest, findings: Findings) -> None:
    spec, ports = request.spec, dict[int, str]()
    is_cluster = spec.machine.nodes > 1
    for name, wanted in spec.services.items():
        path = f"services.{name}"
        if (other := ports.setdefault(wanted.port, name)) != name:
            findings.error("conflict", f"{path}.port", f"The service {other} has this port too.", "Use another.")
        if is_cluster and wanted.port in _RAY_PORTS:
            findings.error("conflict", f"{path}.port", "A cluster keeps this port for Ray.", "Use one such as 8000.")
        if is_cluster and name == "ray":
            findings.error("conflict", path, "`gpurig tunnel` has this name for Ray's dashboard.", "Rename it.")
        if _PREFIX + name in spec.steps:
            message = f"The step of the service {name} has this name."
            findings.error("conflict", f"steps.{_PREFIX}{name}", message, "Rename one of them.")
    has_sudo = request.host.sudo if request.host else spec.machine.sudo
    if spec.services and cloud_named(request.machine.cloud).uses_existing_machines and not has_sudo:
        message, fix = "A service takes sudo without a password.", "Have it granted, or use `gpurig run --detach`."
        findings.error("credentials", "services", message, fix)


def steps(context: StepContext) -> list[Step]:
    made: list[Step] = []
    for name, wanted in sorted(context.spec.services.items()) if context.plan.rank == 0 else ():
        step = _step(name, wanted, context)
        # One at a time, since they share apt and their tool. A cluster's check follows `verify`, and so these steps.
        earlier = (other.name for other in (*context.earlier, *made) if not other.after_all)
        made.append(replace(step, after=tuple(other for other in earlier if other not in step.built_on)))
    return made


def _step(name: str, wanted: Service, context: StepContext) -> Step:
    spec, plan = context.spec, context.plan
    known = {step.parameters["NAME"]: step for step in context.earlier if {"NAME", "PREFIX"} <= {*step.parameters}}
    chosen = _environment(name, wanted, list(known))
    # Without one, `python` is still that of the first environment.
    used = known.get(chosen or "") or next((step for step in known.values() if "IS_DEFAULT" in step.parameters), None)
    parameters = {"SERVICE": name, "PORT": str(wanted.port), "LOGIN_USER": plan.login_user}
    if used and _holds_source(spec, used.name):
        parameters["PREFIX"] = used.parameters["PREFIX"]
    settings = {
        **{key: getattr(wanted, key) for key in ("run", "port", "health", "workdir", "minutes")},
        "environment": chosen,
        "is_host": bool(plan.host),
        "lacks_gpu": context.gpus < plan.machine.gpu_count,
        "needs_project": _needs_project(spec, wanted),
        "scripts": scripts_in(wanted.run),
    }
    secrets = {f"secret.{key}": value for key, value in wanted.env.items() if value in spec.marked_secrets}
    texts = {"settings.json": json.dumps(settings), "variables": as_file(wanted.env), **secrets}
    built_on = context.present("variables", "buckets", tools.STEP)
    if used:
        into = (step.name for step in context.earlier if step.name.startswith("build-") and used.name in step.built_on)
        built_on += (used.name, *into)
    return Step(_PREFIX + name, 10, parameters, _FILES, (), built_on, script=SCRIPT, changes_system=True, texts=texts)


def _environment(name: str, wanted: Service, known: Sequence[str]) -> str | None:
    if wanted.environment is None:
        return PROJECT if PROJECT in known else known[0] if len(known) == 1 else None
    if wanted.environment not in known:
        fix = f"Choose from: {', '.join(known)}." if known else "Add it under software.environments."
        message = f"This stack has no environment {wanted.environment!r}."
        raise refuse("invalid-value", f"services.{name}.environment", message, fix)
    return wanted.environment


def _holds_source(spec: Spec, step: str) -> bool:
    """Returns whether the user's source is installed in the environment, which happens only after an update."""
    parts = (local for one in own_environments(spec) if one.step == step for local in one.dependencies.local)
    return any(local.kind != "mix" for local in parts)


def _needs_project(spec: Spec, wanted: Service) -> bool:
    if wanted.workdir:
        return not wanted.workdir.startswith(("/", "~"))
    return spec.software.project is not None


def scripts_in(command: Sequence[str]) -> list[str]:
    """Returns the relative paths of the scripts that a command seems to run, which may be in the user's project."""
    # After `cd`, a path is relative to another folder.
    text = re.split(r"(?<![^\s;&|(])cd\s", " ".join(command))[0]
    modules = [module.replace(".", "/") + ".py" for module in _APP_WORD.findall(text)]
    return list(dict.fromkeys([*_SCRIPT_WORD.findall(text), *modules]))


def with_health_checks(steps: Sequence[Step], spec: Spec, gpus: int) -> list[Step]:
    """Returns the steps, with the machine's checks made to pause the services, and the last one to start them."""
    names = [step.parameters["SERVICE"] for step in steps if step.script == SCRIPT]
    if not names:
        return list(steps)
    checks = [step for step in steps if step.name == "verify" or step.after_all]
    # A model server takes nearly all of a GPU's memory.
    uses_gpus = gpus > 0 and any(step.probe or step.after_all or step.name in ("cudnn", "exla") for step in steps)

    def wrapped(step: Step) -> Step:
        script, is_last = step.script or f"steps/{step.name}.sh", step is checks[-1]
        own = {"CHECK": script, "SERVICES": " ".join(names), "PAUSES": "yes" * uses_gpus, "STARTS": "yes" * is_last}
        minutes = step.minutes + is_last * sum(spec.services[name].minutes + 1 for name in names)
        step = replace(step, script="services/verify.sh", files=(script, *step.files))
        return replace(step, minutes=minutes, parameters={**step.parameters, **own})

    return [wrapped(step) if step in checks else step for step in steps]
