"""The steps, their parameters and their order. A step's parameters hold only what changes its result."""

from dataclasses import replace

from gpurig.base.names import node_host
from gpurig.base.problems import refuse
from gpurig.catalog import catalog
from gpurig.clouds import cloud_named, vm_cloud
from gpurig.plan import DATA_DEVICE, SYSTEM_PACKAGES, Plan, SoftwarePlan, Step
from gpurig.plan.facts import Facts, HostFacts
from gpurig.planner.host_steps import for_host, kernel_step
from gpurig.planner.installers import INSTALLERS
from gpurig.planner.installers.common import TOOL_FILES, StepContext, is_bare, probe_parameters
from gpurig.planner.installers.python import own_environments
from gpurig.planner.installers.services import with_health_checks
from gpurig.planner.server_steps import with_checks
from gpurig.planner.step_order import with_waits
from gpurig.spec import Spec

_REQUIRED = ("ready", "mtu", "prepare", SYSTEM_PACKAGES, "cluster", "verify")


def steps_of(spec: Spec, plan: Plan, host: HostFacts | None = None) -> tuple[Step, ...]:
    software, gpus = plan.software, 0 if spec.rehearsal else plan.machine.gpu_count
    steps = [_ready(spec, plan, gpus)]
    if plan.network.mtu or not plan.host:
        parameters = {"MTU": str(plan.network.mtu or "")}
        files, probe = ("lib/mtu.sh", "tools/docker_mtu.py"), ("probes/mtu_probe.py",)
        steps.append(Step("mtu", 10, parameters, files, after=("ready",), changes_system=True, probe_files=probe))
    if plan.host and software.driver.source != "preinstalled":
        steps.append(kernel_step(spec, after=tuple(step.name for step in steps)))
    driver = _driver(spec, plan, gpus)
    steps.append(_prepare(spec, plan, after=tuple(step.name for step in steps)))
    if not plan.host:
        steps.append(_system_packages(spec, driver))
    if plan.vm.has_scratch and not spec.rehearsal:
        parameters = {"LOGIN_USER": plan.login_user, "SCRATCH_DEVICES": vm_cloud(plan.machine.cloud).scratch_devices}
        parameters["SCRATCH"] = "disposable" * spec.disks.scratch_disposable
        scripts = ("lib/apt.sh", "tools/scratch.sh", "idle/scratch.py")
        steps.append(Step("scratch", 20, parameters, scripts, after=("prepare",)))
    if not (plan.host or is_bare(spec)) or gpus or software.driver.source != "preinstalled":
        steps.append(driver)
    if plan.fabric.kind:
        # After the driver, which may bring another kernel.
        after = tuple(step.name for step in steps if step.name in ("prepare", "driver"))
        steps += vm_cloud(plan.machine.cloud).fabric_steps(plan, after)
    if plan.node_count > 1:
        steps.append(_cluster(plan, gpus))
    for installer in INSTALLERS:
        steps += installer.steps(StepContext(spec, plan, gpus, tuple(steps)))
    if cloud_named(plan.machine.cloud).uses_declared_servers:
        steps = [with_checks(step, plan) for step in steps]
    skipped = _with_dependents(spec.rehearsal.skip if spec.rehearsal else (), steps)
    steps = [
        replace(step, after=tuple(name for name in step.after if name not in skipped))
        for step in steps
        if step.name not in skipped
    ]
    if not plan.host:
        steps = with_waits(steps, [environment.step for environment in own_environments(spec)])
    own = [step for step in steps if not step.after_all]
    across = [replace(step, after=(*step.after, "verify")) for step in steps if step.after_all and plan.rank == 0]
    steps = with_health_checks([*own, _verify(plan, gpus, own, skipped, host), *across], spec, gpus)
    return tuple(for_host(steps, spec, software, plan.host.folder, host) if plan.host else steps)


def is_fresh(spec: Spec, facts: Facts) -> bool:
    """Returns whether other machines may load a module that this node builds. Only the deployer can know that."""
    cloud = cloud_named(spec.machine.cloud)
    return (cloud.has_vms or cloud.runs_local_guests) and not spec.machine.image and facts.is_blank


def outline_steps(software: SoftwarePlan) -> tuple[Step, ...]:
    """Returns steps that have only names, for a plan that cannot be built."""
    names = ("ready", "mtu", "prepare", "driver", "cuda", "cudnn", *software.frameworks, "verify")
    return tuple(Step(name, 0) for name in names)


def _with_dependents(skip: tuple[str, ...], steps: list[Step]) -> list[str]:
    optional = [step.name for step in steps if step.name not in _REQUIRED]
    for name in skip:
        if name not in optional:
            message = f"{name!r} is not a step that can be skipped."
            raise refuse("usage", "--skip", message, f"Choose from: {', '.join(optional)}.")
    skipped: list[str] = []
    for step in steps:
        if step.name in skip or any(name in skipped for name in step.built_on):
            skipped.append(step.name)
    return skipped


def _ready(spec: Spec, plan: Plan, gpus: int) -> Step:
    parameters = {
        "OS": plan.machine.os,
        "GPUS": str(gpus),
        "CA_CERTIFICATES": "\n".join(spec.mirrors.ca_certificates),
        "LOGIN_USER": plan.login_user,
        "SSH_KEYS": "\n".join(dict.fromkeys(spec.network.ssh_keys)),
        "RETIRE_HOST_KEY": "",
        **cloud_named(plan.machine.cloud).step_parameters("ready", plan),
    }
    return Step("ready", 15, parameters, ("lib/sshd.sh",), reuse_result=False)


