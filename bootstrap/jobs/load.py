# ruff: noqa: F821
"""Makes a package of the modules in `request`, and serves it. Nothing is written, so a full disk is no hindrance."""

import sys
from importlib.machinery import ModuleSpec
from typing import Any

request: Any
SOURCES = {"gpurig_jobs": "", **{"gpurig_jobs." + name: source for name, source in request["modules"]}}


class FromRequest:
    """Compiles a module only once it is imported. Most requests need two, and the rest would double their time."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        loader: Any = self
        return ModuleSpec(name, loader, is_package=not SOURCES[name]) if name in SOURCES else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        exec(compile(SOURCES[module.__name__], module.__name__.rpartition(".")[2] + ".py", "exec"), vars(module))


sys.meta_path.insert(0, FromRequest())
__import__("gpurig_jobs.serve", fromlist=["main"]).main(request)
