"""Identifies which deployment of a stack file, or which machine of a Pulumi program, a command means."""

import hashlib
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from gpurig.base import paths
from gpurig.base.names import is_unique_project, key_of, project_of, resource_name
from gpurig.base.problems import Refused, refuse
from gpurig.base.secret import with_markers
from gpurig.clouds import REGISTRY, cloud_named
from gpurig.clouds.interface import Cloud
from gpurig.config.stackfile import StackFile, project_name
from gpurig.gke.kubeconfig import how_to_connect
from gpurig.plan.lock import lock_path
from gpurig.rehearsal.cloud import StandInCloud
from gpurig.spec.gpus import Gpu
from gpurig.state import State
from gpurig.state.component import Component, require_stack_files_state
from gpurig.state.holdings import recorded_facts
from gpurig.state.origin import require_local, require_same_project
from gpurig.state.placement import place_named

REHEARSAL_PROJECT = "rehearsal"
_PLACES = ("gcp:zone", "gcp:region", "aws:region")


class Kind(StrEnum):
    """Where a deployment keeps its state. The values are names of folders in gpurig's home, so they are stored data."""

    # The user's own Pulumi backend. A stack on an existing host uses it too.
    BACKEND = "cloud"
    SANDBOX = "sandbox"
    REHEARSAL = "rehearsal"


def _cloud_of(file: StackFile) -> Cloud:
    # A name that is spelt right needs no Spec, which takes a tenth of a daily command's time to build.
    machine = file.config.get("gpurig:machine")
    if isinstance(machine, dict) and (typed := str(machine.get("cloud"))) in REGISTRY:
        return cloud_named(typed)
    return cloud_named(str(file.machine_value("cloud")).strip().lower())


