"""Makes a lock. This is the only part of planning that asks the package indexes."""

import pickle
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

from gpurig.base.problems import Problem, Refused, refuse
from gpurig.base.secret import is_marker, make_redactor, make_replacer
from gpurig.plan import Recipe, SoftwarePlan
from gpurig.plan.facts import Facts
from gpurig.plan.lock import Lock, machine_request, software_request
from gpurig.planner import draft_plan
from gpurig.planner.archive_pin import sha256_at
from gpurig.planner.gpus.locking import lock_choice
from gpurig.planner.held_versions import kept_software, lacks_pins, unsettled, with_earlier_pins
from gpurig.planner.installers import elixir
from gpurig.planner.installers.common import SoftwareRequest
from gpurig.planner.installers.python import own_environments
from gpurig.planner.installers.ray_environments import ADDED_TO
from gpurig.planner.packages.indexes import conda_pins, pypi_pins
from gpurig.planner.packages.settle import Search
from gpurig.planner.pypi import broken_limit, with_limits
from gpurig.planner.tested import bases_first, glibc_of, with_tested_pins
from gpurig.spec import Spec
from gpurig.spec.environments import Resolved
from gpurig.spec.gpus import GpuChoice
from gpurig.spec.mirrors import Mirrors


class Locked(NamedTuple):
    lock: Lock
    # What the user should know about the packages that were resolved.
    problems: list[Problem]


def make_lock(
    stack: str,
    spec: Spec,
    facts: Facts,
    before: Lock | None,
    newest: bool = False,
    installed: Collection[str] = (),
    reveal: Callable[[], Mapping[str, str]] = dict,
    keeps_toolkits: bool = False,
) -> Locked:
    """Returns a lock. The half of an earlier lock that still fits is kept, so a larger machine changes no version.

    Other steps get the tested packages, if any, unless `newest` is set. A step that is `installed` without pins gets
    none, since pins could change its versions. `reveal` returns the secrets, in case a mirror's address is one.
    With `keeps_toolkits`, an edit of packages leaves the driver and the toolkits as they are.
    """
    facts = facts._replace(driver=before.driver) if before else facts
    if isinstance(spec.machine.gpu, GpuChoice):

        def lock_one(plain: Spec) -> Locked:
            return make_lock(stack, plain, facts, before, newest, installed, reveal, keeps_toolkits)

        return Locked(*lock_choice(stack, spec, facts, before, lock_one))
    is_same_machine = before and before.machine_request == machine_request(spec)
    placed = (
        spec.model_copy(update={"machine": before.machine_for(spec.machine, facts)})
        if before and is_same_machine
        else spec
    )
    # A lock whose software still fits may lack the recipe of an environment that was edited.
    same = before.software if before and before.software_request == software_request(spec, before.software) else None
    if before and keeps_toolkits:
        same = kept_software(before, spec)
    plan, earlier = draft_plan(stack, placed, facts), before.software.recipes if before else {}
    held = Lock.of(placed, plan.machine.type, plan.machine.zone, same) if same else None
    glibc = glibc_of(plan.machine.os, facts.host)
    # The driver stays a branch unless the stack names a build: apt holds it, and a new pin would reinstall it.
    indexes = _Indexes(glibc, spec.mirrors, reveal)
    resolved, problems = indexes.settled(stack, placed, facts, held, earlier)
    if resolved or held:
        plan = draft_plan(stack, placed.with_resolved(resolved), facts, held)
    software, keys = plan.software, [one.key for one in own_environments(spec)]
    problems += [
        replace(one, severity="warning") if one.severity == "error" else one
        for one in (*plan.problems, *plan.unbuildable)
        if one.path in keys
    ]

    def pin(recipe: Recipe, done: Mapping[str, Recipe]) -> Recipe:
        return indexes.pinned(recipe if newest else with_tested_pins(recipe, done, spec.mirrors, glibc), done)

    kept = {name: recipe for name, recipe in earlier.items() if name in installed or not lacks_pins(recipe)}
    software = with_earlier_pins(software, kept, pin)
    software = elixir.with_xla_pinned(SoftwareRequest(spec, plan.machine, software), indexes.sha256_at)
    return Locked(Lock.of(spec, plan.machine.type, plan.machine.zone, software), problems)


def with_xla_pinned(request: SoftwareRequest, reveal: Callable[[], Mapping[str, str]]) -> SoftwarePlan:
    return elixir.with_xla_pinned(request, _Indexes("", request.spec.mirrors, reveal).sha256_at)


