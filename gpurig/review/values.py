"""Lists a plan's values under names that a reviewer knows, and the ways to connect to the machine."""

import base64
import hashlib
from typing import Any, NamedTuple

from gpurig.base.secret import is_marker
from gpurig.clouds import cloud_named
from gpurig.plan import SshLogin
from gpurig.review.sections import VARIABLES, mounts_in, ports_in
from gpurig.review.sides import Planned

# Every other field of the plan is shown under its own name, so that a new field needs no entry here.
_NOT_SHOWN = {
    *("gpu", "gpu_count", "accelerator_type", "region", "settings", "keeps_image", "change", "has_scratch"),
    *("ssh_port", "ssh_from", "address_service", "found_subnet", "public_address", "jump_host"),
    *("network_tags", "os_login_email", "labels"),
}
_TITLES = {
    "os": "system",
    "mtu": "MTU",
    "nic_type": "NIC",
    "local_ssds": "Local SSDs",
    "hourly_cost": "hourly limit, dollars",
    "idle_stop": "idle stop, minutes",
}


class Row(NamedTuple):
    name: str
    before: str | None
    after: str | None


def versions_of(plan: Planned) -> dict[str, str]:
    software = plan.software
    versions = {"driver": software["driver"]["version"] or "preinstalled", "CUDA": software["cuda"]}
    versions |= {"cuDNN": software["cudnn"], **software["frameworks"]}
    for name, toolkit in software["toolkits"].items():
        versions |= {f"{name}'s CUDA": toolkit["cuda"], f"{name}'s cuDNN": toolkit["cudnn"]}
    return {name: version for name, version in versions.items() if version not in (None, "none")}


def values_of(plan: Planned) -> dict[str, str]:
    machine, driver = plan.machine, plan.software["driver"]
    values: dict[str, Any] = {"GPU": machine["gpu"] and f"{machine['gpu_count']} x {machine['gpu']}"}
    for part in (machine, plan.vm, plan.network, plan.asked["limits"], plan.asked["on_host"]):
        values |= {_TITLES.get(key, key.replace("_", " ")): one for key, one in part.items() if key not in _NOT_SHOWN}
    values |= {f"label {key}": value or "empty" for key, value in plan.vm["labels"].items()}
    values |= {"nodes": len(plan.workers) + 1, "fabric": plan.fabric["kind"]}
    if plan.gke:
        values |= {"most GPU nodes": plan.gke["max_nodes"], "release channel": plan.gke["channel"]}
        values["system node"] = plan.gke["system"]["machine_type"]
    values["project"] = plan.asked["project"]
    if not plan.host:
        values |= {"boot disk": f"{plan.boot_disk_gb} GB", "data disk": plan.data_gb and f"{plan.data_gb} GB"}
    values |= {"driver source": driver["source"], "driver module": driver["module"], **versions_of(plan)}
    return {name: text for name, value in values.items() if (text := _text(value))} | section_values(plan)


def section_values(plan: Planned) -> dict[str, str]:
    """Returns the variables' names, the buckets and the services."""
    names = ", ".join(plan.steps[VARIABLES].variables) if VARIABLES in plan.steps else ""
    buckets = {f"bucket {mount.folder}": str(mount) for mount in mounts_in(plan.parameters)}
    services = {f"service {name}": f"port {port}" for name, port in ports_in(plan.parameters).items()}
    return ({"variables": names} if names else {}) | buckets | services


def changed_rows(before: dict[str, str], after: dict[str, str]) -> list[Row]:
    rows = (Row(name, before.get(name), after.get(name)) for name in after | before)
    return [row for row in rows if row.before != row.after]


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} {_text(item) or 'no'}" for key, item in value.items() if item is not None)
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    return "yes" if value is True else str(value or "")


def access_changes(base: Planned | None, head: Planned) -> list[str]:
    before, after = _access_routes(base) if base else [], _access_routes(head)
    opened = [f"Adds {way}." for way in after if way not in before]
    return opened + [f"Removes {way}." for way in before if way not in after]


def _access_routes(plan: Planned) -> list[str]:
    network, vm = plan.network, plan.vm
    ways = [f"the key {_fingerprint(key)}" for key in dict.fromkeys(plan.asked["ssh_keys"]) if not plan.host]
    if network["jump_host"]:
        ways.append(f"the jump host {_login(network['jump_host'])}")
    if plan.host:
        return [*ways, f"the login {_login(plan.host['login'])}", *(f"the login `{one}`" for one in plan.workers)]
    if cloud_named(plan.cloud).runs_local_guests:
        return ways
    what = "kubectl" if plan.gke else "SSH"
    for source in network["ssh_from"]:
        ways.append(f"{what} from `{source}`" + (", the whole internet" if source.endswith("/0") else ""))
    if network["address_service"]:
        ways.append(f"{what} from the deployer's address, as `{network['address_service']}` reports it")
    if network["public_address"]:
        ways.append("a public address")
    if plan.workers:
        ways.append("all traffic between the nodes")
    if network["subnet"]:
        ways.append(f"whatever the network of `{network['subnet']}` lets in")
    if vm["os_login_email"]:
        ways.append(f"OS Login as `{vm['os_login_email']}`, which admits all whom IAM allows")
    return ways + [f"the network tag `{tag}`, with any firewall rule for it" for tag in vm["network_tags"]]


def _login(login: dict[str, Any]) -> str:
    known_as = f" with the host key {_fingerprint(login['host_key'])}" if login["host_key"] else ""
    return f"`{SshLogin(**login).title}`{known_as}"


def _fingerprint(key: str) -> str:
    """Returns the key's fingerprint as `ssh-keygen -l` prints it."""
    if is_marker(key):
        return f"`{key}`"
    _, blob, *comment = key.split()
    digest = base64.b64encode(hashlib.sha256(base64.b64decode(blob + "==")).digest()).decode().rstrip("=")
    return f"`{' '.join([f'SHA256:{digest}', *comment])}`"
