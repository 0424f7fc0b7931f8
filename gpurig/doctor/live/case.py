"""The input of a check, and the kinds of result that it yields."""

import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from gpurig.catalog import catalog
from gpurig.doctor.finding import Finding
from gpurig.doctor.live.facts import Facts, Installation, Module, View
from gpurig.plan import PREFIXES
from gpurig.planner.targets.host import gpu_model

SHELLS = {"login": "a login shell", "command": "a plain command"}


@dataclass(frozen=True)
class Fault(Finding):
    """A finding, plus the commands and the reboot that --fix would use besides its `steps`."""

    # These run before the steps.
    commands: tuple[str, ...] = ()
    reboot: bool = False

    @classmethod
    def of(cls, finding: Finding, **changes: Any) -> "Fault":
        """Returns a log's finding as a fault without steps, since a log cannot tell what is safe to rerun."""
        fields: dict[str, Any] = vars(finding) | {"steps": ()} | changes
        return cls(**fields)

    @property
    def repairable(self) -> bool:
        return bool(self.steps or self.commands or self.reboot)


class Checked(NamedTuple):
    text: str


class NotChecked(NamedTuple):
    why: str


Answers = Iterator[Fault | Checked | NotChecked]


@dataclass(frozen=True)
class Stack:
    """A stack as it was deployed, and what its file allows."""

    # The arguments that name this stack in the commands that we suggest.
    arguments: str
    up_command: str
    # The job that was sent to the machine for each step.
    jobs: Mapping[str, Mapping[str, Any]]
    # The hash of each step if the file were deployed now, or why it cannot be planned.
    planned: Mapping[str, str] | str = field(default_factory=dict)
    gpu: str | None = None
    ignored_rules: tuple[str, ...] = ()
    is_host: bool = False
    allow_reboot: bool = True
    allow_driver_change: bool = True
    sudo: bool = True
    # What `planned` comes from.
    source: str = "the stack file"


class Gpu(NamedTuple):
    name: str
    used_mib: int | None
    total_mib: int | None


@dataclass(frozen=True)
class Case:
    facts: Facts
    stack: Stack | None = None

    @property
    def jobs(self) -> Mapping[str, Mapping[str, Any]]:
        return self.stack.jobs if self.stack else {}

    def parameter(self, step: str, name: str) -> str:
        return str(self.jobs.get(step, {}).get("parameters", {}).get(name, ""))

    def deployed(self, *steps: str) -> tuple[str, ...]:
        """Returns the steps among `steps` that were deployed."""
        return tuple(step for step in steps if step in self.jobs)

    @property
    def arguments(self) -> str:
        return self.stack.arguments if self.stack else "STACK"

    def rerun_fix(self, step: str) -> str:
        """Returns the advice to rerun a step."""
        return f"Rerun the {step} step, with `gpurig doctor {self.arguments} --fix`."

    def as_root(self, *words: str) -> str:
        return shlex.join(words if self.facts.system.root else ("sudo", "-n", *words))

    def remove(self, *paths: str) -> str:
        """Returns the command that deletes paths in gpurig's folder. On a host, the login user owns that folder."""
        words = ("rm", "-rf", "--one-file-system", "--", *paths)
        return shlex.join(words) if self.stack and self.stack.is_host else self.as_root(*words)

    @cached_property
    def installations(self) -> list[Installation]:
        """Returns the stack's installation, or all of the user's installations if there is no stack."""
        if not self.stack:
            return self.facts.installations
        folder = next((job["folder"] for job in self.jobs.values() if "folder" in job), PREFIXES)
        return [one for one in self.facts.installations if one.folder == folder]

    @cached_property
    def shells(self) -> dict[str, View]:
        return {title: self.facts.reach.views[name] for name, title in SHELLS.items() if name in self.facts.reach.views}

    @cached_property
    def planned_gpus(self) -> int | None:
        counts = (self.parameter(step, "GPUS") for step in ("verify", "driver", "ready"))
        return next((int(count) for count in counts if count), None)

    @cached_property
    def answering(self) -> list[Gpu]:
        rows = re.findall(r"^(.+), (\d+|\[.*\]|N/A), (\d+|\[.*\]|N/A)\s*$", self.facts.driver.smi, re.MULTILINE)
        return [Gpu(name, *(int(size) if size.isdigit() else None for size in sizes)) for name, *sizes in rows]

    @property
    def on_bus(self) -> int:
        """Returns the number of GPUs on the PCI bus, not counting any that are reserved for virtual machines."""
        return sum(card.driver != "vfio-pci" for card in self.facts.bus.gpus)

    @property
    def uses_gpus(self) -> bool:
        return self.planned_gpus != 0 and bool(self.answering or self.on_bus)

    @cached_property
    def models(self) -> list[str]:
        """Returns the models of the GPUs in use that are in the catalog."""
        named = [gpu_model(gpu.name) for gpu in self.answering] or [(self.stack and self.stack.gpu) or ""]
        return [name for name in dict.fromkeys(named) if name in catalog().gpus and self.uses_gpus]

    @cached_property
    def next_kernel(self) -> str | None:
        """Returns the release of the kernel that boots next, or None if /boot does not show it."""
        boot = self.facts.boot
        if named := [release for release in boot.installed if release in boot.grub_entry]:
            return max(named, key=len)
        if boot.grub_entry in ("", "0") and boot.grub_menu and boot.grub_menu[0] in boot.installed:
            return boot.grub_menu[0]
        return self.newest_kernel

    @property
    def newest_kernel(self) -> str | None:
        """Returns the newest installed kernel, which is the kernel that the steps build for."""
        installed = self.facts.boot.installed
        return max(installed, key=lambda release: list(map(int, re.findall(r"\d+", release))), default=None)

    def module_for(self, release: str | None) -> Module | None:
        kernel = self.facts.boot.kernels.get(release or "")
        return kernel.module if kernel else None

    @property
    def installs_driver(self) -> bool:
        return self.parameter("driver", "SOURCE") not in ("", "preinstalled")

    @property
    def has_driver(self) -> bool:
        """Returns whether there is an NVIDIA driver, working or not."""
        driver, boot = self.facts.driver, self.facts.boot
        modules = any(kernel.module for kernel in boot.kernels.values())
        return bool(driver.loaded or driver.smi_status != 127 or boot.dkms or modules or self.installs_driver)

    @property
    def driver_version(self) -> str | None:
        module = self.module_for(self.next_kernel)
        return numeric_version(self.facts.driver.loaded or (module.version if module else ""))


def numeric_version(version: str, count: int = 4) -> str | None:
    """Returns the leading numbers of a version such as 2.7.1+cu126."""
    found = re.match(r"[0-9]+(\.[0-9]+)*", version)
    return ".".join(found[0].split(".")[:count]) if found else None


def abbreviated(names: list[str], most: int = 4) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def format_size(count: float) -> str:
    return f"{count / 2**30:.1f} GB" if count >= 2**30 else f"{count / 2**20:.0f} MB"
