"""A lock: what a stack file asked for, and what that was resolved to. It holds no address of a mirror."""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from gpurig.base.problems import Refused, refuse
from gpurig.plan import SoftwarePlan
from gpurig.plan.chosen_gpu import as_chosen, with_gpu
from gpurig.plan.facts import DriverFacts, Facts
from gpurig.plan.payload import digest
from gpurig.spec import Machine, Spec
from gpurig.spec.dependencies import Dependencies
from gpurig.spec.environments import Environment
from gpurig.spec.gpus import Gpu

FORMAT = 1
MAX_BYTES = 5_000_000


class Lock(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    format: int = FORMAT
    # The stack file's values, by key, on which the locked machine and the locked software depend. Where the file
    # leaves the GPU open, they name the chosen one, so the lock fits every request that this GPU meets.
    machine_request: dict[str, str]
    software_request: dict[str, str]
    type: str | None
    zone: str | None
    software: SoftwarePlan

    @classmethod
    def of(cls, spec: Spec, type: str | None, zone: str | None, software: SoftwarePlan) -> "Lock":
        machine, wanted = machine_request(spec), software_request(spec, software)
        return cls(machine_request=machine, software_request=wanted, type=type, zone=zone, software=software)

    @property
    def gpu(self) -> Gpu | None:
        model, _, count = self.machine_request.get("machine.gpu", "").partition(":")
        return Gpu(model, int(count)) if count.isdecimal() and model != "NONE" else None

    @property
    def driver(self) -> DriverFacts:
        os, driver = self.software_request.get("machine.os", ""), self.software.driver
        return DriverFacts(os, driver.source, driver.version or "", driver.module or "")

    def chosen_from(self, wanted: Machine) -> Gpu | None:
        """Returns the locked GPU, if the stack leaves its GPU open and this one meets the request."""
        return as_chosen(wanted, self.gpu, self.type)

    def changed_keys(self, spec: Spec) -> list[str]:
        if chosen := self.chosen_from(spec.machine):
            spec = with_gpu(spec, chosen)
        before = self.machine_request | self.software_request
        now = machine_request(spec) | software_request(spec, self.software)
        return sorted(key for key in before.keys() | now.keys() if before.get(key) != now.get(key))

    def require_fit(self, stack: str, spec: Spec) -> None:
        if changed := self.changed_keys(spec):
            message = f"The lock no longer fits the stack file, which differs in: {', '.join(changed)}."
            raise refuse("lock", changed[0], message, f"Run `gpurig lock {stack}`, or undo the edit.")

    def machine_for(self, wanted: Machine, facts: Facts) -> Machine:
        """Returns `wanted` with the locked type; also the locked zone, if the planner chose it and nothing fixes it."""
        chosen_for_us = self.zone and not (wanted.zones or facts.default_zone or facts.data_disks or facts.vm_fell_back)
        return wanted.model_copy(update={"type": self.type, "zones": (self.zone,) if chosen_for_us else wanted.zones})

    def write(self, path: Path) -> None:
        draft = path.with_suffix(".new")
        draft.write_bytes(self.model_dump_json(indent=2).encode() + b"\n")
        draft.replace(path)


def lock_path(folder: Path, stack: str) -> Path:
    return folder / f"{stack}.lock.json"


def read_lock(path: Path) -> Lock | None:
    if not path.exists():
        return None
    again = "Restore it from version control, or run `gpurig lock --update` on its stack."
    if path.stat().st_size > MAX_BYTES:
        raise refuse("too-large", str(path), "The lock is over 5 MB.", again)
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] != FORMAT:
            message = f"The lock has format {stored['format']}, from a newer gpurig."
            raise refuse("stored-data", str(path), message, "Update gpurig.")
        # JSON can spell half of a character, which could be neither printed nor sent.
        json.dumps(stored, ensure_ascii=False).encode()
        return Lock.model_validate(stored)
    except (ValueError, LookupError, RecursionError, TypeError):
        raise refuse("stored-data", str(path), "The lock is damaged, perhaps by a merge.", again) from None


