"""The steps on an existing host. They run as the login user, within one folder, unless they must change the system."""

from dataclasses import replace

from gpurig.plan import PREFIXES, SoftwarePlan, Step
from gpurig.plan.facts import HostFacts
from gpurig.planner.installers.common import TOOL_FILES
from gpurig.spec import Spec

_UNDO = ("host/uninstall.sh", "host/undo.sh", "host/rescue.sh", "lib/apt.sh", "lib/mtu.sh")


def for_host(steps: list[Step], spec: Spec, software: SoftwarePlan, folder: str, found: HostFacts | None) -> list[Step]:
    """Returns the steps of a cloud machine, adapted to an existing host."""
    changed = []
    for step in steps:
        parameters = dict(step.parameters)
        if "PREFIX" in parameters:
            parameters["PREFIX"] = folder + parameters["PREFIX"].removeprefix(PREFIXES)
        step = replace(step, parameters=parameters, folder=folder, as_root=False)
        if step.name == "ready":
            step = _ready(step, spec, found)
        elif step.changes_system:
            step = _changing_the_system(step)
        elif step.name == "prepare":
            step = _prepare(step, spec)
        elif step.name == "driver":
            step = _driver(step, spec, software, found)
        # root may have no sudo, and needs none.
        changed.append(replace(step, as_root=False) if found and found.user == "root" else step)
    return changed


def _changing_the_system(step: Step) -> Step:
    return replace(step, as_root=True, files=(*step.files, "lib/notes.sh"))


def _ready(step: Step, spec: Spec, found: HostFacts | None) -> Step:
    parameters = {
        "CA_CERTIFICATES": step.parameters["CA_CERTIFICATES"],
        # The folders above ours are removed with it, if we made them and they are empty.
        "OWN_PARENTS": "" if spec.machine.folder else "yes",
    }
    needs_sudo = bool(found and found.folder_needs_sudo)
    return replace(step, script="host/ready.sh", parameters=parameters, files=_UNDO, folder_needs_sudo=needs_sudo)


def _prepare(step: Step, spec: Spec) -> Step:
    parameters = {"PYPI_MIRROR": spec.mirrors.pypi or "", "CONDA_MIRROR": spec.mirrors.conda or ""}
    step = replace(step, script="host/prepare.sh", may_reboot=False)
    return replace(step, parameters=parameters, files=TOOL_FILES, needs_micromamba=True)


def _driver(step: Step, spec: Spec, software: SoftwarePlan, found: HostFacts | None) -> Step:
    if software.driver.source == "preinstalled":
        # The version is not an input, since the host's owner may update it. Root owns the records of our own driver.
        parameters = {key: step.parameters[key] for key in ("GPUS", "MIN_VERSION")}
        is_ours = bool(found and found.driver_is_ours)
        return replace(step, script="host/check-driver.sh", parameters=parameters, files=(), as_root=is_ours)
    return _changing_the_system(step)


def kernel_step(spec: Spec, after: tuple[str, ...]) -> Step:
    """Returns the step that readies the kernel, as `prepare` does on a cloud. It may reboot, so it runs alone."""
    parameters = {"ALLOW_REBOOT": "yes" if spec.machine.allow_reboot else ""}
    files = ("lib/apt.sh", "lib/kernel.sh")
    step = Step("kernel", 30, parameters, files, after=after, script="host/kernel.sh", changes_system=True)
    return replace(step, may_reboot=spec.machine.allow_reboot)
