"""An existing Mac: Metal on Apple silicon, or CUDA on an Intel Mac that stayed on macOS 10.13."""

from dataclasses import replace

from pydantic.alias_generators import to_camel

from gpurig.base.names import resource_name
from gpurig.base.problems import raise_on_errors, refuse
from gpurig.base.versions import at_least, between, within
from gpurig.catalog import catalog
from gpurig.catalog.mac import mac_facts
from gpurig.plan import LOGIN_USER, Cost, MachinePlan, NetworkPlan, Plan
from gpurig.plan.facts import HostFacts
from gpurig.plan.findings import Findings
from gpurig.plan.lock import Lock
from gpurig.planner.installers.python import is_ready_made
from gpurig.planner.targets import mac_cuda, mac_metal
from gpurig.planner.targets.host import note_folder, plan_host
from gpurig.planner.targets.mac_steps import Mac, mac_steps
from gpurig.spec import Machine, Spec
from gpurig.spec.base import Section

_METAL = ("METAL", "MPS")
_CUDA_OS = "macos-10.13"
_ON_LINUX = "Remove it, or use a Linux machine."
_NEEDED_GB = {False: 3, True: 30}


def plan_mac(
    stack: str, spec: Spec, found: HostFacts | None, lock: Lock | None, network: NetworkPlan, findings: Findings
) -> Plan:
    host = plan_host(stack, spec.machine, found)
    has_cuda = _has_cuda(spec.machine)
    machine, kind = _machine(spec.machine, has_cuda, found), mac_cuda if has_cuda else mac_metal
    if found:
        _check_found(found, has_cuda)
    note_folder(found, _NEEDED_GB[has_cuda], findings)
    _check_keys(spec, findings)
    with findings.collecting():
        software = kind.plan_software(spec, found, findings)
    raise_on_errors(findings.problems)
    if lock:
        software = replace(lock.software, recipes={})
        findings.reasons |= dict.fromkeys(("driver", "cuda", "cudnn", *software.frameworks), "locked")
    message = "On a Mac, a lock keeps the versions that the plan shows, and not the packages that they bring."
    findings.info("limitation", "software", message, "Pin any that matter under packages.")
    mac = Mac(spec, machine, software, host.folder, has_cuda)
    return Plan(
        name=resource_name(stack),
        machine=machine,
        boot_disk_gb=spec.disks.boot,
        network=network,
        software=software,
        steps=mac_steps(mac, kind.checklist(mac), kind.steps(mac)),
        cost=Cost(0, 0, 0, None),
        reasons=findings.reasons,
        problems=tuple(findings.problems),
        unbuildable=tuple(findings.unbuildable),
        host=host,
        login_user=found.user if found else LOGIN_USER,
    )


def _has_cuda(wanted: Machine) -> bool:
    model = wanted.one_gpu.model if wanted.one_gpu else None
    system = catalog().os.get(wanted.os)
    if model in (None, "NONE", *_METAL):
        if (system and system.toolkits) or (not system and wanted.os.startswith("macos-10")):
            message = f"On {wanted.os} gpurig sets up only an NVIDIA GPU."
            fix = "Write its model, such as GTX-1070; for Metal, write `os: macos`."
            raise refuse("unsupported", "machine.gpu", message, fix)
        if wanted.one_gpu and wanted.one_gpu.number != 1:
            raise refuse("invalid-value", "machine.gpu", "A Mac has one Metal GPU.", "Write metal.")
        return False
    successors = "Write `gpu: metal` for Apple silicon, or put the card in a Linux machine."
    if model not in catalog().gpus:
        message = f"gpurig does not know the {model}."
        raise refuse("not-in-catalog", "machine.gpu", message, "Write metal, or a model such as GTX-1070.")
    if wanted.os != _CUDA_OS:
        message = "gpurig sets up NVIDIA GPUs on macOS 10.13 alone, the last that NVIDIA made a driver for."
        raise refuse("unsupported", "machine.os", message, successors)
    if not between(catalog().gpus[model].compute, ("3.0", str(catalog().os[_CUDA_OS].max_compute))):
        message = f"NVIDIA's driver for macOS ends with Pascal, before the {model}."
        raise refuse("incompatible", "machine.gpu", message, successors)
    return True


