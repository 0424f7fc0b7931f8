"""Finds how a cloud's own tools are set up on this computer. It reads only files and variables."""

from collections.abc import Callable, Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

from gpurig.base.problems import Problem
from gpurig.clouds.interface import Cloud


class LocalSetup(NamedTuple):
    # Returns the account that the cloud's tools use by default, where a stack must name one.
    default_account: Callable[[], str | None] = lambda: None
    # Returns a warning if no credentials are in sight. It is no error, since a VM's identity cannot be seen offline.
    missing_credentials: Callable[[Mapping[str, Any]], Problem | None] = lambda _: None


def local_setup(cloud: Cloud) -> LocalSetup:
    """Returns `SETUP` of the module `local_setup` in the provider's package, which is optional."""
    package = type(cloud.provider).__module__.rpartition(".")[0]
    if not (cloud.provider and find_spec(module := f"{package}.local_setup")):
        return LocalSetup()
    found: LocalSetup = import_module(module).SETUP
    return found
