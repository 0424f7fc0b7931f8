"""Lets the user's packages choose their framework and Python, and has the planner judge what they chose."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from typing import NamedTuple

from packaging.version import Version

from gpurig.base.problems import Problem, Refused
from gpurig.base.versions import parts, pin_to, satisfies
from gpurig.catalog import catalog
from gpurig.catalog.libraries import libraries
from gpurig.plan import EnvironmentPlan, Recipe, SoftwarePlan
from gpurig.planner.contents import contents_of, for_pypi
from gpurig.planner.contents.items import needs_for, origin_of, part_of
from gpurig.planner.installers.own_steps import compiled_in, no_wheels_warning
from gpurig.planner.packages.indexes import Resolution, conda_pins, resolve_pypi
from gpurig.planner.packages.pythons import pythons_of
from gpurig.planner.pypi import package_name, with_limits
from gpurig.spec.dependencies import Pin
from gpurig.spec.environments import PythonEnvironment, Resolved
from gpurig.spec.mirrors import Mirrors

# A release is far below another if its major version differs, or if it is this many minor versions behind.
_FAR = 5
_PYTHONS_TRIED = 3
# Plans again, given what is known of one environment. It raises Refused if that cannot run on the machine.
Replan = Callable[[Resolved], SoftwarePlan]
IsUsable = Callable[[str], bool]


class Settled(NamedTuple):
    resolved: Resolved
    warnings: list[Problem]
    # The versions of the packages that the planner does not choose.
    others: dict[str, str]


@dataclass
class Search:
    """The search for one environment's packages."""

    environment: PythonEnvironment
    mirrors: Mirrors
    glibc: str
    # The pins that the environment had before. Its frameworks and libraries keep those versions if they can.
    earlier: tuple[str, ...] = ()

    def settle(self, software: SoftwarePlan, replan: Replan) -> Settled:
        """Returns what the packages resolve to, below the newest frameworks that the machine can run."""
        named = [self.environment.framework] if self.environment.framework else []
        recipe, found = self._best(software, self._python_check(named, replan))
        resolved = self._summary(recipe, found)
        if resolved.versions.keys() - contents_of(self.environment, str(recipe.python)).keys():
            # Only now is it known that the machine limits these.
            software = replan(Resolved(dict.fromkeys(resolved.versions, "")))
            limits = self._ceilings(software.environments[self.environment.step])
            is_usable = self._python_check(resolved.versions, replan)
            versions = {name: version.partition("+")[0] for name, version in resolved.versions.items()}
            if not is_usable(str(recipe.python)) or not all(
                satisfies(versions.get(name, "0"), one) for name, one in limits.items()
            ):
                recipe, found = self._best(software, is_usable)
                resolved = self._summary(recipe, found)
        others = {pin.name: pin.version for pin in found.pins if not (pin.url or part_of(pin.name))}
        return Settled(resolved, self._warnings(recipe, found), others)

    def _python_check(self, held: Iterable[str], replan: Replan) -> IsUsable:
        """Returns a test of whether a Python has a framework for this machine. An old one may have only more wheels."""
        allowed, versions = pythons_of(self.environment), dict.fromkeys(held, "")

        # Each answer takes a whole plan, and the first Python is usually the only one that is needed.
        @cache
        def is_usable(python: str) -> bool:
            with suppress(Refused):
                return python in allowed and bool(replan(Resolved(versions, python)))
            return False

        return is_usable

    def _best(self, software: SoftwarePlan, is_usable: IsUsable) -> tuple[Recipe, Resolution]:
        """Returns the resolution for the Python that has the most wheels."""
        planned, chosen = software.recipes[self.environment.step], software.environments.get(self.environment.step)
        pythons = [str(planned.python), *pythons_of(self.environment)]
        ceilings, failures = self._ceilings(chosen) if chosen else {}, []
        exact = [
            need.text
            for need in self.environment.dependencies.needs
            if re.fullmatch(r"==[^,+]*", need.specifier) and not need.url
        ]
        for python in islice(self._by_wheels(planned, exact, pythons, is_usable), _PYTHONS_TRIED):
            try:
                recipe, found = self._resolve(planned, python, ceilings)
            except Refused as refused:
                failures.append(refused)
                continue
            lacking = [f"{pin.name}=={pin.version}" for pin in _without_wheel(found, python) if not pin.url]
            with suppress(Refused):
                if (better := next(self._by_wheels(planned, lacking, [python, *pythons], is_usable))) != python:
                    other = self._resolve(planned, better, ceilings)
                    return (
                        other
                        if len(_without_wheel(other[1], better)) < len(_without_wheel(found, python))
                        else (recipe, found)
                    )
            return recipe, found
        with suppress(Refused):
            # If the packages need more than the machine can run, the planner says why better than the resolver.
            if ceilings and failures[0].problems[0].code == "incompatible":
                return self._resolve(planned, pythons[0], {})
        raise Refused(map(self._placed, failures[0].problems))

    def _by_wheels(
        self, planned: Recipe, requirements: list[str], pythons: list[str], is_usable: IsUsable
    ) -> Iterator[str]:
        """Yields the usable Pythons, starting with those for which the fewest of these packages lack a wheel."""

        def usable(some: Iterable[str]) -> Iterator[str]:
            return (python for python in some if python == planned.python or is_usable(python))

        lacking = dict.fromkeys(pythons, len(requirements) + 1)
        for python in usable(lacking) if requirements and len(lacking) > 1 else ():
            with suppress(Refused):
                alone = replace(planned, pypi=tuple(requirements), python=python, constraints=(), torch_backend=None)
                lacking[python] = len(_without_wheel(resolve_pypi(alone, self.mirrors, self.glibc, alone=True), python))
            if not lacking[python]:
                break
        return usable(sorted(lacking, key=lacking.__getitem__))

    def _ceilings(self, chosen: EnvironmentPlan) -> dict[str, str]:
        older = {name: version for name, version in chosen.libraries.items() if version != libraries()[name].newest}
        frameworks = {name: version for name, version in chosen.frameworks.items() if len(parts(version)) > 2}
        items = contents_of(self.environment, chosen.python)
        limits = {name: f"<={version}" for name, version in (frameworks | older).items() if name != "triton"}
        return {
            name: limit
            for name, limit in limits.items()
            if not (name in items and (items[name].exact or items[name].is_unreleased))
        }

    def _resolve(self, planned: Recipe, python: str, ceilings: Mapping[str, str]) -> tuple[Recipe, Resolution]:
        """Resolves the user's own lines. The framework comes last, so that the resolver lets the others choose."""
        environment, items = self.environment, contents_of(self.environment, python)
        packages = {name: wheel.package for name, wheel in catalog().wheels.items()} | {
            name: item.package for name, item in items.items()
        }
        wanted = [
            need.text
            for need in sorted(
                for_pypi(environment.dependencies, items), key=lambda need: part_of(need.name) in catalog().wheels
            )
        ]
        if name := environment.framework:
            version = getattr(environment.section, "version", "latest")
            wanted.append(packages[name] + ("" if version == "latest" else pin_to(version)))
        limits = [
            f"{packages.get(name, name)}{limit}"
            for name, limit in ceilings.items()
            if not (name in items and items[name].from_conda)
        ]
        is_labelled = any("+" in need.specifier and not need.url for need in environment.dependencies.needs)
        recipe = replace(
            planned,
            conda=tuple(f"python={python}" if spec == f"python={planned.python}" else spec for spec in planned.conda),
            pypi=tuple(wanted),
            python=python,
            constraints=(*limits, *(need.text for need in environment.dependencies.constraints)),
            torch_backend=planned.torch_backend if is_labelled else None,
        )
        if recipe.channels:
            cuda = recipe.parameters["CONDA_CUDA"]
            recipe = replace(
                recipe, conda_pins=conda_pins(recipe.conda, self.glibc, self.mirrors.conda, recipe.channels, cuda)
            )
        pinned = (re.match(r"([\w.-]+)==([^\s+]+)", line) for line in self.earlier)
        preferred = {pin[1]: pin[2] for pin in pinned if pin and part_of(pin[1])}
        found = (
            resolve_pypi(with_limits(recipe, recipe.pypi), self.mirrors, self.glibc, preferred)
            if wanted
            else Resolution([])
        )
        return recipe, found

    def _summary(self, recipe: Recipe, found: Resolution) -> Resolved:
        versions, listed = {}, {need.name for need in self.environment.dependencies.needs}
        records = [pin.split() for pin in recipe.conda_pins]
        cuda = next(
            (f"cuda{version}" for name in catalog().pypi.conda_cuda for one, version, *_ in records if one == name), ""
        )
        for package, version, build, _ in records:
            # Conda's own solver fits the libraries to the framework.
            if (name := part_of(package, is_conda=True)) in catalog().wheels and name and package != "jax":
                versions[name] = f"{version}+conda.{'cpu' if 'cpu' in build else build if 'cu' in build else cuda}"
        for pin in found.pins:
            name = part_of(pin.name)
            if (
                name
                and pin.version != "0"
                and (name != "triton" or name in listed)
                and (pin.name != "jaxlib" or name not in versions)
            ):
                versions[name] = pin.version.partition("+")[0]
        return Resolved(
            versions, recipe.python, tuple(pin.name for pin in found.pins if pin.name in catalog().pypi.system)
        )

    def _warnings(self, recipe: Recipe, found: Resolution) -> list[Problem]:
        key, python, problems = self.environment.key, str(recipe.python), []
        versions = {pin.name: pin.version for pin in found.pins}
        # A framework's version is the plan's own choice, with its reason.
        loose = {
            need.name: need
            for need in needs_for(self.environment.dependencies, python)
            if need.name in versions and not need.url
        }
        loose = {
            name: need
            for name, need in loose.items()
            if part_of(name) not in catalog().wheels and not re.fullmatch(r"==[^*]*", need.specifier)
        }
        alone = replace(recipe, pypi=tuple(need.text for need in loose.values()), conda_pins=(), torch_backend=None)
        alone = replace(alone, constraints=tuple(need.text for need in self.environment.dependencies.constraints))
        for newest in resolve_pypi(alone, self.mirrors, self.glibc, alone=True).pins if loose else ():
            if newest.name in loose and _is_far_below(versions[newest.name], newest.version):
                need, ours = loose[newest.name], versions[newest.name]
                message = f"{origin_of(need)}, which resolves to {ours}; the newest is {newest.version}."
                fix = f"Pin {need.name}=={ours} to accept that, or =={newest.version} to see what holds it back."
                problems.append(Problem("warning", "limitation", key, message, fix))
        # The plan has a warning of its own for each of those that take long.
        known = compiled_in(replace(recipe, pypi=tuple(versions)))
        if sources := [
            f"{pin.name} {pin.version}"
            for pin in _without_wheel(found, python)
            if not pin.url and pin.name not in known
        ]:
            problems.append(no_wheels_warning(key, sources))
        if found.opaque:
            message = f"These need torch to list their own requirements, so none are locked: {', '.join(found.opaque)}."
            problems.append(Problem("warning", "limitation", key, message, "List any that they need yourself."))
        return problems

    def _placed(self, problem: Problem) -> Problem:
        """Returns the resolver's problem with the lines that it is about."""
        if problem.code != "incompatible":
            return problem
        dependencies, words = self.environment.dependencies, set(map(package_name, problem.message.split()))
        named = [
            need
            for need in (*dependencies.needs, *dependencies.constraints, *dependencies.conda)
            if need.name in words - {"python"}
        ]
        places = "; ".join(f"{need.text} ({need.where or 'in the stack'})" for need in named[:5])
        return replace(
            problem, path=self.environment.key, fix=f"Change one of these: {places}." if places else problem.fix
        )


def _without_wheel(found: Resolution, python: str) -> list[Pin]:
    return [pin for pin in found.pins if python not in pin.wheels]


def _is_far_below(version: str, newest: str) -> bool:
    ours, theirs = Version(version), Version(newest)
    return ours.major < theirs.major or (ours.major == theirs.major and theirs.minor - ours.minor >= _FAR)
