"""Translates between a stack's keys and the solver: the request, its judgement, and advice in the stack's terms."""

from collections.abc import Mapping

from gpurig.base.problems import Problem, Refused, raise_on_errors, refuse
from gpurig.base.versions import leading, parts, within
from gpurig.catalog import catalog
from gpurig.clouds import cloud_named
from gpurig.compat.judge import Judgement, judge
from gpurig.compat.request import VersionRequest, known_versions
from gpurig.compat.solver import Choice, cuda_key
from gpurig.plan import Toolkit
from gpurig.plan.findings import Findings
from gpurig.planner.installers.python import is_too_old
from gpurig.spec import Spec
from gpurig.spec.values import Unquoted

_PATHS = {
    "gpu": "machine.gpu",
    "os": "machine.os",
    "kernel": "machine.os",
    "driver_source": "software.driver.source",
    "driver_module": "software.driver.module",
    "cuda_source": "software.cuda.source",
}


def stack_key(part: str) -> str:
    section = "software" if part in ("driver", "cuda", "cudnn") else "software.frameworks"
    return _PATHS.get(part, f"{section}.{part}")


class Incompatible(Refused):
    def __init__(self, problems: list[Problem], nearest: Mapping[str, str | None]) -> None:
        super().__init__(problems)
        self.nearest = nearest


def cloud_kernel(spec: Spec) -> str | None:
    system, is_plain = catalog().os.get(spec.machine.os), not spec.machine.image
    cloud = cloud_named(spec.machine.cloud)
    return system.cloud_kernel if system and is_plain and (cloud.has_vms or cloud.uses_declared_servers) else None


def request_of(spec: Spec, gpu: str | None) -> VersionRequest:
    wanted = spec.software
    versions = {"driver": wanted.driver.version, "cuda": wanted.cuda.version, "cudnn": wanted.cudnn.version}
    for name, framework in wanted.frameworks:
        if framework:
            versions |= {name: framework.version, f"{name}.cuda": framework.cuda or "latest"}
    numbers = Findings()
    for key in versions:
        with numbers.collecting():
            versions[key] = _intended_version(key, versions[key])
    raise_on_errors(numbers.problems)
    # The user's own runfile is a source that no rule knows about.
    source = "own" if wanted.driver.sha256 else wanted.driver.source
    values = {key: version for key, version in versions.items() if version != "latest" or key in catalog().frameworks}
    request = VersionRequest(values, frozenset(spec.ignore_rules), for_machine=True)
    machine = {"gpu": gpu, "os": spec.machine.os, "kernel": cloud_kernel(spec)}
    sources = {"driver_source": source, "driver_module": wanted.driver.module, "cuda_source": wanted.cuda.source}
    return request.changed(machine | sources)


def _intended_version(key: str, version: str) -> str:
    """Returns the version that was meant. YAML drops a trailing zero, so an unquoted 2.2 may have been 2.20."""
    if not isinstance(version, Unquoted):
        return version
    longer = f"{version}0"
    if key == "driver":
        meanings = [version] if len(version.partition(".")[2]) > 1 else [version, longer]
    else:
        meanings = [meaning for meaning in (version, longer) if known_versions(key, meaning)] or [version]
    if len(meanings) > 1:
        message = f"Without quotes, {version} may have been {longer}."
        raise refuse("invalid-value", stack_key(key), message, f'Write "{version}" or "{longer}".')
    return str(meanings[0])


def with_assumed_driver(request: VersionRequest, spec: Spec) -> VersionRequest:
    """Returns the request with the distribution's driver, if the machine has one of its own, which may be as old."""
    system = catalog().os.get(spec.machine.os)
    if spec.software.driver.source == "preinstalled" and not request.get("driver") and system and system.distro_drivers:
        return request.changed({"driver": system.distro_drivers[-1]})
    return request


def judged(request: VersionRequest, spec: Spec) -> Judgement:
    cautious = with_assumed_driver(request, spec)
    return (
        judgement if cautious is not request and (judgement := judge(cautious)).verdict == "works" else judge(request)
    )


def as_advice(part: str, value: str | None) -> str:
    if value is None:
        return f"remove {stack_key(part)}"
    if part in catalog().wheels and is_too_old(part, value):
        return f'"{value}", which is too old to install; set {stack_key(part)} to latest'
    return f'set {stack_key(part)} to "{value}"' if value[0].isdigit() else f"set {stack_key(part)} to {value}"


def toolkit_for(request: VersionRequest, choice: Choice) -> Toolkit:
    """Returns the toolkit of a choice. A version that the catalog does not know is used as requested."""
    cuda, cudnn = request.get(cuda_key(request, choice.framework)), request.get("cudnn")
    cuda = leading(cuda, 2) if cuda and not known_versions("cuda", cuda) else choice.cuda
    if choice.cudnn is None:
        return Toolkit(cuda, None)
    latest = catalog().cudnn.series[choice.cudnn].latest
    exact = cudnn and not within(latest, cudnn) and (len(parts(cudnn)) > 2 or not known_versions("cudnn", cudnn))
    return Toolkit(cuda, cudnn if exact else latest)
