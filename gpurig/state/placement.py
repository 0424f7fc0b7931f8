"""Finds the cloud and account that hold a state's resources, and the project folder that deployed them."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from gpurig.base.problems import Problem
from gpurig.base.secret import reveal_secrets
from gpurig.clouds import cloud_named, provider_of_type
from gpurig.plan.gke import COMPONENT_TYPE as GKE_TYPE
from gpurig.state import State

# The output of the stack's top component that lists the project folders that have updated it. A stored format.
ORIGIN_OUTPUT = "origins"
_ACCOUNT_SETTINGS = {"allowedAccountIds", "forbiddenAccountIds", "skipRequestingAccountId"}


class Place(NamedTuple):
    cloud: str
    # GCP's project or AWS's account id, where it is known.
    account: str | None = None
    # On AWS, the profile or role that the stack file names.
    login: str | None = None

    def __str__(self) -> str:
        provider = cloud_named(self.cloud).provider
        account = f"{provider.account_word} {self.account}" if provider and self.account else None
        return " ".join(filter(None, (self.cloud, account, self.login and f"({self.login})")))

    def differs_from(self, other: "Place") -> bool:
        if self.cloud != other.cloud:
            return True
        return self.account != other.account if self.account and other.account else self.login != other.login


def place_of(state: State, name: str = "") -> Place | None:
    """Returns the cloud and account, or None without cloud resources. `name` picks one of a program's machines."""
    named = [one for one in state.deployment.get("resources") or [] if one["urn"].rpartition("::")[2].startswith(name)]
    held = [one for one in named if one.get("custom") and provider_of_type(one["type"])]
    if not (provider := held and provider_of_type(held[0]["type"])):
        return None
    settings, is_gke = provider_settings(state, provider.name), any(one["type"] == GKE_TYPE for one in named)
    cloud = "gke" if is_gke else provider.name
    return Place(cloud, provider.account_in(held, settings), provider.named_login(settings))


def place_named(cloud: str, config: Mapping[str, Any]) -> Place:
    """Returns the cloud and account that a stack file names."""
    provider = cloud_named(cloud).provider
    return Place(cloud, provider.named_account(config), provider.named_login(config)) if provider else Place(cloud)


def provider_of(state: State, cloud: str) -> dict[str, Any] | None:
    """Returns the provider that the state's resources use."""
    # During a move, the resources that are set aside may be the only ones that use a provider.
    every = [one for one in state.deployment.get("resources") or [] if not one.get("delete")]
    used = {one.get("provider") for one in every if one["type"].startswith(f"{cloud}:")}
    providers = [one for one in every if one["type"] == f"pulumi:providers:{cloud}"]
    return next((one for one in reversed(providers) if f"{one['urn']}::{one.get('id')}" in used), None)


def provider_settings(state: State, cloud: str, secret: bool = False) -> dict[str, str]:
    """Returns the provider's plain settings, or its secret ones, in the form of a stack's config."""
    inputs = (provider_of(state, cloud) or {}).get("inputs") or {}
    return {
        f"{cloud}:{key}": value if isinstance(value := reveal_secrets(given), str) else json.dumps(value)
        for key, given in inputs.items()
        if key != "version" and not key.startswith("__") and (reveal_secrets(given) != given) == secret
    }


def with_account_guard(state: State) -> dict[str, Any] | None:
    """Returns the deployment with its AWS provider tied to its account, if 0.1 left that out. See `make_provider`."""
    provider, place = provider_of(state, "aws"), place_of(state)
    if not (provider and place and place.account) or provider["inputs"].keys() & _ACCOUNT_SETTINGS:
        return None
    guard = {"allowedAccountIds": json.dumps([place.account])}
    guarded = provider | {key: provider.get(key, {}) | guard for key in ("inputs", "outputs")}
    resources = [guarded if one is provider else one for one in state.deployment["resources"]]
    return state.deployment | {"resources": resources}


def origins_of(state: State) -> list[str]:
    """Returns the project folders that have updated the stack, the latest first."""
    outputs = (one.get("outputs") or {} for one in state.resources if one["type"].startswith("gpurig:"))
    return next((list(own[ORIGIN_OUTPUT]) for own in outputs if ORIGIN_OUTPUT in own), [])


def place_conflict(stack: str, deployed: Place | None, wanted: Place) -> Problem | None:
    """Returns an error if the place has changed: an update would delete the machine and strand its data disk."""
    if deployed is None or not deployed.differs_from(wanted):
        return None
    provider = cloud_named(wanted.cloud).provider
    key = (provider.account_key if provider and deployed.cloud == wanted.cloud else None) or "machine.cloud"
    fix = f"Undo the edit, or run `gpurig down {stack}` first. A data disk stays where it is."
    message = f"{stack} is deployed in {deployed}, but its settings now name {wanted}."
    return Problem("error", "not-as-deployed", key, message, fix)
