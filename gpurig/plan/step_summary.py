"""What Pulumi's diff shows of a step: its versions, its parameters, and short hashes of its scripts."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from gpurig.plan import Step
from gpurig.plan.payload import digest, scripts_hash

_PACKAGE_LISTS = ("CONDA", "PYPI")
# The packages are shown one by one, and a prefix only repeats the versions.
_LEFT_OUT = (*_PACKAGE_LISTS, *(f"{kind}_PINS" for kind in _PACKAGE_LISTS), "MIX_PACKAGES", "PREFIX")
_MOST_CHARACTERS, _MOST_LINES = 160, 20


def summary(step: Step, steps: Sequence[Step], late: Collection[str]) -> dict[str, Any]:
    """Returns the summary. It leaves out the `late` parameters, which would make all of it unknown in a preview."""
    given = {key: value for key, value in step.parameters.items() if value and key not in late}
    lists = [*(given.get(kind, "") for kind in _PACKAGE_LISTS), *given.get("MIX_PACKAGES", "").split()]
    asked = package_versions("\n".join(lists))
    pins = "\n".join(given.get(f"{kind}_PINS", "") for kind in _PACKAGE_LISTS)
    pinned = package_versions(pins)
    bases = ((one.name, one.parameters.get("VERSION")) for one in steps if one.name in step.built_on)
    shown: dict[str, Any] = {key: _shortened(value) for key, value in given.items() if key not in _LEFT_OUT}
    shown |= {
        "builtOn": {name: version for name, version in bases if version},
        "packages": {name: pinned.get(name) or version or "any" for name, version in asked.items()},
        "pins": pinned.keys() - asked.keys() and f"{len(pinned)} packages, {digest(pins)[:8]}",
        "files": {name: digest(text)[:8] for name, text in step.texts.items()},
        "scripts": scripts_hash(step)[:8],
    }
    return {key: value for key, value in shown.items() if value}


def package_versions(lines: str) -> dict[str, str]:
    """Returns package versions from lines such as `numpy>=2`, `numpy==2.1 --hash=…` and `numpy 2.1 BUILD HASH`."""
    return dict(re.findall(r"^([\w.\[\],-]+) *=*([<>~!=]*[0-9][\w.*+!,<>=~-]*)?", lines, re.MULTILINE))


def _shortened(value: str) -> str | list[str]:
    lines = [line if len(line) <= _MOST_CHARACTERS else line[:_MOST_CHARACTERS] + "…" for line in value.splitlines()]
    more = [f"… and {len(lines) - _MOST_LINES} more lines"] * (len(lines) > _MOST_LINES)
    return lines[0] if len(lines) == 1 else [*lines[:_MOST_LINES], *more]
