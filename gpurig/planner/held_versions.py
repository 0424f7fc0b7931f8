"""What a deployment was last planned with. The program keeps it in the state, where it stands in for a missing lock."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from gpurig.base.problems import Refused, refuse
from gpurig.clouds import cloud_named, providers
from gpurig.plan import Recipe, SoftwarePlan
from gpurig.plan.chosen_gpu import as_planned, taking, with_gpu
from gpurig.plan.facts import Facts
from gpurig.plan.gke import COMPONENT_TYPE
from gpurig.plan.lock import Lock, machine_request, software_request
from gpurig.plan.payload import digest
from gpurig.planner import draft_plan
from gpurig.planner.installers import elixir, tools
from gpurig.planner.installers.python import FROM_OWN_LOCK, PROJECT, own_environments
from gpurig.planner.installers.ray_environments import ADDED_TO
from gpurig.planner.solving import stack_key
from gpurig.planner.tested import bases_first
from gpurig.spec import Spec
from gpurig.spec.environments import PythonEnvironment
from gpurig.spec.gpus import GpuChoice

FORMAT = 1
OUTPUT = "heldVersions"
_HOLDERS = ("gpurig:index:Rig", COMPONENT_TYPE)
# Keys that say which packages a step has. An edit of them leaves the driver and the toolkits as they are.
_PACKAGES = (
    r"software\.(?:frameworks\.(?P<step>\w+)\.(?:packages|requirements\.files)|environments\.(?P<name>[^.]+)(?:\..*)?"
    r"|(?P<own>project|tools)(?:\.files|\.python)?|builds\..*|livebook)"
)


class Held(NamedTuple):
    lock: Lock
    # A hash of the other inputs to the choice of a type and a zone.
    place: str
    # An existing host's id: its versions were chosen for what it has.
    host: str

    @classmethod
    def of(cls, spec: Spec, facts: Facts, type: str | None, zone: str | None, software: SoftwarePlan) -> "Held":
        return cls(Lock.of(spec, type, zone, software), _place(spec, facts), _host(facts))

    @classmethod
    def among(cls, resources: Iterable[Mapping[str, Any]], name: str) -> "Held | None":
        """Returns the held versions among a state's resources, for the plan called `name`."""
        own = (one for one in resources if one["type"] in _HOLDERS and one["urn"].endswith(f"::{name}"))
        if not (text := next(own, {}).get("outputs", {}).get(OUTPUT)):
            return None
        stored = json.loads(text)
        if stored["format"] != FORMAT:
            raise refuse("stored-data", name, "A newer gpurig has deployed this stack.", "Update gpurig.")
        return cls(Lock.model_validate(stored["lock"]), stored["place"], stored["host"])

    @property
    def text(self) -> str:
        return json.dumps({"format": FORMAT, **self._asdict(), "lock": self.lock.model_dump(mode="json")})

    def lock_for(self, spec: Spec, facts: Facts) -> Lock | None:
        """Returns a lock with as much as still fits the stack file, or None if an edit requires new versions."""
        if isinstance(spec.machine.gpu, GpuChoice):
            if not (plain := self._with_one_gpu(spec, facts)):
                return None
            spec = plain
        was, machine = self.lock, machine_request(spec)
        is_elsewhere = was.machine_request["machine.cloud"] != spec.machine.cloud or _host(facts) not in ("", self.host)
        if is_elsewhere or not (software := kept_software(was, spec)):
            return None
        is_same = was.machine_request == machine and self.place == _place(spec, facts)
        return Lock(
            machine_request=machine,
            software_request=software_request(spec, software),
            type=was.type if is_same else spec.machine.type,
            zone=was.zone if is_same else None,
            software=software,
        )

    def _with_one_gpu(self, spec: Spec, facts: Facts) -> Spec | None:
        """Returns the spec with the GPU that it gets. The held GPU may be only the last that a failed `up` tried."""
        from gpurig.planner.gpus.kept import kept_gpu  # other plans are spared the import

        if kept := kept_gpu(spec.machine, facts, self.lock):
            return with_gpu(spec, kept)
        try:
            return as_planned(spec, draft_plan("", spec, facts).machine)
        except Refused:
            return None


