"""The kinds of software on a machine. Each module has `recipes`, `check` and `steps`; see `common.Installer`."""

from gpurig.planner.installers import builds, containers, elixir, environments, idle, ray, toolkit, tools, user_steps
from gpurig.planner.installers.common import Installer

# In the order in which their steps can be built on each other.
INSTALLERS: tuple[Installer, ...] = (idle, tools, toolkit, elixir, environments, containers, builds, ray, user_steps)
