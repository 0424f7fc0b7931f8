"""What the engine asks of a cloud's Pulumi provider: its resource types, its accounts, its errors and its API."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar, cast

from gpurig.base.names import OWNER_LABEL
from gpurig.base.secret import reveal_secrets
from gpurig.clouds.api_calls import CloudApiError, Settings
from gpurig.plan.facts import Facts

if TYPE_CHECKING:
    from gpurig.clouds.inventory import Item, Records
    from gpurig.clouds.quota import QuotaRules, Reader

Value = TypeVar("Value")
# As an exported Pulumi state lists it.
Resource = dict[str, Any]

NAME_TAKEN = (
    "Another state has a stack of this name. Choose another name, or, if it is yours, add --adopt to `gpurig up`."
)
_NEVER = r"(?!)"


class ErrorPatterns(NamedTuple):
    """Regular expressions for the provider's error messages."""

    stock_out: str = _NEVER
    over_quota: str = _NEVER
    # Its groups capture the zone that has run out.
    zone: str = _NEVER
    # Captures a later paragraph of a stock-out, which may name zones that have the machine.
    other_zones: str = _NEVER
    # Maps a pattern within the `over_quota` match to the stack key that uses that quota.
    quota_keys: Mapping[str, str] = {}


class RecordedVm(NamedTuple):
    """A VM as the state records it."""

    cloud: str
    # Never reused, unlike a GCP name.
    id: str
    zone: str
    created: float | None
    outputs: Mapping[str, Any]
    # stopped, stopping or running.
    power: str


class Search(Protocol):
    """Lets a provider find resources in the cloud, through a temporary Pulumi stack."""

    def ask(self, question: Mapping[str, Any]) -> dict[str, Any]:
        """Runs the cloud's `find` program with this config, and returns its outputs."""

    def read(self, candidates: list[Resource]) -> list[Resource]:
        """Returns the candidates that exist and that the real state does not list. Call `ask` first."""


