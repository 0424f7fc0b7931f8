"""Plans an existing host as it was found, and changes no more than the stack allows."""

from dataclasses import replace

from gpurig.base.names import resource_name
from gpurig.base.problems import Refused, refuse
from gpurig.base.versions import at_least, within
from gpurig.catalog import catalog
from gpurig.catalog.names import gpu_name, os_name
from gpurig.config.defaults import with_values
from gpurig.plan import PREFIXES, DriverPlan, HostPlan, MachinePlan, SoftwarePlan
from gpurig.plan.facts import HostFacts
from gpurig.plan.findings import Findings
from gpurig.planner.network import login_of
from gpurig.planner.software import plan_software
from gpurig.spec import Machine, Spec

_ALLOW = "`allowDriverChange: true` under gpurig:machine"
# The tools, one toolkit with cuDNN, and a framework.
_NEEDED_GB = 10


def plan_host(stack: str, wanted: Machine, found: HostFacts | None) -> HostPlan:
    if wanted.address is None:
        message = "An existing host needs one."
        raise refuse("missing-key", "machine.address", message, "Write its name, ssh alias or address.")
    if found is None:
        return HostPlan(login_of(wanted), f"{PREFIXES}/{resource_name(stack)}", "")
    return HostPlan(login_of(wanted), found.folder, found.machine_id)


def plan_host_machine(spec: Spec, found: HostFacts | None, findings: Findings) -> MachinePlan:
    wanted = spec.machine
    gpu = wanted.one_gpu if wanted.one_gpu and wanted.one_gpu.model != "NONE" else None
    note_folder(found, _NEEDED_GB, findings)
    if found is None:
        return MachinePlan("host", wanted.os, gpu.model if gpu else None, gpu.number if gpu else 0)
    system = os_name(found.os)
    if found.architecture != "x86_64":
        message = f"The host is {found.architecture}."
        raise refuse("unsupported", "machine.address", message, "gpurig needs x86-64 Linux.")
    if "os" in wanted.model_fields_set and wanted.os != system:
        raise refuse("incompatible", "machine.os", f"The host runs {system}.", "Write that, or remove this key.")
    if spec.network.mtu and "mtu" in spec.network.model_fields_set and not found.sudo:
        raise refuse("credentials", "network.mtu", "Setting it takes sudo without a password.", "Remove this key.")
    if wanted.one_gpu and not gpu:
        return MachinePlan("host", system)
    return MachinePlan("host", system, *_gpus(wanted, found, findings))


def note_folder(found: HostFacts | None, needed_gb: int, findings: Findings) -> None:
    """Says where gpurig installs, and warns if there is too little room."""
    assumed = "assumed; `preview` and `up` inspect the host first"
    findings.reasons["cloud"] = f"as found; installs in {found.folder}" if found else assumed
    if found and not found.installed and found.free_gb < needed_gb:
        message = f"There are {found.free_gb} GB free for {found.folder}, and about {needed_gb} are needed."
        findings.warn("limitation", "machine.folder", message, "Name a folder on a larger disk.")


def _gpus(wanted: Machine, found: HostFacts, findings: Findings) -> tuple[str | None, int]:
    models, count = [gpu_model(name) for name in found.gpus], len(found.gpus) or found.gpus_on_bus
    if wanted.one_gpu and (count < wanted.one_gpu.number or (models and wanted.one_gpu.model not in models)):
        has = ", ".join(f"{models.count(model)} x {model}" for model in dict.fromkeys(models)) or f"{count} GPUs"
        raise refuse("incompatible", "machine.gpu", f"The host has {has}.", "Write what it has, or remove this key.")
    if count and not (models or wanted.one_gpu):
        message = "The host has no working driver, so its GPU's model is unknown."
        raise refuse("missing-key", "machine.gpu", message, "Write its model, or none to do without.")
    if len(set(models)) > 1:
        findings.warn("limitation", "machine.gpu", "The host's GPUs differ, and versions are chosen for one model.")
    return (wanted.one_gpu.model if wanted.one_gpu else next(iter(models), None)), count


def gpu_model(name: str) -> str:
    """Returns the model in a name from nvidia-smi, which adds memory and form factor: NVIDIA H100 80GB HBM3."""
    words = name.replace("-", " ").split()
    shorter = (gpu_name(" ".join(words[:count])) for count in range(len(words), 0, -1))
    return next((model for model in shorter if model in catalog().gpus), gpu_name(name))


