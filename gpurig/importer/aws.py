"""Reads `aws ec2 run-instances`. The flags are the members of EC2's RunInstances request."""

import re
from typing import Any, NamedTuple

from gpurig.catalog import catalog
from gpurig.config.defaults import system_in
from gpurig.importer.aws_values import flattened, structures
from gpurig.importer.choosing import choose
from gpurig.importer.draft import BOOT_DISK_GOES, FLAG, ONE_MACHINE, ONLY_THE_CLI, OWN_KEY, SCRIPTS, Draft

PROGRAM = "aws"
_DISKS, _INTERFACE, _TAGS = "--block-device-mappings", "--network-interfaces", "--tag-specifications"
_MARKET, _RESERVATION = "--instance-market-options", "--capacity-reservation-specification"
_STRUCTURED = (_DISKS, _INTERFACE, _MARKET, _RESERVATION, "--placement", "--iam-instance-profile", "--metadata-options")
_CLI_SWITCHES = ("--no-cli-pager", "--dry-run", "--no-dry-run", "--debug", "--no-paginate", "--no-verify-ssl")
_CLI_OPTIONS = ("--output", "--query", "--color", "--endpoint-url", "--client-token")
# The AWS CLI accepts any unambiguous prefix of a flag.
_ABBREVIATED = (*_STRUCTURED, _TAGS, "--image-id", "--instance-type", "--subnet-id", "--key-name", "--user-data")
_ROOT_DEVICES = ("/dev/sda1", "/dev/xvda", "/dev/sda")
_TRUE, _FALSE = ["true"], ["false"]


class _Command(NamedTuple):
    words: list[str]
    flags: dict[str, list[str]]
    repeated: list[str]


def read(commands: list[list[str]]) -> Draft | None:
    parsed = [_parse(words[1:]) for words in commands]
    run, before, after = choose(parsed, ["ec2", "run-instances"])
    if run is None:
        return None
    draft = Draft("aws")
    for number, other in enumerate([*before, *after]):
        if other.words[:3] == ["configure", "set", "region"] and len(other.words) == 4 and number < len(before):
            draft.flags["--region"] = other.words[3]
        else:
            draft.drop_command([PROGRAM, *other.words[:2]], _ports_opened(other))
    if run.words[2:]:
        draft.drop("further words", "They belong to no flag.")
    for flag in run.repeated:
        draft.drop(f"an earlier {flag}", "The AWS CLI also reads only the last. List all items after one flag.")
    _tags(draft, _structures(draft, _TAGS, run.flags.pop(_TAGS)) if _TAGS in run.flags else [])
    repeats = {flag: _spread(draft, flag, values) for flag, values in run.flags.items()}

    draft.carry("aws:profile", "--profile", pattern=r"[\w.@+-]{1,100}")
    draft.carry("machine.type", "--instance-type")
    draft.require("--instance-type")
    for flag in ("--region", "--placement AvailabilityZone"):
        if place := draft.take(flag):
            draft.put("machine.zones", [place], flag)
    _image(draft)
    _provisioning(draft)
    _disks(draft, repeats.get(_DISKS, []))
    _network(draft)
    _remaining_flags(draft)
    return draft


def _parse(words: list[str]) -> _Command:
    command, values, is_single = _Command([], {}, []), None, False
    for word in words:
        flag, equals, value = word.partition("=")
        if re.fullmatch(FLAG, flag):
            fitting = [known for known in _ABBREVIATED if known.startswith(flag)]
            name = fitting[0] if len(fitting) == 1 else flag
            if name in command.flags:
                command.repeated.append(name)
            values = command.flags[name] = [value] if equals else []
            # These flags take one value, and may come before the subcommand.
            is_single = flag in ("--region", "--profile", *_CLI_OPTIONS)
            values = None if flag in _CLI_SWITCHES else values
        elif values is None or (is_single and values):
            command.words.append(word)
        else:
            values.append(word)
    return command


