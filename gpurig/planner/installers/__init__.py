"""The kinds of software on a machine. Each module has `recipes`, `check` and `steps`; see `common.Part`."""

from gpurig.planner.installers import builds, containers, elixir, environments, idle, ray, toolkit, user_steps
from gpurig.planner.installers.common import Part

# In the order in which their steps can be built on each other.
PARTS: tuple[Part, ...] = (idle, toolkit, elixir, environments, containers, builds, ray, user_steps)
