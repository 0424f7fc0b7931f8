"""Reads `gcloud compute instances create`. Flags and defaults are those of the Google Cloud CLI 528."""

import math
import re

from gpurig.catalog.names import gpu_name
from gpurig.clouds import vm_cloud
from gpurig.importer import gcloud_disks
from gpurig.importer.choosing import choose
from gpurig.importer.draft import MAY_BE_SECRET, NAME, ONE_MACHINE, ONLY_THE_CLI, OWN_KEY, SCRIPTS, Draft
from gpurig.importer.gcloud_flags import add_flags, parse, parts_of

PROGRAM = "gcloud"
_SETTINGS = {"project": "--project", "core/project": "--project", "compute/zone": "--zone"}
_DEFAULT_SCOPES = "storage-ro,logging-write,monitoring-write,service-control,service-management,pubsub,trace"
_SHIELDED = {"secureBoot": "secure-boot", "vtpm": "vtpm", "integrityMonitoring": "integrity-monitoring"}
# Keyed by the start of a metadata key. Other keys are never printed, as they may be pieces of a script with commas.
_METADATA = {
    "startup-script": SCRIPTS,
    "user-data": SCRIPTS,
    "ssh-keys": OWN_KEY,
    "install-nvidia-driver": "gpurig manages the driver.",
    "enable-oslogin": "For OS Login, write your account in machine.osLogin.",
}
_PORTS_OF_TAGS = {"http-server": "port 80", "https-server": "port 443"}


def read(commands: list[list[str]]) -> Draft | None:
    parsed = [parse(words[1:]) for words in commands]
    create, before, after = choose(parsed, ["compute", "instances", "create"])
    if create is None:
        return None
    draft = Draft("gcp")
    for number, other in enumerate([*before, *after]):
        is_setting = other.words[:2] == ["config", "set"] and len(other.words) == 4 and other.words[2] in _SETTINGS
        if is_setting and number < len(before):
            draft.flags[_SETTINGS[other.words[2]]] = other.words[3]
        else:
            rules = ",".join(value for flag, value in other.flags if flag in ("--allow", "--rules"))
            draft.drop_command([PROGRAM, *other.words[:3]], re.findall(r"(?:tcp|udp):([0-9-]{1,11})", rules))
    draft.put_name("".join(create.words[3:4]))
    if create.words[4:]:
        draft.drop("further names or words", ONE_MACHINE)
    repeats = add_flags(draft, create.flags)

    draft.carry("gcp:project", "--project", pattern=r"[a-z0-9][a-z0-9.:-]{0,99}")
    if zone := draft.take("--zone", rf"(\S*/zones/)?{NAME}"):
        draft.put("machine.zones", [zone.rpartition("/")[2]], "--zone")
    _type_and_gpu(draft)
    _provisioning(draft)
    gcloud_disks.read_disks(draft, repeats.get("--create-disk", []), repeats.get("--local-ssd", []))
    _network(draft)
    _identity(draft)
    _metadata(draft)
    draft.drop_given(ONLY_THE_CLI, "--quiet", "--async", "--format", "--verbosity", "--account", "--configuration")
    draft.drop_given("Its settings are not looked up.", "--source-instance-template", "--source-machine-image")
    draft.drop_remaining()
    return draft


