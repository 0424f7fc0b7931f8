"""Writes Poetry's own form of a dependency, with its carets and its keys, as PEP 508 does."""

import re
from typing import Any


def poetry_requirement(name: str, wanted: Any) -> str:
    entry = wanted if isinstance(wanted, dict) else {"version": wanted}
    pythons = [" and ".join(map(_python_marker, one.split(","))) for one in _ranges(entry.get("python", "*")) if one]
    platform = entry.get("platform") and f"sys_platform == '{entry['platform']}'"
    markers = " and ".join(f"({one})" for one in (entry.get("markers"), platform, " or ".join(pythons)) if one)
    extras = f"[{','.join(entry['extras'])}]" if entry.get("extras") else ""
    # PEP 508 has no alternative ranges, so only the last, which is the newest, is kept.
    return f"{name}{extras}{_ranges(entry.get('version', '*'))[-1]}" + (f"; {markers}" if markers else "")


def _ranges(constraint: str) -> list[str]:
    # Poetry's Factory does all of this, but its import alone takes a quarter of a plan's time.
    from poetry.core.constraints.version import parse_constraint

    ranges = (one.strip() for one in str(parse_constraint(constraint)).split("||"))
    return ["" if one == "*" else f"=={one}" if one[0].isdigit() else one for one in ranges]


def _python_marker(specifier: str) -> str:
    operator, version = re.split(r"(?=\d)", specifier, maxsplit=1)
    return f"python{'_full' * (version.count('.') > 1)}_version {operator} '{version}'"