def _machine(wanted: Machine, has_cuda: bool, found: HostFacts | None) -> MachinePlan:
    system = found.os if found else _CUDA_OS if has_cuda else f"macos-{mac_facts().metal.oldest_macos}+"
    if wanted.one_gpu and has_cuda:
        return MachinePlan("host", system, wanted.one_gpu.model, wanted.one_gpu.number)
    if wanted.one_gpu and wanted.one_gpu.model == "NONE":
        return MachinePlan("host", system)
    return MachinePlan("host", system, "Metal", 1)


def _check_found(found: HostFacts, has_cuda: bool) -> None:
    version, oldest = found.os.removeprefix("macos-"), mac_facts().metal.oldest_macos
    if has_cuda and not within(version, _CUDA_OS.removeprefix("macos-")):
        fix = "Use the stack mac-metal on Apple silicon, or put the card in a Linux machine."
        raise refuse("incompatible", "machine.os", f"The Mac runs macOS {version}, and CUDA needs 10.13.", fix)
    if not has_cuda and found.architecture != "arm64":
        message = "This is an Intel Mac, and PyTorch's wheels for those ended with 2.2.2."
        fix = "Use Apple silicon, a Linux host or a cloud GPU; or mac-egpu, for an NVIDIA card on macOS 10.13."
        raise refuse("unsupported", "machine.address", message, fix)
    if not has_cuda and not at_least(version, oldest):
        message = f"The Mac runs macOS {version}, and PyTorch needs {oldest}."
        raise refuse("incompatible", "machine.os", message, "Update macOS.")


def _check_keys(spec: Spec, findings: Findings) -> None:
    """Reports every key that a Mac does not support. It lists the supported ones, so none is ignored silently."""

    def only(path: str, section: Section, *keys: str) -> None:
        listed = getattr(section, "requirements", None)
        if listed and not listed.is_plain_list:
            findings.cannot_build(f"{path}.requirements", "more than a plain list of packages on a Mac", _ON_LINUX)
        for key in sorted(section.model_fields_set - set(keys)):
            if getattr(section, key):
                findings.cannot_build(f"{path}.{to_camel(key)}", f"{to_camel(key)} on a Mac", _ON_LINUX)

    software, environment = spec.software, ("python", "packages", "requirements")
    only("software", software, "driver", "cuda", "cudnn", "frameworks", "environments")
    only("software.frameworks", software.frameworks, "pytorch", "tensorflow")
    only("software.driver", software.driver, "version", "source", "url", "sha256")
    only("network", spec.network, *(type(spec.network).model_fields.keys() - {"mtu"}))
    only("limits", spec.limits, "hourly_cost")
    for name in ("pytorch", "tensorflow"):
        if framework := getattr(software.frameworks, name):
            only(f"software.frameworks.{name}", framework, "version", "build", *environment)
            if framework.build:
                keys = type(framework.build).model_fields.keys() - {"into", "module"}
                only(f"software.frameworks.{name}.build", framework.build, *keys)
    for name, wanted in software.environments.items():
        path = f"software.environments.{name}"
        only(path, wanted, *(() if name == "mactex" else environment))
        if is_ready_made(name):
            findings.cannot_build(path, f"the ready-made {name} on a Mac", _ON_LINUX)
        elif name in ("homebrew", "brew"):
            message = "gpurig does not install Homebrew, which no longer supports macOS 10.13."
            findings.error("unsupported", path, message, "Remove this: conda-forge takes its place.")
    if spec.steps:
        findings.cannot_build("steps", "your own steps on a Mac", "Remove them, and run them with `gpurig ssh`.")
    for name in ("env", "secrets", "buckets", "services"):
        if getattr(spec, name):
            findings.cannot_build(name, f"gpurig:{name} on a Mac", _ON_LINUX)
