"""The keys that a GKE stack cannot honour, and the same stack as one GCP machine, which the other planners know."""

from pydantic.alias_generators import to_camel

from gpurig.plan.findings import Findings
from gpurig.spec import Spec
from gpurig.spec.base import Section

_IN_IMAGE = "Nothing is installed on the nodes: put it in your Pods' image."
_NO_SSH = "kubectl is the way in; IAM says who may use it."
# Every key that is not here draws a warning, so that a new one is never passed over in silence.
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
# By a key or its section.
_INSTEAD = {
    **dict.fromkeys(("machine.os", "machine.image"), "The nodes run Container-Optimized OS."),
    **dict.fromkeys(("machine.osLogin", "network.sshKeys", "network.jumpHost"), _NO_SSH),
    **dict.fromkeys(("software", "software.cuda", "steps"), _IN_IMAGE),
    "software.driver": "GKE installs the driver; give its branch alone.",
    "disks.data": "There is no /data: give your Pods a PersistentVolumeClaim.",
    "disks.scratch": "There is no /scratch: give your Pods an emptyDir.",
    "limits.idleStop": "The autoscaler removes GPU nodes that no Pod needs.",
    "network.fabric": "The nodes get neither compact placement nor extra NICs; network.mtu gives jumbo frames.",
}


def as_one_machine(spec: Spec, findings: Findings) -> Spec:
    _check_what_would_be_otherwise(spec, findings)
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
    if spec.steps:
        findings.add("warning", "steps", "GKE does not use this.", _IN_IMAGE)

    kept["machine"] |= {"cloud": "gcp", "nodes": 1}
    kept["software"] |= {
        name: type(getattr(spec.software, name)).model_construct(**kept[f"software.{name}"])
        for name in ("driver", "cuda")
    }
    sections = {
        name: type(getattr(spec, name)).model_construct(**keys) for name, keys in kept.items() if "." not in name
    }
    return spec.model_copy(update=sections | {"steps": {}})


def _note_unused(path: str, section: Section, used: tuple[str, ...], findings: Findings) -> None:
    refused = {problem.path for problem in findings.errors}
    for key, value in section:
        name = f"{path}.{to_camel(key)}"
        if key in section.model_fields_set and key not in used and value not in (None, (), {}) and name not in refused:
            instead = _INSTEAD.get(name) or _INSTEAD.get(path) or _INSTEAD.get(path.partition(".")[0], "Remove it.")
            findings.add("warning", name, "GKE does not use this.", instead)


def _check_what_would_be_otherwise(spec: Spec, findings: Findings) -> None:
    """Passing these over would give a cluster that is more open, or dearer, than the one that was asked for."""
    if spec.network.subnet:
        findings.add("error", "network.subnet", "A GKE stack makes a network of its own.", "Remove this key.")
    if not spec.network.public_address:
        findings.add("error", "network.publicAddress", "A GKE stack's nodes have public addresses.", "Remove this key.")
    if spec.machine.provisioning == "flex-start":
        message = "gpurig makes no flex-start pool on GKE."
        findings.add("error", "machine.provisioning", message, "Write standard, spot or reservation.")