def _ports_opened(command: _Command) -> list[str]:
    if command.words[1:2] != ["authorize-security-group-ingress"]:
        return []
    permissions = " ".join(command.flags.get("--ip-permissions", []))
    firsts, lasts = (re.findall(rf"{end}Port\W{{1,5}}([0-9]{{1,5}})", permissions) for end in ("From", "To"))
    ranges = ("-".join(dict.fromkeys(ends)) for ends in zip(firsts, lasts, strict=False))
    ports = [*command.flags.get("--port", []), *ranges]
    return [port for port in ports if re.fullmatch(r"[0-9-]{1,11}", port)]


def _structures(draft: Draft, flag: str, values: list[str]) -> list[dict[str, Any]]:
    try:
        return structures(values)
    except ValueError:
        if "".join(values).startswith(("file://", "fileb://")):
            draft.drop(flag, "No file is read. Paste its JSON in its place, in single quotes.")
        elif draft.accepts(flag, "".join(values)[:4000], r"(?s).*"):
            draft.drop(flag, "It is neither JSON nor the CLI's shorthand.")
        return []


def _spread(draft: Draft, flag: str, values: list[str]) -> list[str]:
    """Returns the name of each item of a structured flag."""
    if flag not in _STRUCTURED:
        draft.flags[flag] = " ".join(values)
        return []
    items = _structures(draft, flag, values)
    names = [f"{flag} ({number + 1})" if number else flag for number in range(len(items))]
    for name, item in zip(names, items, strict=True):
        draft.put_parts(name, flattened(item))
    return names


def _tags(draft: Draft, specifications: list[dict[str, Any]]) -> None:
    labels = {}
    for specification in specifications:
        tags = specification.get("Tags")
        if specification.get("ResourceType") != "instance" or not isinstance(tags, list):
            draft.drop(f"{_TAGS} of other resources", "Only the instance's tags become machine.labels.")
            continue
        for tag in (dict(flattened(tag)) for tag in tags):
            labels[tag.get("Key", "")] = tag.get("Value", "")
    draft.put_name(labels.pop("Name", ""))
    draft.put_labels(_TAGS, labels)


def _image(draft: Draft) -> None:
    image = draft.take("--image-id", r"ami-[0-9a-f]{8,17}|resolve:ssm:/[\w./-]{1,220}")
    if not image:
        return
    image = image.removeprefix("resolve:ssm:")
    named = system_in(image)
    recipe = catalog().os[named].recipe if named else None
    if recipe and recipe.aws_image == image:
        draft.put("machine.os", named, "--image-id")
    elif not recipe and image.startswith("/aws/service/") and "ubuntu-2" not in image:
        draft.put("machine.image", "deep-learning" if "/deeplearning/" in image else None)
        draft.drop("--image-id", "gpurig cannot install on this image's system, so another image is used.")
    else:
        draft.put("machine.image", image, "--image-id")
    if image.startswith("ami-") and "machine.zones" not in draft.values:
        message = "An AMI belongs to one region, and the command names none."
        draft.warn("missing-key", "machine.zones", message, "Write the AMI's region here.")


def _provisioning(draft: Draft) -> None:
    market = draft.take(f"{_MARKET} MarketType", "spot|capacity-block")
    if market == "spot":
        draft.put("machine.provisioning", "spot", _MARKET)
    elif name := draft.take(f"{_RESERVATION} CapacityReservationTarget.CapacityReservationId"):
        draft.put("machine.provisioning", "reservation", _RESERVATION)
        draft.put("machine.reservation", {"name": name, "capacityBlock": True} if market else name, _RESERVATION)
    elif market:
        draft.drop(_MARKET, "A Capacity Block needs its id in machine.reservation.")
    reason = "An interrupted spot machine is stopped, and starts again."
    draft.expect(f"{_MARKET} SpotOptions.SpotInstanceType", ["persistent"], reason)
    draft.expect(f"{_MARKET} SpotOptions.InstanceInterruptionBehavior", ["stop"], reason)
    draft.expect(f"{_RESERVATION} CapacityReservationPreference", ["open"], "Any open reservation may be used.")
    for flag in ("--count", "--min-count", "--max-count"):
        draft.expect(flag, ["1", "1:1"], ONE_MACHINE)


