"""The Pulumi program and its component resources. Installed as `gpurig.components`.

`GpuMachine` is for use in other Pulumi programs; see docs/getting-started.md. A cloud's SDK is imported on first use.
"""

from typing import TYPE_CHECKING

__all__ = ["GpuMachine"]

if TYPE_CHECKING:
    from .gpu_machine import GpuMachine
else:

    def __getattr__(name):
        # Imported on demand, so that the small programs in this package do not load the planner.
        if name != "GpuMachine":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from .gpu_machine import GpuMachine

        return GpuMachine
