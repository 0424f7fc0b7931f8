"""Reports the keys that GKE cannot honour, and rewrites the stack as one GCP machine for the other planners."""

from pydantic.alias_generators import to_camel

from gpurig.plan.findings import Findings
from gpurig.spec import Spec
from gpurig.spec.base import Section

_IN_IMAGE = "Nothing is installed on the nodes: put it in your Pods' image."
_NO_SSH = "Connect with kubectl; IAM controls who may."
# Any key that is not listed here causes a warning, so that a new key is never ignored silently.
_USED = {
    "machine": (
        *("cloud", "gpu", "type", "cpus", "memory", "zones", "provisioning", "nodes", "reservation"),
        *("labels", "tags", "service_account"),
    ),
    "disks": ("boot", "type"),
    "network": ("mtu", "ssh_from", "address_service", "nic"),
    "software": ("driver", "cuda", "cudnn", "frameworks"),
    "software.driver": ("version",),
    "software.cuda": ("version",),
    "limits": ("hourly_cost",),
    "mirrors": (),
}
_UNUSED_SECTIONS = ("steps", "env", "secrets", "buckets", "services")
# The advice for an unused key, by the key or its section.
_INSTEAD = {
    **dict.fromkeys(("machine.os", "machine.image"), "The nodes run Container-Optimized OS."),
    **dict.fromkeys(("machine.osLogin", "network.sshKeys", "network.jumpHost"), _NO_SSH),
    **dict.fromkeys(("software", "software.cuda", "steps"), _IN_IMAGE),
    **dict.fromkeys(("env", "secrets"), "Give your Pods a ConfigMap or a Secret."),
    "buckets": "Mount the bucket in your Pods.",
    "services": "Run it as a Deployment.",
    "software.driver": "GKE installs the driver; give its branch alone.",
    "disks.data": "There is no /data: give your Pods a PersistentVolumeClaim.",
    "disks.scratch": "There is no /scratch: give your Pods an emptyDir.",
    "limits.idleStop": "The autoscaler removes GPU nodes that no Pod needs.",
    "network.fabric": "The nodes get neither compact placement nor extra NICs; network.mtu gives jumbo frames.",
}


def as_one_machine(spec: Spec, findings: Findings) -> Spec:
    _reject_unsupported_keys(spec, findings)
    kept = {}
    for path, used in _USED.items():
        section = spec
        for name in path.split("."):
            section = getattr(section, name)
        _note_unused(path, section, used, findings)
        kept[path] = {key: getattr(section, key) for key in used if key in section.model_fields_set}
    for name, framework in spec.software.frameworks:
        if framework:
            _note_unused(f"software.frameworks.{name}", framework, ("version", "cuda"), findings)
    for name in _UNUSED_SECTIONS:
        if getattr(spec, name):
            findings.warn("unused-key", name, "GKE does not use this.", _INSTEAD[name])

    kept["machine"] |= {"cloud": "gcp", "nodes": 1}
    kept["software"] |= {
        name: type(getattr(spec.software, name)).model_construct(**kept[f"software.{name}"])
        for name in ("driver", "cuda")
    }
    top_level = {name: keys for name, keys in kept.items() if "." not in name}
    sections = {name: type(getattr(spec, name)).model_construct(**keys) for name, keys in top_level.items()}
    return spec.model_copy(update=sections | {name: {} for name in _UNUSED_SECTIONS})


def _note_unused(path: str, section: Section, used: tuple[str, ...], findings: Findings) -> None:
    refused = {problem.path for problem in findings.errors}
    for key, value in section:
        name = f"{path}.{to_camel(key)}"
        if key in section.model_fields_set and key not in used and value not in (None, (), {}) and name not in refused:
            instead = _INSTEAD.get(name) or _INSTEAD.get(path) or _INSTEAD.get(path.partition(".")[0], "Remove it.")
            findings.warn("unused-key", name, "GKE does not use this.", instead)


def _reject_unsupported_keys(spec: Spec, findings: Findings) -> None:
    """Reports errors for keys that, if ignored, would give a more open or more expensive cluster than requested."""
    if spec.network.subnet:
        findings.error("unsupported", "network.subnet", "A GKE stack makes a network of its own.", "Remove this key.")
    if not spec.network.public_address:
        message = "A GKE stack's nodes have public addresses."
        findings.error("unsupported", "network.publicAddress", message, "Remove this key.")
    if spec.machine.provisioning == "flex-start":
        message = "gpurig makes no flex-start pool on GKE."
        findings.error("unsupported", "machine.provisioning", message, "Write standard, spot or reservation.")
