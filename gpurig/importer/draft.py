"""Collects a command's flags into stack keys. Every flag that is not used is reported, so none is lost silently."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from gpurig.base.problems import Code, Problem, refuse
from gpurig.importer.paste import UNKNOWN

NAME = r"[a-z0-9][a-z0-9._-]{0,99}"
FLAG = r"--[a-z][a-z0-9-]{0,60}"
BOOT_DISK_GOES = "The boot disk is deleted with the VM; disks.data is kept."
ONE_MACHINE = "One machine is imported. For a cluster of them, write machine.nodes."
ONLY_THE_CLI = "It concerns only the command line."
MAY_BE_SECRET = "It may hold secrets."
SCRIPTS = f"{MAY_BE_SECRET} A script goes under gpurig:steps."
OWN_KEY = "The stack makes a key of its own. Colleagues' public keys go in network.sshKeys."
_MAX_PARTS = 2000
# This is GCP's limit; AWS allows fewer.
_MAX_LABELS = 64
_SECRET_KEY = r"secret|passw|token|credential|(api|access|private)[ _-]?key"
_PRIVATE_RANGES = ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16"]


@dataclass
class Draft:
    cloud: str
    # The flags that are not handled yet. A part of a flag is named `--flag part`.
    flags: dict[str, str] = field(default_factory=dict)
    name: str = "imported"
    # Keyed by the stack's key, such as machine.type or gcp:project.
    values: dict[str, Any] = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)
    # No flag's value is ever quoted here, since any of them may be a secret.
    not_carried: dict[str, str] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)

    def put_parts(self, flag: str, parts: Iterable[tuple[str, str]]) -> None:
        for key, value in parts:
            if self.accepts(flag, key, r"[A-Za-z][A-Za-z0-9.-]{0,100}"):
                self.flags[f"{flag} {key}"] = value
            if len(self.flags) > _MAX_PARTS:
                message = f"The flags have over {_MAX_PARTS} parts."
                raise refuse("too-large", flag, message, "Keep those that describe the machine.")

    def drop_with_parts(self, flag: str, reason: str) -> None:
        self.flags = {name: value for name, value in self.flags.items() if name.rpartition(" ")[0] != flag}
        self.drop(flag, reason)

    def take(self, flag: str, pattern: str = NAME) -> str | None:
        """Removes the flag, and returns its value if it was given and matches the pattern."""
        value = self.flags.pop(flag, None)
        return value if value is not None and self.accepts(flag, value, pattern) else None

    def accepts(self, flag: str, value: str, pattern: str) -> bool:
        if UNKNOWN in value:
            self.drop(flag, f"It depends on {value.split(UNKNOWN)[1]}, whose value is not in the text.")
        elif len(value) > 4000 or not re.fullmatch(pattern, value):
            self.drop(flag, "Its value is a placeholder, or is unknown to gpurig.")
        else:
            return True
        return False

    def put(self, key: str, value: Any, flag: str = "") -> None:
        if value is not None:
            self.values[key], self.origins[key] = value, flag

    def carry(self, key: str, *flags: str, pattern: str = NAME) -> None:
        """Sets the key from the last of these flags that is given."""
        for flag in flags:
            self.put(key, self.take(flag, pattern), flag)

    def drop(self, flag: str, reason: str) -> None:
        self.not_carried.setdefault(flag, reason)

    def drop_given(self, reason: str, *flags: str) -> bool:
        given = [flag for flag in flags if self.flags.pop(flag, None) is not None]
        for flag in given:
            self.drop(flag, reason)
        return bool(given)

    def expect(self, flag: str, ours: Iterable[str], reason: str) -> None:
        """Handles a flag that has no stack key: it is reported unless gpurig does the same anyway."""
        if flag in self.flags and self.flags.pop(flag).lower() not in ours:
            self.drop(flag, reason)

    def warn(self, code: Code, path: str, message: str, fix: str) -> None:
        self.problems.append(Problem("warning", code, path, message, fix))

    def drop_remaining(self) -> None:
        self.drop_given("A stack file has no key for it.", *self.flags)

    def put_labels(self, flag: str, labels: dict[str, str]) -> None:
        if len(labels) > _MAX_LABELS:
            self.drop(flag, f"There are over {_MAX_LABELS}.")
            return
        kept = {}
        for key, value in labels.items():
            if not self.accepts(flag, key, r"[\w .:/=+@-]{1,128}"):
                continue
            if re.search(_SECRET_KEY, key, re.IGNORECASE):
                self.drop(f"{flag} {key}", MAY_BE_SECRET)
            elif self.accepts(f"{flag} {key}", value, r"[\w .:/=+@-]{0,256}"):
                kept[key] = value
        self.put("machine.labels", kept or None, flag)

    def put_name(self, name: str) -> None:
        if UNKNOWN not in name:
            self.name = re.sub(r"[^a-z0-9]+", "-", name[:60].lower()).strip("-") or self.name

    def put_private(self, flag: str) -> None:
        self.put("network.publicAddress", False, flag)
        self.put("network.sshFrom", _PRIVATE_RANGES)
        fix = "Narrow it to your VPN's range, or to a network.jumpHost."
        self.warn("insecure", "network.sshFrom", "With no public address, SSH is allowed from all private ranges.", fix)

    def require(self, flag: str) -> None:
        """Refuses the import if this flag was dropped, since the result would be a very different machine."""
        if reason := self.not_carried.get(flag):
            fix = "Write the value itself, or put NAME=VALUE on a line above the command."
            raise refuse("invalid-value", flag, reason, fix)

    def drop_command(self, words: Iterable[str], ports: Iterable[str] = ()) -> None:
        command = " ".join(word for word in words if re.fullmatch(r"[a-z][a-z0-9-]{0,40}", word))
        self.drop(command, "Only the first command that makes a machine is imported.")
        if opened := [port for port in dict.fromkeys(ports) if port != "22"][:20]:
            message = f"It would open port {', '.join(opened)}. The stack opens only SSH, to your address."
            self.warn("limitation", command, message, "`gpurig tunnel` reaches any port.")
