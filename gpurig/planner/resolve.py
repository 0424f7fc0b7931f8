"""Makes a lock. This is the only part of planning that asks the package indexes."""

import asyncio
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import rattler
from uv import find_uv_bin

from gpurig.base.problems import Refused, refuse
from gpurig.base.secret import is_marker, make_redactor, make_replacer
from gpurig.plan import Recipe, SoftwarePlan
from gpurig.plan.facts import Facts
from gpurig.plan.lock import Lock, machine_request, software_request
from gpurig.planner import draft_plan
from gpurig.planner.archive_pin import sha256_at
from gpurig.planner.held_versions import lacks_pins, with_earlier_pins
from gpurig.planner.installers import elixir
from gpurig.planner.installers.common import SoftwareRequest
from gpurig.planner.installers.ray_environments import ADDED_TO
from gpurig.planner.pypi import broken_limit, torch_index, with_limits
from gpurig.planner.recipes import with_recipes
from gpurig.planner.tested import bases_first, glibc_of, with_tested_pins
from gpurig.spec import Spec
from gpurig.spec.mirrors import Mirrors

# Debian 12's Python, which installs the wheels that hold only libraries.
_TOOLS_PYTHON = "3.11"


def make_lock(
    stack: str,
    spec: Spec,
    facts: Facts,
    before: Lock | None,
    newest: bool = False,
    installed: Collection[str] = (),
    reveal: Callable[[], Mapping[str, str]] = dict,
) -> Lock:
    """Returns a lock. The half of an earlier lock that still fits is kept, so a larger machine changes no version.

    Other steps get the tested packages, if any, unless `newest` is set. A step that is `installed` without pins gets
    none, since pins could change its versions. `reveal` returns the secrets, in case a mirror's address is one.
    """
    if before and before.machine_request == machine_request(spec):
        plan = draft_plan(stack, spec.model_copy(update={"machine": before.machine_for(spec.machine, facts)}), facts)
    else:
        plan = draft_plan(stack, spec, facts)
    software = plan.software
    if before and before.software_request == software_request(spec):
        software = with_recipes(SoftwareRequest(spec, plan.machine, before.software, facts.host))
    glibc, earlier = glibc_of(plan.machine.os, facts.host), before.software.recipes if before else {}
    # The driver stays a branch unless the stack names a build: apt holds it, and a new pin would reinstall it.
    indexes = _Indexes(glibc, spec.mirrors, reveal)

    def pin(recipe: Recipe, done: Mapping[str, Recipe]) -> Recipe:
        return indexes.pinned(recipe if newest else with_tested_pins(recipe, done, spec.mirrors, glibc), done)

    kept = {name: recipe for name, recipe in earlier.items() if name in installed or not lacks_pins(recipe)}
    software = with_earlier_pins(software, kept, pin)
    return Lock(
        machine_request=machine_request(spec),
        software_request=software_request(spec),
        type=plan.machine.type,
        zone=plan.machine.zone,
        software=elixir.with_xla_pinned(SoftwareRequest(spec, plan.machine, software), indexes.sha256_at),
    )


def with_xla_pinned(request: SoftwareRequest, reveal: Callable[[], Mapping[str, str]]) -> SoftwarePlan:
    return elixir.with_xla_pinned(request, _Indexes("", request.spec.mirrors, reveal).sha256_at)


@dataclass
class _Indexes:
    glibc: str
    # Secret addresses in these are still markers.
    mirrors: Mirrors
    reveal: Callable[[], Mapping[str, str]]

    @cached_property
    def _secrets(self) -> Mapping[str, str]:
        return self.reveal()

    def pinned(self, recipe: Recipe, others: Mapping[str, Recipe]) -> Recipe:
        """Returns the recipe with pins, or unchanged if it needs a mirror whose secret address is not available."""
        used = {"conda": recipe.conda, "pypi": recipe.pypi, "pytorch": recipe.torch_backend}
        hidden = {key: mirror for key, mirror in self.mirrors if used.get(key) and is_marker(mirror or "")}
        if not lacks_pins(recipe) or any(marker not in self._secrets for marker in hidden.values()):
            return recipe
        addresses = {key: self._secrets[marker] for key, marker in hidden.items()}
        with _hiding_secrets(addresses.values()):
            return resolve_pins(recipe, others, self.glibc, self.mirrors.model_copy(update=addresses))

    def sha256_at(self, url: str) -> str:
        if not is_marker(url):
            return sha256_at(url)
        if is_marker(address := make_replacer(self._secrets)(url)):
            message = "XLA must be downloaded from this secret address."
            raise refuse("credentials", "mirrors.github", message, "No lock was written.")
        with _hiding_secrets(self._secrets.values()):
            return sha256_at(address)


@contextmanager
def _hiding_secrets(secrets: Iterable[str]) -> Iterator[None]:
    try:
        yield
    except Refused as refused:
        hide = make_redactor(secrets)
        raise Refused(replace(one, message=hide(one.message)) for one in refused.problems) from None


