"""What a check is given, and what it answers."""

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
    """A finding with what --fix would do about it besides its `steps`."""

    # Run before the steps.
    commands: tuple[str, ...] = ()
    reboot: bool = False

    @classmethod
    def of(cls, finding: Finding, **changes: Any) -> "Fault":
        """From a log, which cannot know what is safe to rerun."""
        fields: dict[str, Any] = vars(finding) | {"steps": ()} | changes
        return cls(**fields)

    @property
    def mendable(self) -> bool:
        return bool(self.steps or self.commands or self.reboot)


class Seen(NamedTuple):
    text: str


class Unseen(NamedTuple):
    why: str


Answers = Iterator[Fault | Seen | Unseen]


@dataclass(frozen=True)
class Stack:
    """A stack as it was deployed, and what its file allows."""

    # How a command that we suggest names it.
    arguments: str
    up_command: str
    # What each step was sent.
    jobs: Mapping[str, Mapping[str, Any]]
    # The hash of each step if the file were deployed now, or why it cannot be planned.
    planned: Mapping[str, str] | str = field(default_factory=dict)
    gpu: str | None = None
    ignored_rules: tuple[str, ...] = ()
    is_host: bool = False
    allow_reboot: bool = True
    allow_driver_change: bool = True
    sudo: bool = True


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

    def rerun(self, *steps: str) -> tuple[str, ...]:
        """Those of the steps that were deployed."""
        return tuple(step for step in steps if step in self.jobs)

    @property
    def arguments(self) -> str:
        return self.stack.arguments if self.stack else "STACK"

    def again(self, step: str) -> str:
        """The advice to rerun a step."""
        return f"Rerun the {step} step, with `gpurig doctor {self.arguments} --fix`."

    def as_root(self, *words: str) -> str:
        return shlex.join(words if self.facts.system.root else ("sudo", "-n", *words))

    def remove(self, *paths: str) -> str:
        """For files within our folder, which on a host is the login user's."""
        words = ("rm", "-rf", "--one-file-system", "--", *paths)
        return shlex.join(words) if self.stack and self.stack.is_host else self.as_root(*words)

    @cached_property
    def installations(self) -> list[Installation]:
        """The stack's own, or with no stack all that the user has."""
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
        """Without those that are set aside for virtual machines."""
        return sum(card.driver != "vfio-pci" for card in self.facts.bus.gpus)

    @property
    def uses_gpus(self) -> bool:
        return self.planned_gpus != 0 and bool(self.answering or self.on_bus)

    @cached_property
    def models(self) -> list[str]:
        """The GPUs in use that the catalog knows."""
        named = [gpu_model(gpu.name) for gpu in self.answering] or [(self.stack and self.stack.gpu) or ""]
        return [name for name in dict.fromkeys(named) if name in catalog().gpus and self.uses_gpus]

    @cached_property
    def next_kernel(self) -> str | None:
        """None where /boot does not tell."""
        boot = self.facts.boot
        if named := [release for release in boot.installed if release in boot.grub_entry]:
            return max(named, key=len)
        if boot.grub_entry in ("", "0") and boot.grub_menu and boot.grub_menu[0] in boot.installed:
            return boot.grub_menu[0]
        return self.newest_kernel

    @property
    def newest_kernel(self) -> str | None:
        """The one that the steps build for."""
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
        """In whatever state."""
        driver, boot = self.facts.driver, self.facts.boot
        modules = any(kernel.module for kernel in boot.kernels.values())
        return bool(driver.loaded or driver.smi_status != 127 or boot.dkms or modules or self.installs_driver)

    @property
    def driver_version(self) -> str | None:
        module = self.module_for(self.next_kernel)
        return numeric(self.facts.driver.loaded or (module.version if module else ""))


def numeric(version: str, count: int = 4) -> str | None:
    """The leading numbers of a version such as 2.7.1+cu126."""
    found = re.match(r"[0-9]+(\.[0-9]+)*", version)
    return ".".join(found[0].split(".")[:count]) if found else None


def some(names: list[str], most: int = 4) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def size(count: float) -> str:
    return f"{count / 2**30:.1f} GB" if count >= 2**30 else f"{count / 2**20:.0f} MB"
