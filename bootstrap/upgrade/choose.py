"""Which kernel and driver come next, from what apt prints. Nothing here runs a program."""

import re
from collections.abc import Iterable

from .record import Changes, Pair

# By package, the versions to which apt would move it, the best first.
Offers = dict[str, list[str]]
DRIVER_NAME = re.compile(r"nvidia|cuda|^libnv")
_FABRIC_NAME = re.compile(r"fabricmanager|fmdrv|nscq")
# Backports and the like, which apt takes only when asked.
_NOT_AUTOMATIC = 100


def numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


def build_of(version: str) -> str:
    """580.126.20 in 1:580.126.20-0ubuntu1"""
    return re.split(r"[-+~]", version.split(":")[-1])[0]


def parse_offers(policy: str) -> Offers:
    """From `apt-cache policy`, which lists the newest first. The installed version counts, and none below it."""
    offers = {}
    for name, table in re.findall(r"^(\S+):\n((?: .*\n?)*)", policy, re.MULTILINE):
        found = []
        for mark, version, priority in re.findall(r"^ (\*\*\*|   ) (\S+) (-?\d+)", table, re.MULTILINE):
            if mark == "***" or int(priority) > _NOT_AUTOMATIC:
                found.append((version, int(priority)))
            if mark == "***":
                break
        offers[name] = [version for version, _ in sorted(found, key=lambda offer: -offer[1])]
    return offers


def parse_changes(simulation: str) -> Changes:
    found = re.findall(r"^(?:Inst|Remv) (\S+)(?: \[(\S+)\])?(?: \((\S+))?", simulation, re.MULTILINE)
    return {name: (before or None, after or None) for name, before, after in found}


def following(installed: dict[str, str], driver: str) -> list[str]:
    """The packages that move with the driver. One with the build in its name has a successor of another name."""
    return [
        name
        for name, version in installed.items()
        if DRIVER_NAME.search(name) and build_of(version) == driver and driver not in name
    ]


def builds_within(wanted: str, versions: Iterable[str]) -> set[str]:
    return {build for build in map(build_of, versions) if f"{build}.".startswith(f"{wanted}.")}


def choose_driver(offers: Offers, named: list[str], wanted: str, present: str) -> tuple[str, list[str]]:
    """The newest build that the recipe's packages and Fabric Manager all have, and a warning if one of them lags."""
    needed = {
        name: builds_within(wanted, versions)
        for name, versions in offers.items()
        if name in named or _FABRIC_NAME.search(name)
    }
    builds = {present}.union(*needed.values())
    chosen = max((b for b in builds if b == present or all(b in has for has in needed.values())), key=numbers)
    newest = max(builds, key=numbers)
    lagging = ", ".join(sorted(name for name, has in needed.items() if newest not in has))
    return chosen, [f"Driver {newest} is out, but not yet as {lagging}."] if newest != chosen else []


def needed_build(description: str) -> str | None:
    """From `apt-cache show` of a signed module: the build of the driver that it was made from."""
    found = re.search(r"^Depends:.* nvidia-kernel-common-\S+ \(>= (\S+)\)", description, re.MULTILINE)
    return build_of(found[1]) if found else None


def choose_signed(
    builds: dict[str, str | None], offers: Offers, named: list[str], present: Pair, newest: Pair
) -> tuple[Pair, list[str]]:
    """The first kernel in `builds` whose module's driver can be had, and a warning if that is not the newest pair."""
    pairs = (Pair(kernel, build) for kernel, build in builds.items() if build)
    chosen = next(
        (pair for pair in pairs if choose_driver(offers, named, pair.driver, present.driver)[0] == pair.driver), present
    )
    return chosen, [f"There is no signed module yet for {newest}."] if chosen != newest else []


def driver_requests(offers: Offers, installed: dict[str, str], build: str) -> list[str]:
    best = {name: next((v for v in versions if build_of(v) == build), None) for name, versions in offers.items()}
    return [f"{name}={version}" for name, version in best.items() if version and version != installed[name]]


def newest_kernel(changes: Changes, present: str) -> str:
    images = (re.fullmatch(r"linux-image-(\d+\.\d+\.\d.*?)(?:-unsigned|-dbg)?", name) for name in changes)
    return max([present, *(image[1] for image in images if image)], key=numbers)


def counterparts(installed: Iterable[str], old: str, new: str) -> list[str]:
    """Headers and extra modules are often installed for one kernel, with no metapackage to bring the next."""
    return [name.replace(old, new) for name in installed if name.startswith("linux-") and name.endswith(f"-{old}")]