def unusable_lock_error(stack: str) -> Refused:
    message = "This gpurig cannot make a plan from the lock. It was edited, or written by a newer gpurig."
    fix = f"Restore it from version control, update gpurig, or run `gpurig lock {stack} --update`."
    return refuse("stored-data", lock_path(Path(), stack).name, message, fix)


def machine_request(spec: Spec) -> dict[str, str]:
    return _by_key("machine", spec.machine, ("cloud", "gpu", "type", "cpus", "memory", "provisioning"))


def software_request(spec: Spec, locked: SoftwarePlan | None = None) -> dict[str, str]:
    software = spec.software
    # Only the GPU's model, or else the type that implies it, affects versions. The count and machine size do not.
    gpu = spec.machine.gpu
    model = gpu.model if isinstance(gpu, Gpu) else gpu
    hardware = {"machine.gpu.model": str(model)} if gpu else _by_key("machine", spec.machine, ("type",))
    request = hardware | {"machine.os": spec.machine.os}
    request |= _by_key("software.driver", software.driver, ("version", "source", "module", "sha256"))
    # A source that is left out fits both of its defaults, and one that is written out fits only itself.
    if software.driver.source_is_left_out and locked and locked.driver.source == "signed":
        request["software.driver.source"] = "signed"
    request |= _by_key("software.cuda", software.cuda, ("version", "source", "sha256"))
    request |= _by_key("software.cudnn", software.cudnn, ("version",))
    for name, framework in software.frameworks:
        if framework:
            request |= _by_key(f"software.frameworks.{name}", framework, ("version", "cuda"))
            request |= _environment(f"software.frameworks.{name}", framework)
    for name, environment in software.environments.items():
        request |= {f"software.environments.{name}": "yes"} | _environment(f"software.environments.{name}", environment)
    builds = {f"software.builds.{name}": build for name, build in software.builds.items()}
    builds |= {f"software.frameworks.{name}.build": one.build for name, one in software.frameworks if one and one.build}
    for path, build in builds.items():
        request |= {path: "yes"} | _by_key(path, build, ("tools", "packages", "into"))
    if project := software.project:
        request |= _by_key("software.project", project, ("python",)) | _files("software.project", project.dependencies)
        request["software.project"] = " ".join(need.text for need in project.dependencies.needs) or "yes"
        request |= {f"software.project.{need.name}": need.specifier for need in project.dependencies.mix}
    # software.docker is left out: earlier locks lack it, and it affects no version.
    return (
        request
        | _by_key("software", software, ("tools",))
        | ({"software.livebook": "yes"} if software.livebook else {})
    )


def _environment(path: str, wanted: Environment) -> dict[str, str]:
    request = _by_key(path, wanted, ("python",)) | (
        {f"{path}.packages": " ".join(wanted.wanted)} if wanted.wanted else {}
    )
    return request | (_files(f"{path}.requirements", wanted.requirements) if wanted.requirements else {})


def _files(path: str, found: Dependencies) -> dict[str, str]:
    """Returns a hash of what dependency files hold besides a plain list, if anything. Line numbers play no part."""
    lists = [[need.text for need in needs] for needs in (found.constraints, found.overrides, found.python, found.conda)]
    pins = [(pin.name, pin.version, pin.hashes, pin.url, pin.index_url, sorted(pin.pythons)) for pin in found.pins]
    indexes = [(index.variant, index.is_only) for index in found.torch_indexes]
    rest = [*lists, pins, indexes, found.options, found.channels, found.preferred_python]
    return {f"{path}.files": digest(rest)} if any(rest) else {}


def _by_key(path: str, section: Any, keys: tuple[str, ...]) -> dict[str, str]:
    values = {f"{path}.{key}": value for key in keys if (value := getattr(section, key))}
    return {key: ":".join(map(str, value)) if isinstance(value, tuple) else str(value) for key, value in values.items()}