@dataclass
class _Indexes:
    glibc: str
    # Secret addresses in these are still markers.
    mirrors: Mirrors
    reveal: Callable[[], Mapping[str, str]]
    # By environment's name, the versions that `settled` found. From these, the resolver need not search again.
    _found: dict[str | None, Mapping[str, str]] = field(default_factory=dict)

    @cached_property
    def _secrets(self) -> Mapping[str, str]:
        return self.reveal()

    def _usable(self, recipe: Recipe) -> Mirrors | None:
        """Returns the mirrors, with the addresses that the recipe needs; None if one of those is not available."""
        used = {"conda": recipe.conda, "pypi": recipe.pypi, "pytorch": recipe.torch_backend}
        hidden = {key: mirror for key, mirror in self.mirrors if used.get(key) and is_marker(mirror or "")}
        if any(marker not in self._secrets for marker in hidden.values()):
            return None
        return self.mirrors.model_copy(update={key: self._secrets[marker] for key, marker in hidden.items()})

    def _hiding(self, usable: Mirrors) -> AbstractContextManager[None]:
        return _hiding_secrets([address for key, address in usable if address != getattr(self.mirrors, key)])

    def settled(
        self, stack: str, spec: Spec, facts: Facts, held: Lock | None, earlier: Mapping[str, Recipe]
    ) -> tuple[dict[str, Resolved], list[Problem]]:
        """Returns what the user's packages resolve to, by step. Raises Refused if that cannot run on the machine."""
        resolved: dict[str, Resolved] = {}
        problems: list[Problem] = []

        def replan(step: str, found: Resolved) -> SoftwarePlan:
            return draft_plan(stack, spec.with_resolved(resolved | {step: found}), facts, held).software

        for environment in unsettled(spec, held):
            step, software = environment.step, replan(environment.step, Resolved({}))
            if (recipe := software.recipes.get(step)) and (mirrors := self._usable(recipe)):
                search = Search(environment, mirrors, self.glibc, earlier[step].pypi_pins if step in earlier else ())
                with self._hiding(mirrors):
                    resolved[step], warnings, others = search.settle(software, partial(replan, step))
                self._found[recipe.parameters["NAME"]] = others
                replan(step, resolved[step])
                problems += warnings
        return resolved, problems

    def pinned(self, recipe: Recipe, others: Mapping[str, Recipe]) -> Recipe:
        """Returns the recipe with pins, or unchanged if it needs a mirror whose secret address is not available."""
        if not lacks_pins(recipe) or not (mirrors := self._usable(recipe)):
            return recipe
        with self._hiding(mirrors):
            return resolve_pins(recipe, others, self.glibc, mirrors, self._found.get(recipe.parameters.get("NAME")))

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


def resolve_pins(
    recipe: Recipe,
    others: Mapping[str, Recipe],
    glibc: str,
    mirrors: Mirrors,
    preferred: Mapping[str, str] | None = None,
) -> Recipe:
    """Returns the recipe with its missing pins resolved. `others` holds the environment that it is added to."""
    if recipe.conda and not recipe.conda_pins:
        cuda = recipe.parameters.get("CONDA_CUDA", "")
        recipe = replace(recipe, conda_pins=conda_pins(recipe.conda, glibc, mirrors.conda, recipe.channels, cuda))
    if recipe.pypi and not recipe.pypi_pins:
        base = recipe.parameters.get(ADDED_TO)
        wanted = _constrained_by(others[base], recipe) if base else recipe
        pins = pypi_pins(wanted, mirrors, glibc, preferred)
        if broken_limit(pins):
            # The package that needs the limit came in through another.
            pins = pypi_pins(with_limits(wanted, pins), mirrors, glibc, preferred)
        torch = next((pin.split()[0] for pin in pins if pin.startswith("torch==")), "")
        if torch and mirrors.pytorch and recipe.torch_backend and not torch.endswith(f"+{recipe.torch_backend}"):
            message = f"The mirror has no {torch}+{recipe.torch_backend}, and the wheel on PyPI is for another CUDA."
            raise refuse(
                "incompatible", "mirrors.pytorch", message, "Add that wheel to the mirror, or remove this key."
            )
        # Conda may have supplied every package.
        recipe = replace(recipe, pypi=recipe.pypi if pins else (), pypi_pins=pins)
    return recipe


def _constrained_by(environment: Recipe, addition: Recipe) -> Recipe:
    """Returns `addition` constrained to the environment's versions, even where it asks for another version."""
    theirs = {pin.partition("==")[0]: pin.split()[0] for pin in environment.pypi_pins if " @ " not in pin}
    ours = {constraint.partition("==")[0]: constraint for constraint in addition.constraints}
    return replace(addition, constraints=tuple((ours | theirs).values()))


def _pinned_steps(lock: Lock, names: list[str], indexes: _Indexes) -> Lock:
    recipes = dict(lock.software.recipes)
    for name, recipe in bases_first(recipes):
        recipes[name] = indexes.pinned(recipe, recipes) if name in names else recipe
    return lock.model_copy(update={"software": replace(lock.software, recipes=recipes)})


def _main() -> None:
    """Does for the Pulumi program, which has no lock file, what `make_lock` does. Both ends of the pipe are gpurig."""
    task, glibc, spec, arguments = pickle.load(sys.stdin.buffer)
    indexes = _Indexes(glibc, spec.mirrors, lambda: {marker: one.text for marker, one in spec.marked_secrets.items()})
    answer: object
    try:
        answer = indexes.settled(*arguments) if task == "settle" else _pinned_steps(arguments[0], arguments[1], indexes)
    except Refused as refused:
        answer = list(refused.problems)
    sys.stdout.buffer.write(pickle.dumps(answer))
    sys.stdout.flush()


if __name__ == "__main__":
    _main()
