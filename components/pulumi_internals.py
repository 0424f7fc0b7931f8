"""Every use of a Pulumi API that is not public. tests/mocks/test_pulumi_internals.py fails if one changes."""

from collections.abc import Awaitable
from typing import Any, TypeVar

import pulumi
from pulumi.runtime import config
from pulumi.runtime.mocks import MockMonitor
from pulumi.runtime.settings import get_monitor
from pulumi.runtime.sync_await import _sync_await

T = TypeVar("T")


def whole_config(prefix: str = "") -> dict[str, str]:
    """Returns every config key with this prefix, as text. `pulumi.Config` cannot list its keys."""
    every = config.get_config_env() | config.CONFIG.get()
    return {key: value for key, value in every.items() if key.startswith(prefix)}


def is_secret_key(key: str) -> bool:
    return config.is_config_secret(key) or key in config.get_config_secret_keys_env()


def is_mocked() -> bool:
    return isinstance(get_monitor(), MockMonitor)


def state_of(resource: pulumi.Resource) -> dict[str, Any]:
    """Returns what the engine holds of a resource, with secrets in plain text."""
    found = wait_for(pulumi.runtime.invoke_async("pulumi:pulumi:getResource", {"urn": resource.urn}))
    return dict(found["state"])


def wait_for(work: Awaitable[T]) -> T:
    """Returns the result, and keeps the program's event loop running meanwhile."""
    result: T = _sync_await(work)
    return result
