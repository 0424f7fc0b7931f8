"""Keys that the stack's cloud has no use for. They only warn, so that one file can serve several clouds."""

from pydantic.alias_generators import to_snake

from gpurig.clouds import cloud_named
from gpurig.config.defaults import is_baked_name
from gpurig.plan.findings import Findings
from gpurig.spec import Spec

_OPTIONAL = {
    "machine": "type cpus memory zones labels reservation tags shielded serviceAccount scopes osLogin maxRunDuration "
    "address port user hostKey hosts sudo folder allowReboot allowDriverChange instanceProfile image provisioning",
    "disks": "type scratch boot data",
    "network": "subnet publicAddress fabric tier nic sshFrom sshKeys jumpHost",
}


def note_unused_keys(spec: Spec, findings: Findings) -> None:
    cloud = cloud_named(spec.machine.cloud)
    unused = f"{cloud.title} does not use this."
    if cloud.runs_local_guests and spec.machine.image and not is_baked_name(spec.machine.image):
        findings.warn("unused-key", "machine.image", unused, "Remove it, or name a baked image.")
    if spec.gke.model_fields_set:
        findings.warn("unused-key", "gke", unused, "Remove it, or write `cloud: gke`.")
    for name, keys in _OPTIONAL.items():
        section = getattr(spec, name)
        for key in keys.split():
            is_given = to_snake(key) in section.model_fields_set and getattr(section, to_snake(key)) not in (None, ())
            if is_given and f"{name}.{key}" not in cloud.keys:
                findings.warn("unused-key", f"{name}.{key}", unused, "Remove it.")