def _disks(draft: Draft, disks: list[str]) -> None:
    for disk in disks:
        key = "disks.boot" if draft.flags.pop(f"{disk} DeviceName", "") in _ROOT_DEVICES else "disks.data"
        if key in draft.values or not any(flag.startswith(f"{disk} Ebs.") for flag in draft.flags):
            draft.drop_with_parts(disk, "A stack has a boot disk, one data disk, and its type's own NVMe at /scratch.")
            continue
        if size := draft.take(f"{disk} Ebs.VolumeSize", "[0-9]{1,6}"):
            draft.put(key, f"{size}GB", f"{disk} Ebs.VolumeSize")
        elif key == "disks.data" and f"{disk} Ebs.VolumeSize" not in draft.not_carried:
            draft.drop(disk, "It has no size. For a data disk, write one in disks.data.")
        draft.expect(f"{disk} Ebs.VolumeType", ["gp3"], "Disks are gp3.")
        draft.expect(f"{disk} Ebs.Iops", ["3000"], "Disks have gp3's baseline performance.")
        draft.expect(f"{disk} Ebs.Throughput", ["125"], "Disks have gp3's baseline performance.")
        draft.expect(f"{disk} Ebs.Encrypted", _TRUE, "Disks are always encrypted.")
        deleted = _TRUE if key == "disks.boot" else _FALSE
        draft.expect(f"{disk} Ebs.DeleteOnTermination", deleted, BOOT_DISK_GOES)
        draft.drop_given("The boot disk comes from the image, and a data disk starts empty.", f"{disk} Ebs.SnapshotId")


def _network(draft: Draft) -> None:
    draft.carry("network.subnet", "--subnet-id", f"{_INTERFACE} SubnetId", pattern="subnet-[0-9a-f]{8,17}")
    draft.expect(f"{_INTERFACE} DeviceIndex", ["0"], "The machine has one interface.")
    draft.expect(f"{_INTERFACE} DeleteOnTermination", _TRUE, "The interface is deleted with the VM.")
    draft.flags.pop("--associate-public-ip-address", None)
    private = {"--no-associate-public-ip-address": "", f"{_INTERFACE} AssociatePublicIpAddress": "false"}
    for flag in (flag for flag, value in private.items() if draft.flags.pop(flag, "true").lower() == value):
        if "network.subnet" in draft.values:
            draft.put_private(flag)
        else:
            draft.drop(flag, "The machine gets a public address, unless network.subnet names a subnet with NAT.")
    groups = [flag for flag in draft.flags if flag.startswith("--security-group") or flag.endswith(" Groups")]
    if draft.drop_given("The stack has a security group of its own.", *groups):
        message = "An existing security group may open ports, so it is not attached. The stack lets in only your SSH."
        draft.warn("limitation", groups[0], message, "`gpurig tunnel` reaches any port.")
    if "network.subnet" in draft.values:
        message = "This is an existing network, with its own routes and ACLs. Only SSH from you is allowed in."
        draft.warn("limitation", "network.subnet", message, "Without this key, the stack has a network of its own.")


def _remaining_flags(draft: Draft) -> None:
    for flag in ("--iam-instance-profile Arn", "--iam-instance-profile Name"):
        if profile := draft.take(flag, r"(arn:[\w:-]+/)?[\w+=,.@/-]+"):
            draft.put("machine.instanceProfile", profile.rpartition("/")[2], flag)
    for part, ours in {"HttpEndpoint": "enabled", "HttpTokens": "required", "HttpPutResponseHopLimit": "2"}.items():
        draft.expect(f"--metadata-options {part}", [ours], f"gpurig sets it to {ours}.")
    draft.expect("--placement Tenancy", ["default"], "The machine is on shared hardware.")
    draft.drop_given(OWN_KEY, "--key-name")
    draft.drop_given(SCRIPTS, "--user-data")
    indirect = ("--launch-template", "--cli-input-json", "--cli-input-yaml")
    draft.drop_given("gpurig does not read the settings that it contains or refers to.", *indirect)
    draft.drop_given(ONLY_THE_CLI, *_CLI_SWITCHES, *_CLI_OPTIONS)
    draft.drop_remaining()