def _type_and_gpu(draft: Draft) -> None:
    named = (draft.take("--machine-type", rf"(\S*/machineTypes/)?{NAME}") or "").rpartition("/")[2]
    model, count = draft.take("--accelerator type"), draft.take("--accelerator count", "[1-9][0-9]?")
    # A custom G2 has the GPUs of the predefined type with as many vCPUs.
    listed = vm_cloud("gcp").offers.machine_types.get(re.sub(r"-custom-([0-9]+)-.*", r"-standard-\1", named))
    if listed and listed.gpu:
        draft.put("machine.gpu", f"{listed.gpu}:{listed.gpu_count}", "--machine-type")
        has = f"{named} has {listed.gpu_count} x {listed.gpu}."
        if count and int(count) != listed.gpu_count:
            draft.drop("--accelerator count", has)
        if model and gpu_name(model) != listed.gpu:
            draft.drop("--accelerator type", has)
    elif model:
        if model.endswith("-vws"):
            draft.drop("--accelerator type", "The same GPU is used, without the workstation licence.")
        draft.put("machine.gpu", f"{gpu_name(model.removesuffix('-vws'))}:{count or 1}", "--accelerator")
    else:
        for flag in ("--machine-type", "--accelerator", "--accelerator type"):
            draft.require(flag)

    # The catalog has only predefined types, so a custom one becomes the cheapest that is as large.
    custom = re.fullmatch(r"(?:\w+-)?custom-([0-9]{1,3})-([0-9]{1,7})(?:-ext)?", named)
    cpus = custom[1] if custom else draft.take("--custom-cpu", "[0-9]{1,3}")
    memory = f"{custom[2]}MB" if custom else draft.take("--custom-memory", gcloud_disks.SIZE)
    if not (cpus or memory):
        draft.put("machine.type", named or None, "--machine-type")
        if not named and "--machine-type" not in draft.not_carried:
            draft.drop("the default machine type", "n1-standard-1 is too small to install on, so gpurig chooses.")
        return
    flag = "--machine-type" if custom else "--custom-cpu"
    draft.put("machine.cpus", cpus and int(cpus), flag)
    draft.put("machine.memory", memory, flag)
    draft.drop(flag, "In place of a custom type, the cheapest predefined one of at least that size is chosen.")


def _provisioning(draft: Draft) -> None:
    model = (draft.take("--provisioning-model", r"(?i)standard|spot|flex[_-]start|reservation[_-]bound") or "").lower()
    kind = {"spot": "spot", "flex": "flex-start", "rese": "reservation"}.get(model[:4])
    if draft.flags.pop("--preemptible", "false").lower() != "false":
        kind = "spot"
    if kind in (None, "reservation") and (name := draft.take("--reservation", r"[a-z0-9][a-z0-9/-]{0,254}")):
        bound = {"name": name, "capacityBlock": True}
        draft.put("machine.reservation", bound if kind else name, "--reservation")
        kind = "reservation"
    draft.put("machine.provisioning", kind, "--provisioning-model")

    if kind != "flex-start":
        draft.drop_given("Only flex-start supports it. limits.idleStop stops an idle machine.", "--max-run-duration")
    elif duration := draft.take("--max-run-duration", r"(?i)([0-9]{1,7}[dhms]){1,4}|[0-9]{1,7}"):
        units = {"d": 86400, "h": 3600, "m": 60, "s": 1, "": 1}
        seconds = sum(int(number) * units[unit] for number, unit in re.findall(r"(\d+)(\D?)", duration.lower()))
        draft.put("machine.maxRunDuration", f"{math.ceil(seconds / 60)}m", "--max-run-duration")

    # The following values must match what components/gcp/vm.py declares.
    is_temporary = kind == "flex-start" or model.startswith("reservation")
    affinity = {"reservation": ["specific"], "flex-start": ["none"], "spot": ["any", "none"]}.get(kind or "", ["any"])
    draft.expect("--reservation-affinity", affinity, f"gpurig sets it to {affinity[0]}.")
    action = "delete" if is_temporary else "stop"
    draft.expect("--instance-termination-action", [action], f"gpurig sets it to {action.upper()}.")
    policy = "terminate" if kind == "spot" or "machine.gpu" in draft.values else "migrate"
    draft.expect("--maintenance-policy", [policy], f"gpurig sets it to {policy.upper()}.")
    restarts = not (is_temporary or kind == "spot")
    draft.expect("--restart-on-failure", [""] * restarts, "This kind of VM is not restarted.")
    draft.expect("--no-restart-on-failure", [""] * (not restarts), "The VM is restarted after a failure.")