def resolve_pins(recipe: Recipe, others: Mapping[str, Recipe], glibc: str, mirrors: Mirrors) -> Recipe:
    """Returns the recipe with its missing pins resolved. `others` holds the environment that it is added to."""
    if recipe.conda and not recipe.conda_pins:
        recipe = replace(recipe, conda_pins=conda_pins(recipe.conda, glibc, mirrors.conda))
    if recipe.pypi and not recipe.pypi_pins:
        base = recipe.parameters.get(ADDED_TO)
        wanted = _constrained_by(others[base], recipe) if base else recipe
        pins = pypi_pins(wanted, mirrors)
        if broken_limit(pins):
            # The package that needs the limit came in through another.
            pins = pypi_pins(with_limits(wanted, pins), mirrors)
        recipe = replace(recipe, pypi_pins=pins)
    return recipe


def _constrained_by(environment: Recipe, addition: Recipe) -> Recipe:
    """Returns `addition` constrained to the environment's versions, even where it asks for another version."""
    theirs = {pin.partition("==")[0]: pin.split()[0] for pin in environment.pypi_pins}
    ours = {constraint.partition("==")[0]: constraint for constraint in addition.constraints}
    return replace(addition, constraints=tuple((ours | theirs).values()))


def conda_pins(specs: tuple[str, ...], glibc: str, mirror: str | None) -> tuple[str, ...]:
    system = [
        rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0"))
        for name, version in (("__unix", "0"), ("__linux", "6.1"), ("__glibc", glibc))
    ]
    try:
        channels = [mirror or "conda-forge"]
        solving = rattler.solve(channels, specs, platforms=["linux-64", "noarch"], virtual_packages=system)
        records = asyncio.run(solving)
    except Exception as error:  # rattler's errors share no base class
        raise _resolve_error("mirrors.conda", specs, str(error).strip()) from None
    if bare := [record.file_name for record in records if not record.sha256]:
        message = f"The channel gives no SHA-256 for {bare[0]}."
        raise refuse("download-failed", "mirrors.conda", message, "No lock was written.")
    return tuple(sorted(f"{r.name.normalized} {r.version} {r.build} {(r.sha256 or b'').hex()}" for r in records))


def pypi_pins(recipe: Recipe, mirrors: Mirrors) -> tuple[str, ...]:
    return tuple(re.sub(r" *\\\n *", " ", uv_compile(recipe, mirrors)).splitlines())


def uv_compile(recipe: Recipe, mirrors: Mirrors, *options: str) -> str:
    wanted, python = recipe.pypi, recipe.python
    command = [find_uv_bin(), "--no-config", "--no-python-downloads", "pip", "compile", "-", "--quiet"]
    command += ["--generate-hashes", "--no-header", "--no-annotate", *options]
    # uv names only some glibc versions, and every system that the steps support has this one.
    command += ["--python-platform=x86_64-manylinux_2_28", f"--python-version={python or _TOOLS_PYTHON}"]
    command += [] if python else ["--no-deps"]
    # An address may hold a token, so it is not passed as an argument.
    environment = os.environ | ({"UV_DEFAULT_INDEX": mirrors.pypi} if mirrors.pypi else {})
    if (backend := recipe.torch_backend) and (index := torch_index(backend, mirrors)):
        environment["UV_INDEX"] = f"{index}/{backend}"
    elif backend:
        command.append(f"--torch-backend={backend}")
    with tempfile.TemporaryDirectory(prefix="gpurig-") as folder:
        Path(folder, "constraints.txt").write_text("\n".join(recipe.constraints), encoding="utf-8")
        command += ["--constraints", str(Path(folder, "constraints.txt"))]
        done = subprocess.run(
            command, input="\n".join(wanted), env=environment, capture_output=True, encoding="utf-8", check=False
        )
    if done.returncode != 0:
        raise _resolve_error("mirrors.pypi", wanted, " ".join(done.stderr.split()))
    return done.stdout


def _resolve_error(key: str, wanted: Iterable[str], cause: str) -> Refused:
    return refuse("download-failed", key, f"Could not resolve {' '.join(wanted)}: {cause}", "No lock was written.")


def _main() -> None:
    """Pins the steps named on stdin and prints the lock. The Pulumi program runs this when there is no lock file."""
    order = json.load(sys.stdin)
    lock = Lock.model_validate(order["lock"])
    indexes = _Indexes(order["glibc"], Mirrors.model_construct(**order["mirrors"]), lambda: order["secrets"])
    recipes = dict(lock.software.recipes)
    try:
        for name, recipe in bases_first(recipes):
            recipes[name] = indexes.pinned(recipe, recipes) if name in order["names"] else recipe
    except Refused as refused:
        sys.exit(" ".join(refused.problems[0].message.split()))
    print(lock.model_copy(update={"software": replace(lock.software, recipes=recipes)}).model_dump_json(), flush=True)


if __name__ == "__main__":
    _main()
