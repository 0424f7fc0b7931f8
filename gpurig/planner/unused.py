"""Keys that the stack's cloud has no use for. They only warn, so that one file can serve several clouds."""

from pydantic.alias_generators import to_camel

from gpurig.implied import is_baked_name
from gpurig.planner.findings import Findings
from gpurig.spec import Spec

_CLOUDS, _GCP, _AWS, _HOST = ("gcp", "aws"), ("gcp",), ("aws",), ("host",)
_USED_BY = {
    "machine": {
        **dict.fromkeys(("type", "cpus", "memory", "zones", "labels", "reservation"), _CLOUDS),
        **dict.fromkeys(("tags", "shielded", "service_account", "scopes", "os_login", "max_run_duration"), _GCP),
        **dict.fromkeys(("address", "port", "user", "host_key", "hosts", "sudo", "folder"), _HOST),
        **dict.fromkeys(("allow_reboot", "allow_driver_change"), _HOST),
        "instance_profile": _AWS,
        **dict.fromkeys(("image", "provisioning"), (*_CLOUDS, "sandbox")),
    },
    "disks": {"type": _CLOUDS, "scratch": _CLOUDS, **dict.fromkeys(("boot", "data"), (*_CLOUDS, "sandbox"))},
    "network": {
        **dict.fromkeys(("subnet", "public_address", "fabric"), _CLOUDS),
        **dict.fromkeys(("tier", "nic"), _GCP),
        **dict.fromkeys(("ssh_from", "ssh_keys"), (*_CLOUDS, "sandbox")),
        "jump_host": (*_CLOUDS, "host"),
    },
}
_TITLES = {"gcp": "GCP", "aws": "AWS", "host": "An existing host", "sandbox": "The sandbox"}


def note_unused_keys(spec: Spec, findings: Findings) -> None:
    cloud = spec.machine.cloud
    if cloud == "sandbox" and spec.machine.image and not is_baked_name(spec.machine.image):
        findings.add("warning", "machine.image", "The sandbox does not use this.", "Remove it, or name a baked image.")
    if spec.gke.model_fields_set:
        findings.add("warning", "gke", f"{_TITLES[cloud]} does not use this.", "Remove it, or write `cloud: gke`.")
    for name, keys in _USED_BY.items():
        given = getattr(spec, name).model_fields_set
        for key, clouds in keys.items():
            if key in given and cloud not in clouds and getattr(getattr(spec, name), key) not in (None, ()):
                findings.add("warning", f"{name}.{to_camel(key)}", f"{_TITLES[cloud]} does not use this.", "Remove it.")
