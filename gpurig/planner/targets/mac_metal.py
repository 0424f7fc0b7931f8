"""PyTorch on Apple silicon, from PyPI's wheels."""

from gpurig.base.problems import refuse
from gpurig.base.versions import at_least, parts
from gpurig.catalog.mac import mac_facts
from gpurig.compat.framework_rules import release
from gpurig.compat.request import known_versions
from gpurig.plan import DriverPlan, SoftwarePlan, Step
from gpurig.plan.facts import HostFacts
from gpurig.plan.findings import Findings
from gpurig.planner.installers.common import with_probe
from gpurig.planner.installers.python import DEFAULT_PYTHON, check_python
from gpurig.planner.targets.mac_steps import Mac
from gpurig.spec import Spec
from gpurig.spec.environments import Framework
from gpurig.spec.values import Unquoted

_PATH = "software.frameworks.pytorch"


def plan_software(spec: Spec, found: HostFacts | None, findings: Findings) -> SoftwarePlan:
    wanted = spec.software
    for key in sorted(wanted.model_fields_set & {"driver", "cuda", "cudnn"}):
        message = "Apple silicon has no CUDA; Metal takes its place."
        findings.error("unsupported", f"software.{key}", message, "Remove this key.")
    if wanted.frameworks.tensorflow:
        message = "TensorFlow reaches Metal only through a plug-in that does not load in current releases."
        fix = "Write pytorch, which Keras also runs on."
        findings.error("unsupported", "software.frameworks.tensorflow", message, fix)
    pytorch = wanted.frameworks.pytorch
    frameworks = {"pytorch": _version(pytorch, findings)} if pytorch else {}
    return SoftwarePlan(DriverPlan("preinstalled", None, None), "none", 0, "none", frameworks)


def _version(wanted: Framework, findings: Findings) -> str:
    asked, oldest = wanted.version, mac_facts().metal.oldest_pytorch
    if isinstance(asked, Unquoted) and known_versions("pytorch", f"{asked}0"):
        message = f"Without quotes, {asked} may have been {asked}0."
        raise refuse("invalid-value", _PATH, message, f'Write "{asked}" or "{asked}0".')
    if asked != "latest" and not at_least(asked, oldest):
        message = f"On Apple silicon, gpurig installs PyTorch {oldest} or later."
        raise refuse("unsupported", _PATH, message, "Remove the version.")
    if wanted.build:
        findings.cannot_build(f"{_PATH}.build", "a source build on Apple silicon", "Remove it: the wheel has Metal.")
    if not (known := known_versions("pytorch", asked)):
        findings.warn("not-in-catalog", _PATH, f"PyTorch {asked} is not in the catalog, so it was not checked.")
        return str(asked)
    check_python(_PATH, f"PyTorch {known[0]}", wanted, release("pytorch", known[0]).python, findings)
    findings.reasons["pytorch"] = "the newest" if asked == "latest" else "as asked"
    return known[0]


def checklist(mac: Mac) -> dict[str, str]:
    return {}


def steps(mac: Mac) -> list[Step]:
    if not (wanted := mac.spec.software.frameworks.pytorch):
        return []
    version = mac.software.frameworks["pytorch"]
    pinned = f"torch=={version}" + (".*" if len(parts(version)) < 3 else "")
    parameters = mac.python("pytorch", wanted, DEFAULT_PYTHON, [pinned]) | {"VERSION": version, "MODULE": "torch"}
    return [with_probe(mac.environment("pytorch", parameters), "probes/pytorch_probe.py", "mps")]