def kept_software(was: Lock, spec: Spec) -> SoftwarePlan | None:
    """Returns the locked software without the recipes of edited packages, or None if other software was edited."""
    changed = [key for key in was.changed_keys(spec) if key in software_request(spec) | was.software_request]
    edits = [re.fullmatch(_PACKAGES, key) for key in changed]
    if not all(edits):
        return None
    edited = {
        edit["step"] or {"project": PROJECT, "tools": tools.STEP}.get(edit["own"]) or f"env-{edit['name']}"
        for edit in edits
        if edit
    }
    recipes = {
        name: recipe
        for name, recipe in was.software.recipes.items()
        # A build and Ray go into whichever environment fits.
        if not (edits and (name in edited or name.startswith(("build-", "livebook")) or name == "ray"))
    }
    return replace(was.software, recipes=recipes)


def moved_besides(spec: Spec, before: Lock, after: Lock) -> list[str]:
    """Returns what differs between two locks although the stack's edit does not name it, as "cuda from A to B"."""
    changed = before.changed_keys(spec)

    def choices(lock: Lock) -> dict[str, object]:
        software = lock.software
        # After an edit of packages alone, a framework moves only if those packages require it.
        frameworks: dict[str, str] = {} if kept_software(before, spec) else software.frameworks
        own = {"gpu": lock.gpu, "driver": software.driver.version, "cuda": software.cuda, "cudnn": software.cudnn}
        return {**own, **frameworks}

    old, new = choices(before), choices(after)
    return [
        f"{name} from {value} to {new[name]}"
        for name, value in old.items()
        if new.get(name, value) != value and not any(f"{key}.".startswith(f"{stack_key(name)}.") for key in changed)
    ]


def with_deployed_gpu(spec: Spec, resources: Sequence[Mapping[str, Any]], name: str) -> Spec:
    """Returns the spec with its choice settled on the GPU of the state's machine, for planning without a lookup."""
    if not (isinstance(spec.machine.gpu, GpuChoice) and (held := Held.among(resources, name))):
        return spec
    kinds = [provider.vm for provider in providers().values()]
    has_vm = any(one["type"] in kinds and one["urn"].endswith(f"::{name}-vm") for one in resources)
    is_deployed = has_vm or not cloud_named(spec.machine.cloud).has_vms
    return taking(spec, held.lock.chosen_from(spec.machine)) if is_deployed else spec


def _place(spec: Spec, facts: Facts) -> str:
    return digest([spec.machine.zones, facts.default_zone, spec.disks.type])


def _host(facts: Facts) -> str:
    return facts.host.machine_id if facts.host else ""


def unsettled(spec: Spec, held: Lock | None) -> list[PythonEnvironment]:
    """Returns the environments whose packages have yet to choose their versions."""
    cloud = cloud_named(spec.machine.cloud)
    if cloud.manages_nodes or spec.machine.os.startswith("macos"):
        return []
    done = held.software.recipes if held else ()
    return [one for one in own_environments(spec) if one.step not in done and not one.dependencies.pins]


def unpinned(recipe: Recipe) -> Recipe:
    if FROM_OWN_LOCK in recipe.parameters:
        return replace(recipe, conda_pins=())
    return replace(recipe, parameters=elixir.without_pins(recipe.parameters), conda_pins=(), pypi_pins=())


def lacks_pins(recipe: Recipe) -> bool:
    return bool((recipe.conda and not recipe.conda_pins) or (recipe.pypi and not recipe.pypi_pins))


def with_earlier_pins(
    software: SoftwarePlan, earlier: Mapping[str, Recipe], pin: Callable[[Recipe, Mapping[str, Recipe]], Recipe]
) -> SoftwarePlan:
    """Returns the software with unchanged steps' earlier pins. `pin` gets each other recipe and those before it."""
    recipes: dict[str, Recipe] = {}
    for name, recipe in bases_first(software.recipes):
        kept, base = earlier.get(name), recipe.parameters.get(ADDED_TO)
        is_same = kept and unpinned(kept) == unpinned(recipe) and (base is None or recipes[base] == earlier.get(base))
        recipes[name] = kept if kept and is_same else pin(unpinned(recipe), recipes)
    return replace(software, recipes={name: recipes[name] for name in software.recipes})