def _prepare(spec: Spec, plan: Plan, after: tuple[str, ...]) -> Step:
    parameters = {
        "LOGIN_USER": plan.login_user,
        # On AWS the path holds the volume's id, which the component fills in.
        "DATA_DEVICE": DATA_DEVICE if plan.data_disk else "",
        "DATA_GB": str(plan.data_disk.size_gb) if plan.data_disk else "",
        "PYPI_MIRROR": spec.mirrors.pypi or "",
        # Their lists arrive while the installers do.
        "COMPONENTS": plan.software.recipes["driver"].parameters.get("COMPONENTS", ""),
    }
    if spec.mirrors.hex:
        # A baked image holds the exla step but no mirror address, so this step sets it on each new machine.
        parameters["HEX_MIRROR_URL"] = spec.mirrors.hex
    parameters |= cloud_named(plan.machine.cloud).step_parameters("prepare", plan)
    files: tuple[str, ...] = ("lib/apt.sh", "lib/disk.sh", "lib/kernel.sh", "tools/noise.py", *TOOL_FILES)
    if plan.software.driver.source == "signed":
        # It picks a kernel that has a module.
        parameters |= plan.software.recipes["driver"].parameters
        files = (*files, "lib/signed.sh")
    keep = (f"keep/{name}.py" for name in ("__main__", "holders", "kinds", "places", "trees"))
    return Step("prepare", 30, parameters, (*files, "lib/keep.sh", "lib/units.sh", *keep), after=after, may_reboot=True)


def _system_packages(spec: Spec, driver: Step) -> Step:
    has_driver = SYSTEM_PACKAGES in driver.built_on and not (spec.rehearsal and "driver" in spec.rehearsal.skip)
    parameters = {key: value for key, value in driver.parameters.items() if key != "GPUS"}
    if not has_driver:
        parameters = dict.fromkeys(("SOURCE", "VERSION", "MODULE"), "")
    return Step(SYSTEM_PACKAGES, 30, parameters, driver.files, after=("prepare",), script="steps/packages.sh")


def _driver(spec: Spec, plan: Plan, gpus: int) -> Step:
    software = plan.software
    driver, mirrors, addresses = software.driver, spec.mirrors, catalog().drivers
    parameters = {
        "SOURCE": driver.source,
        "VERSION": driver.version or "",
        "MODULE": driver.module or "",
        "GPUS": str(gpus),
    }
    parameters |= software.recipes["driver"].parameters
    if driver.source == "nvidia":
        parameters["REPOSITORY"] = f"{mirrors.nvidia or addresses.repository_url}/{parameters['REPOSITORY']}"
        parameters["KEYRING_SHA256"] = mirrors.nvidia_keyring_sha256 or parameters["KEYRING_SHA256"]
    elif driver.source == "runfile":
        parameters["RUNFILE_URL"] = spec.software.driver.url or f"{addresses.runfile_url}/{driver.runfile_path}"
    files = ("lib/apt.sh", "lib/kernel.sh", "lib/driver-sources.sh", "lib/fabric.sh", "lib/module.sh")
    lean = (
        "lib/kept-module.sh",
        "lib/lean.sh",
        *(f"driver/{name}.sh" for name in ("dkms", "no-drm", "update-initramfs")),
    )
    # NVIDIA's runfile builds the module itself, and a host's module has parts that a VM's lacks.
    shares = not plan.host and driver.source in ("distro", "nvidia")
    signed = ("lib/signed.sh",) if driver.source == "signed" else ()
    bases = (SYSTEM_PACKAGES,) if shares or (signed and not plan.host) else ()
    return Step("driver", 45, parameters, (*files, *lean, *signed), ("prepare",), bases, shares_module=shares)


def _cluster(plan: Plan, gpus: int) -> Step:
    """Returns the step that gives a node the others' names and addresses. No other step of a node changes with them."""
    names = " ".join(map(node_host, range(plan.node_count)))
    parameters = {"RANK": str(plan.rank), "GPUS": str(gpus), "NODE_NAMES": names, "NODE_ADDRESSES": ""}
    return Step("cluster", 5, parameters, ("lib/units.sh", "cluster/node.py"), after=("prepare",), changes_system=True)


def _verify(plan: Plan, gpus: int, steps: list[Step], skipped: list[str], host: HostFacts | None) -> Step:
    names = tuple(step.name for step in steps)
    probes, files = probe_parameters(steps)
    # A host's GPUs may be of several models, or of one that the catalog lacks.
    known = None if plan.host else catalog().gpus.get(plan.machine.gpu or "")
    parameters = {
        "LOGIN_USER": plan.login_user,
        "GPUS": str(gpus),
        "MTU": str(plan.network.mtu or ""),
        "COMPUTE_CAPABILITY": known.compute if known else "",
        # So that another model is verified anew, also where it has the same compute capability.
        "GPU_MODEL": ", ".join(dict.fromkeys(host.gpus)) if host else plan.machine.gpu or "",
        **probes,
        "SKIPPED": " ".join(skipped),
        **cloud_named(plan.machine.cloud).step_parameters("verify", plan),
    }
    return Step("verify", 20, parameters, ("tools/report.py", *files), built_on=names, reuse_result=False)