class Provider:
    """A subclass sets the attributes that have no default. Each method's default is "not supported" or "nothing"."""

    # The prefix of its config keys and resource types, and the name of its VmCloud.
    name: str
    vm: str
    disk: str
    # The type to update in order to start a VM.
    power: str
    address = network = ""
    # The types that are billed, or have a fixed name, within one region.
    regional: tuple[str, ...] = ()
    # The name of the VM's status output, and its value while the VM runs.
    running: tuple[str, str]
    # The names of a VM's or a disk's outputs.
    zone_output, labels_output = "zone", "labels"
    # Groups of types. Each group is deleted before those that precede it.
    deletion_order: tuple[tuple[str, ...], ...] = ()
    # The types that belong to no zone, so that the old and the new machine of a move share them.
    shared_in_move: tuple[str, ...] = ()
    # By type, the inputs to override in a resource that is adopted.
    adopted_inputs: Mapping[str, Mapping[str, Any]] = {}
    # How many updates it takes to import a disk and label it.
    updates_to_label = 1
    # The cloud restarts a spot VM that it has interrupted.
    restarts_spot = False
    # Where a VM leaves its jobs' ends, for `told_ends`; see bootstrap/jobs/ending.py.
    ends_channel: str | None = None
    subnets_are_zonal = False
    errors = ErrorPatterns()
    # The module that says which quotas a plan uses; see QuotaRules.
    quota_module = ""

    account_word = "account"
    # The key that must name the account. None where the credentials decide.
    account_key: str | None = None
    # The keys that choose an account.
    login_keys: tuple[str, ...] = ()
    # The provider's inputs that may name files, which it looks for in the program's folder.
    file_inputs: tuple[str, ...] = ()

    def runs(self, vm: Resource) -> bool:
        return bool(vm["outputs"].get(self.running[0]) == self.running[1])

    def vm_outputs(self, vm: Resource) -> dict[str, Any]:
        return dict(reveal_secrets(vm["outputs"]))

    def labels_of(self, outputs: Mapping[str, Any]) -> Mapping[str, str]:
        return reveal_secrets(outputs.get(self.labels_output)) or {}

    def owner_of(self, outputs: Mapping[str, Any]) -> str | None:
        """Returns the deployment whose mark a resource of any type carries."""
        return self.labels_of(outputs).get(OWNER_LABEL)

    def advice(self, error: str) -> tuple[str, str] | None:
        """Returns the stack key and the fix for an error that is neither a stock-out nor a quota."""
        return None

    def account_in(self, resources: Sequence[Resource], settings: Settings) -> str | None:
        """Returns the account that a state's resources are in."""
        return None

    def named_account(self, config: Mapping[str, Any]) -> str | None:
        """Returns the account that a stack's config names."""
        return None

    def named_login(self, config: Mapping[str, Any]) -> str | None:
        """Returns a description of the profile or role that a stack's config names."""
        return None

    def settings_for(self, account: str | None, zone: str | None) -> dict[str, str]:
        """Returns the settings that lead to a deployment, whatever the environment says now."""
        return {}

    def with_full_paths(self, inputs: Mapping[str, Any], folder: Path) -> dict[str, Any]:
        """Returns a provider's inputs with the full path of each file that they name within the folder."""

        def full(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(full, value))
            if isinstance(value, str) and value.startswith('["'):
                return json.dumps(full(json.loads(value)))
            # Unlike Path's own test, this one takes a text that is too long for a name, such as a key.
            return str(folder / value) if isinstance(value, str) and os.path.isfile(folder / value) else value  # noqa: PTH113

        given = {key: reveal_secrets(inputs[key]) for key in self.file_inputs if key in inputs}
        return {**inputs, **{key: full(value) for key, value in given.items() if full(value) != value}}

    def account_identity(self, settings: Settings) -> tuple[object, ...]:
        """Returns values that are equal for the same account, as far as can be told offline."""
        return tuple(map(settings.get, self.login_keys))

    def account_title(self, settings: Settings) -> str:
        return f"the {self.name} {self.account_word}"

    def settings_to_note(self, settings: Settings) -> dict[str, str]:
        """Returns the settings that say which account is meant and how to reach it. None may be a credential."""
        return {}

    def listing_settings(self, settings: Settings, places: str) -> Settings | None:
        """Returns the settings with which to list the account, or None if they name none. `places` names zones."""
        return settings

    def fetch_records(self, settings: Settings) -> tuple["dict[str, Records]", list[str]]:
        """Returns what the account holds, by project or region, and a sentence for each part that was not listed."""
        raise CloudApiError(f"gpurig has no client for {self.name}")

    def items_in(self, records: "Records", scope: str, settings: Settings) -> "list[Item]":
        """Returns gpurig's billed resources among the records of one project or region."""
        return []

    def quota(self) -> "QuotaRules | None":
        return cast("QuotaRules", import_module(self.quota_module)) if self.quota_module else None

    def quota_reader(self, settings: Settings, region: str, account: str | None) -> "Reader | None":
        """Returns a reader of the account's quota, or None where no account is named."""
        return None

    def stop(self, vm: RecordedVm, settings: Settings) -> None:
        """Stops the VM through the cloud's API. Raises CloudApiError."""
        raise CloudApiError(f"gpurig has no client for {self.name}")

    def start(self, vm: RecordedVm, settings: Settings, seconds: float) -> None:
        """Starts the VM through the cloud's API, and waits that long for it to run. Raises CloudApiError."""
        raise CloudApiError(f"gpurig has no client for {self.name}")

    def last_run(self, vm: RecordedVm, settings: Settings) -> tuple[float, float]:
        """Returns when a stopped VM last started and stopped, in seconds since the epoch. Raises CloudApiError."""
        raise CloudApiError(f"gpurig has no client for {self.name}")

    def was_preempted(self, vm: RecordedVm, settings: Settings) -> bool:
        """Returns whether the cloud itself caused a stopped VM's last stop. Raises CloudApiError."""
        raise CloudApiError(f"gpurig has no client for {self.name}")

    def told_ends(self, vm: RecordedVm, settings: Settings) -> str:
        """Returns the text that a stopped VM left in its `ends_channel`. Raises CloudApiError."""
        return ""

    def boot_disk(self, vm: Mapping[str, Any]) -> dict[str, str]:
        """Returns what the cloud's `bake` program needs to find the boot disk of the VM with these outputs."""
        return {}

    def id_of(self, resource_type: str, inputs: Mapping[str, Any], settings: Settings) -> str | None:
        """Returns a resource's id, where its inputs determine it."""
        return None

    def tag_search(self, resource_type: str, inputs: Mapping[str, Any]) -> dict[str, Any] | None:
        """Returns the question with which the `find` program finds a resource whose id is random."""
        return None

    def was_made_by(self, found: Resource, resources: Sequence[Resource], marks: Iterable[object]) -> bool:
        """Returns whether the deployment with these resources and marks created `found`."""
        return False

    def find_remains(
        self, search: Search, name: str, facts: Facts, zones: Iterable[str], cluster_zones: list[str], everywhere: bool
    ) -> list[Resource]:
        """Returns every resource under a stack's name except its data disks. A cluster may be in `cluster_zones`."""
        return []

    def find_snapshots(self, search: Search, names: list[str], zones: list[str]) -> list[Resource]:
        """Returns the snapshots that a move between these zones has made."""
        return []


def provider_config(config: Mapping[str, Value], cloud: str) -> dict[str, Value]:
    return {key: value for key, value in config.items() if key.startswith(f"{cloud}:")}
