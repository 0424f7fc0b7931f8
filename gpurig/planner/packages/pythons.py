"""Orders the Pythons that an environment could have."""

import re

from gpurig.base.versions import leading, satisfies
from gpurig.planner.contents.items import needs_for, pins_for
from gpurig.spec.dependencies import PYTHONS, Dependencies, Need
from gpurig.spec.environments import PythonEnvironment


def pythons_of(environment: PythonEnvironment) -> list[str]:
    """Returns the Pythons that the environment's files allow, best first. It is empty if they allow none."""
    dependencies, named = environment.dependencies, environment.section.python
    if named and named != "latest":
        return [leading(named, 2)]
    if environment.resolved and environment.resolved.python:
        return [environment.resolved.python]
    # Conda has Pythons that are too old for uv.
    pinned = (re.match(r"==(\d\.\d+)", need.specifier) for need in dependencies.conda if need.name == "python")
    if found := next(pinned, None):
        return [found[1]]
    allowed = [python for python in PYTHONS if not forbidden_by(dependencies, python)]
    allowed.sort(key=lambda python: python not in dependencies.preferred_python)
    # If the preferred Python lacks nothing, the others need not be counted.
    if dependencies.pins and allowed and _lacking(dependencies, allowed[0]) == (0, 0):
        return allowed
    return sorted(allowed, key=lambda python: _lacking(dependencies, python))


def forbidden_by(dependencies: Dependencies, python: str) -> Need | None:
    """Returns a limit that no patch release of this Python meets."""
    for limit in dependencies.python:
        patches = (f"{python}.0", f"{python}.99", *re.findall(rf"\b{re.escape(python)}\.\d+", limit.specifier))
        if limit.specifier and not any(satisfies(patch, limit.specifier) for patch in patches):
            return limit
    return None


def _lacking(dependencies: Dependencies, python: str) -> tuple[int, int]:
    """Returns how many packages cannot be installed with this Python, and how many more only by compiling them."""
    if not dependencies.pins:
        from gpurig.spec.dependencies.reading import pythons_of_wheel

        wheels = [pythons_of_wheel(need.url) for need in needs_for(dependencies, python) if need.url]
        return sum(bool(pythons) and python not in pythons for pythons in wheels), 0
    lacking = [pin for pin in pins_for(dependencies, python).values() if python not in pin.wheels]
    return sum(not pin.has_source for pin in lacking), sum(bool(pin.wheels) for pin in lacking)