def plan_host_software(spec: Spec, machine: MachinePlan, found: HostFacts | None, findings: Findings) -> SoftwarePlan:
    spec, wanted = with_values(spec, {"os": machine.os}), spec.software.driver
    may_install = spec.machine.allow_driver_change and wanted.source != "preinstalled"
    if found and found.driver and not (found.driver_is_ours and may_install):
        try:
            return _plan_with_host_driver(spec, machine, found.driver, findings)
        except Refused as refused:
            if not may_install:
                raise _driver_error(refused, spec, machine, found.driver) from None
    elif not may_install or not (machine.gpu or "source" in wanted.model_fields_set):
        software = plan_software(_preinstalled(spec, wanted.version), machine, findings)
        findings.reasons["driver"] = "none is needed without a GPU" if found else "the host's own, if it fits"
        return software
    return plan_software(spec, machine, findings)


def _preinstalled(spec: Spec, version: str) -> Spec:
    return with_values(spec, driver={"source": "preinstalled", "version": version, "url": None, "sha256": None})


def _plan_with_host_driver(spec: Spec, machine: MachinePlan, driver: str, findings: Findings) -> SoftwarePlan:
    if not within(driver, spec.software.driver.version):
        raise refuse("incompatible", "software.driver", f"The stack asks for {spec.software.driver.version}.")
    return plan_software(_preinstalled(spec, driver), machine, findings)


def _driver_error(refused: Refused, spec: Spec, machine: MachinePlan, driver: str) -> Refused:
    """Returns an error that blames the host's driver. Raises the stack's own errors if no driver would fix them."""
    plan_software(_preinstalled(spec, spec.software.driver.version), machine, Findings())
    why = " ".join(problem.message for problem in refused.problems)
    fix = f"Ask for versions that it runs (`gpurig check --driver {driver}`), or write {_ALLOW}."
    return refuse("incompatible", "software.driver", f"The host's driver, {driver}, does not fit. {why}", fix)


def checked_against_host(
    wanted: Machine, machine: MachinePlan, software: SoftwarePlan, found: HostFacts, findings: Findings
) -> SoftwarePlan:
    """Returns the software, checked against the host, which may have changed since a lock was made."""
    if "exla" in software.frameworks and (lacking := sorted({"make", "g++"} - set(found.programs))):
        message = f"EXLA is compiled with the system's {' and '.join(lacking)}, which the host lacks."
        findings.error("missing-tool", "software.frameworks.exla", message, "Have them installed.")
    if software.driver.source != "preinstalled":
        _check_driver_change(wanted, machine, software.driver, found, findings)
        return software
    if machine.gpu and not found.driver:
        message = "The host has no working driver."
        raise refuse("missing-tool", "software.driver", message, f"Have one installed, or write {_ALLOW}.")
    floor = software.recipes["driver"].parameters["MIN_VERSION"]
    if machine.gpu and not at_least(str(found.driver), floor):
        message = f"The host's driver is {found.driver}, and CUDA {software.cuda} needs {floor}."
        raise refuse("lock", "software.driver", message, "Run `gpurig lock --update` on this stack.")
    return replace(software, driver=replace(software.driver, version=found.driver))


def _check_driver_change(
    wanted: Machine, machine: MachinePlan, driver: DriverPlan, found: HostFacts, findings: Findings
) -> None:
    path = "software.driver"
    if not wanted.allow_driver_change:
        raise refuse("lock", path, "The lock installs a driver.", f"Write {_ALLOW}, or run `gpurig lock --update`.")
    if not found.sudo:
        message = "Installing a driver takes sudo without a password."
        raise refuse("credentials", path, message, "Have it installed for you.")
    if found.secure_boot and machine.gpu and driver.is_built:
        message = "Secure Boot would refuse a module that we build."
        fix = "Have a signed driver installed, or on Ubuntu set software.driver.source to signed."
        raise refuse("unsupported", path, message, fix)
    if found.driver and not found.driver_is_ours:
        message = f"This replaces the host's driver, {found.driver}, for everyone on it. `down` does not bring it back."
        findings.warn("machine-change", path, message)
