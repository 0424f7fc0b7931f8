"""The Pulumi program and its component resources. Installed as `gpurig.components`.

The names below are for use in other Pulumi programs; see docs/pulumi.md. A cloud's SDK is imported on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["GpuHost", "GpuMachine", "ServerKeys"]

if TYPE_CHECKING:
    from .gpu_host import GpuHost
    from .gpu_machine import GpuMachine
    from .server_keys import ServerKeys
else:
    _MODULES = {"GpuHost": ".gpu_host", "GpuMachine": ".gpu_machine", "ServerKeys": ".server_keys"}

    def __getattr__(name):
        # Imported on demand, so that the small programs in this package do not load the planner.
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_MODULES[name], __name__), name)
