"""The kinds of software on a machine. Each module has `recipes`, `check` and `steps`; see `common.Installer`."""

from gpurig.planner.installers import (
    buckets,
    builds,
    containers,
    elixir,
    environments,
    idle,
    ray,
    services,
    toolkit,
    tools,
    user_steps,
    variables,
)
from gpurig.planner.installers.common import Installer

# In the order in which their steps can be built on each other.
INSTALLERS: tuple[Installer, ...] = (
    *(idle, variables, buckets, tools, toolkit, elixir, environments, containers, builds, ray),
    *(user_steps, services),
)