@dataclass(frozen=True)
class Target:
    file: StackFile
    kind: Kind
    skip: tuple[str, ...] = ()
    use_lock: bool = True
    # Whether to take over what another project or backend has made under this name.
    adopt: bool = False
    # Whether the state is known to be this project's.
    is_checked: bool = False
    # Secret provider settings from the state, if the file no longer has them.
    secret_settings: Mapping[str, str] = field(default_factory=dict, repr=False)
    # The GPU that `up` is trying, if the stack allows several.
    gpu: Gpu | None = None
    # Set for a machine in the user's own Pulumi program, whose stack gpurig must never open.
    component: Component | None = None

    @classmethod
    def of(
        cls, file: StackFile, rehearsal: bool = False, skip: tuple[str, ...] = (), allow_managed: bool = False
    ) -> "Target":
        """Returns the target. Refuses a stack whose cloud manages its nodes, unless `allow_managed`."""
        if _cloud_of(file).manages_nodes and rehearsal:
            fix = f"`gpurig plan {file.name}` checks it."
            raise refuse("unsupported", "machine.cloud", "No guest can stand in for GKE.", fix)
        if rehearsal:
            return cls(file, Kind.REHEARSAL, skip)
        target = cls(file, Kind.SANDBOX if _cloud_of(file).runs_local_guests else Kind.BACKEND)
        if not allow_managed:
            target.require_machine()
        return target

    @classmethod
    def of_component(cls, component: Component) -> "Target":
        kind = Kind.SANDBOX if _cloud_of(file := component.file).runs_local_guests else Kind.BACKEND
        return cls(file, kind, use_lock=bool(component.lock_file), is_checked=True, component=component)

    def require_machine(self) -> None:
        if self.cloud.manages_nodes:
            message = "This command needs a machine, and GKE makes and removes this stack's nodes by itself."
            fix = f"{how_to_connect(self.name)} docs/gcp.md#commands-on-gke lists each command's equivalent."
            raise refuse("unsupported", "machine.cloud", message, fix)

    @property
    def is_host(self) -> bool:
        return self.cloud.uses_existing_machines

    @property
    def can_power_off(self) -> bool:
        """Returns False for an existing host and for another provider's server, which gpurig could not start again."""
        return not (self.is_host or (self.component and self.component.is_gpu_host))

    @property
    def is_local(self) -> bool:
        """Returns whether this is a sandbox or a rehearsal, including a rehearsal that the stack file asks for."""
        return self.kind != Kind.BACKEND or "gpurig:rehearsal" in self.file.config

    def is_stand_in(self, state: State) -> bool:
        """Returns whether the VM is a stand-in. Never ask a client about one: a real VM of its name would answer."""
        return self.is_local or bool(state.access and state.access.address.startswith("127."))

    @property
    def cloud(self) -> Cloud:
        """Returns the cloud that the file names, which may be unknown."""
        return _cloud_of(self.file)

    @property
    def name(self) -> str:
        return self.file.name

    @property
    def key(self) -> str:
        """Returns a name for this computer's files on the machine, which no other project's machine has."""
        if not self.component:
            return key_of(self.name)
        vm = recorded_facts(self.component.state).vm
        place = ascii([str(self.component.program.folder), vm and vm.owner])
        return f"{resource_name(self.name)}@{hashlib.sha256(place.encode()).hexdigest()[:8]}"

    @property
    def project_name(self) -> str:
        """Returns the Pulumi project's name. `status` also opens local stacks of projects other than the current."""
        in_use = project_name(self.file.project)
        return project_of(self.name) or ("gpurig" if is_unique_project(in_use) or not in_use else in_use)

    @property
    def arguments(self) -> str:
        """Returns the arguments that name this target in a suggested command."""
        if self.component:
            return shlex.quote(str(self.name))
        return f"{self.name} --rehearsal" if self.kind == Kind.REHEARSAL else self.name

    @property
    def up_command(self) -> str:
        if self.component:
            return f"pulumi up --stack {self.component.stack}"
        return f"gpurig rehearse {self.name} --keep" if self.kind == Kind.REHEARSAL else f"gpurig up {self.name}"

    @property
    def restore_command(self) -> str:
        """Returns the command that makes a machine again after it was deleted behind Pulumi's back."""
        return f"{self.up_command} --refresh" if self.component else self.up_command

    @property
    def down_command(self) -> str:
        return f"pulumi destroy --stack {self.component.stack}" if self.component else f"gpurig down {self.arguments}"

    @property
    def how_to_allow(self) -> str:
        if self.component:
            return f"If your address has changed, add it to network.sshFrom and run `{self.up_command}`."
        return f"If your address has changed, run `gpurig allow {self.name}`."

    @property
    def how_to_restore_node(self) -> str:
        if self.component:
            return f"`gpurig start {self.arguments}` starts a stopped node, and `{self.restore_command}` remakes one"
        return f"`{self.up_command}` restores it"

    def not_up(self) -> Refused:
        return refuse("no-machine", self.name, "There is no machine.", f"Run `{self.up_command}`.")

    @property
    def folder(self) -> Path:
        """Returns the folder in which a sandbox stack or a rehearsal keeps its state."""
        return paths.home() / self.kind / key_of(self.name)

    @property
    def lock_file(self) -> Path:
        return (self.component and self.component.lock_file) or lock_path(self.file.folder, self.name)

    @property
    def stand_in(self) -> StandInCloud:
        return StandInCloud(self.folder / "cloud")

    def document(self) -> dict[str, Any]:
        """Returns the stack file as Pulumi gets it. A local run sees none of a real stack's credentials."""
        if self.kind == Kind.BACKEND:
            return self.file.document
        written = with_markers(self.file.config)
        config = {key: value for key, value in written.items() if key.startswith("gpurig:") or key in _PLACES}
        if self.kind == Kind.REHEARSAL:
            config["gcp:project"] = REHEARSAL_PROJECT
            port = self.stand_in.open().ssh_port
            config["gpurig:rehearsal"] = {"sshPort": port, "skip": list(self.skip), "asGuest": True}
        return {"config": config}

    def require_own_folder(self) -> None:
        """Refuses a sandbox or a rehearsal that another project has made under this name."""
        if not (self.adopt or self.is_checked):
            require_local(self.kind, self.name, self.file.origin)


def own_state(target: Target, state: State) -> State:
    """Returns `state`, or raises Refused if it belongs to another project, or to the user's own program."""
    if not target.is_checked:
        require_stack_files_state(target.name, state)
    if target.kind != Kind.BACKEND:
        target.require_own_folder()
    elif not (target.adopt or target.is_checked):
        require_same_project(target.name, target.file.origin, state, place_named(target.cloud.name, target.file.config))
    return state