def _network(draft: Draft) -> None:
    def both(name: str) -> tuple[str, str]:
        return f"--{name}", f"--network-interface {name}"

    draft.carry("network.tier", *both("network-tier"), pattern="(?i)premium|standard")
    draft.carry("network.nic", "--network-interface nic-type", pattern="(?i)gvnic|virtio_net")
    for key in {"network.tier", "network.nic"} & draft.values.keys():
        draft.values[key] = draft.values[key].lower().removesuffix("_net")
    for flag in both("stack-type"):
        draft.expect(flag, ["ipv4_only"], "The machine has IPv4 only.")
    # Only an auto-mode network may be given without a subnet, and its subnets have the network's name.
    for flag in both("network"):
        if network := draft.take(flag, rf"(\S*/networks/)?{NAME}"):
            owner = re.search(r"projects/([^/]+)/", network)
            if owner and owner[1] != draft.values.get("gcp:project"):
                draft.drop(f"{flag} project", "For another project's network, write its subnet's whole path.")
            draft.put("network.subnet", network.rpartition("/")[2], flag)
    draft.carry("network.subnet", *both("subnet"), pattern=rf"(\S*/subnetworks/)?{NAME}")
    if subnet := draft.values.get("network.subnet"):
        draft.values["network.subnet"] = re.sub(r"^https://\S+?/(?=projects/)", "", subnet)
    for flag in both("no-address"):
        if draft.flags.pop(flag, None) is not None:
            draft.put("network.subnet", draft.values.get("network.subnet", "default"), flag)
            draft.put_private(flag)
    for flag in both("address"):
        draft.expect(flag, [""], "The stack reserves an address of its own.")
    tags = [tag for tag in parts_of(draft.take("--tags", "(?s).*") or "") if draft.accepts("--tags", tag, NAME)]
    draft.put("machine.tags", tags or None, "--tags")
    _warn_of_ports(draft, tags, draft.values.get("network.subnet"))


def _warn_of_ports(draft: Draft, tags: list[str], subnet: str | None) -> None:
    if subnet:
        message = "The firewall rules of this existing network apply too, and may open ports."
        if subnet.rpartition("/")[2] == "default":
            message = "Unless its firewall was changed, the default network opens ports 22 and 3389 to the internet."
        fix = "Without this key, the stack has a network that lets in only your SSH."
        draft.warn("insecure", "network.subnet", message, fix)
    if not tags:
        return
    message = "A firewall rule may open ports to these tags."
    if usual := " and ".join(f"{tag} opens {port}" for tag, port in _PORTS_OF_TAGS.items() if tag in tags):
        message = f"By the console's firewall rules, {usual} to the internet."
    fix = "Remove those that you do not need" if subnet else "The stack's own network has no such rule"
    draft.warn("insecure", "machine.tags", message, f"{fix}; `gpurig tunnel` reaches any port.")


def _identity(draft: Draft) -> None:
    draft.put_labels("--labels", parts_of(draft.flags.pop("--labels", "")))
    shielded = {}
    for key, name in _SHIELDED.items():
        for flag in (f"--shielded-{name}", f"--no-shielded-{name}"):
            if (value := draft.flags.pop(flag, None)) is not None:
                shielded[key] = not flag.startswith("--no-") and value.lower() != "false"
    if shielded.get("vtpm") is False:
        shielded.setdefault("integrityMonitoring", False)
    draft.put("machine.shielded", shielded or None, "--shielded-*")

    has_none = draft.flags.pop("--no-service-account", None) is not None
    if draft.flags.pop("--no-scopes", None) is not None:
        draft.drop_given("With no scopes it could do nothing.", "--service-account")
    elif account := draft.take("--service-account", r"[A-Za-z0-9][\w.+-]*@[A-Za-z0-9.-]+"):
        # Always write the scopes, since gpurig's default would grant more than gcloud's does.
        given = parts_of(draft.flags.pop("--scopes", ""))
        typed = ",".join(_DEFAULT_SCOPES if scope == "default" else scope for scope in given)
        pattern = r"https://[a-z0-9./_-]+|(?!gke-default)[a-z-]+"
        scopes = [scope for scope in parts_of(typed) if draft.accepts("--scopes", scope, pattern)]
        draft.put("machine.serviceAccount", account, "--service-account")
        draft.put("machine.scopes", scopes or _DEFAULT_SCOPES.split(","), "--scopes")
    elif not has_none:
        fix = "If it needs one, write its address in machine.serviceAccount."
        if not draft.drop_given(f"The machine gets no service account. {fix}", "--scopes"):
            draft.drop("the default service account", f"The machine gets none. {fix}")


def _metadata(draft: Draft) -> None:
    for flag in ("--metadata", "--metadata-from-file"):
        for key, value in parts_of(draft.flags.pop(flag, "")).items():
            known = next((start for start in _METADATA if key.startswith(start)), None)
            if (key, value.lower()) not in (("enable-oslogin", "false"), ("block-project-ssh-keys", "true")):
                draft.drop(f"{flag} {known}" if known else flag, _METADATA.get(known or "", MAY_BE_SECRET))
