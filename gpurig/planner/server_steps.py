"""What the steps of a cloud's VM need besides on another provider's server."""

from dataclasses import replace

from gpurig.plan import Plan, Step

_CHECK_FILES = ("host/look.py", "server/check.py")


def with_checks(step: Step, plan: Plan) -> Step:
    """Returns the step with the checks of the declared values that belong to it."""
    driver, model = plan.software.driver, (plan.machine.gpu or "").replace(" ", "-")
    if step.name == "driver" and model:
        # Without a driver, the first step may have been unable to read the model.
        return replace(step, probe=("python3", "-B", "-m", "server.check", model), probe_files=_CHECK_FILES)
    if step.name != "ready":
        return step
    is_there = driver.source == "preinstalled"
    declared = {
        "GPU_MODEL": model,
        "INSTALLS_DRIVER": "" if is_there else "yes" if driver.is_built else "signed",
        "DRIVER": (driver.version or "") if is_there else "",
    }
    return replace(
        step,
        script="server/ready.sh",
        parameters={**step.parameters, **declared},
        files=(*step.files, "steps/ready.sh", "lib/apt.sh", "lib/kernel.sh", *_CHECK_FILES),
        # A provider's own cloud-init may upgrade every package, or build a driver.
        minutes=30,
        may_lack_sudo=True,
    )


def with_preset_host_key(plan: Plan) -> Plan:
    """Returns the plan for a server whose first host key came through user data, and must be retired."""
    ready, *others = plan.steps
    return plan._replace(steps=(replace(ready, parameters={**ready.parameters, "RETIRE_HOST_KEY": "yes"}), *others))
