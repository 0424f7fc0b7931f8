"""Finds what a cloud has under a stack's name although the state does not list it, as after the state is lost."""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pulumi import automation

from gpurig.base.names import resource_name
from gpurig.base.secret import reveal_secrets
from gpurig.clouds.provider import Provider, Resource
from gpurig.engine import recovery
from gpurig.engine.calls import Say, Watch, destroy
from gpurig.engine.throwaway import throwaway_stack
from gpurig.plan.facts import Facts
from gpurig.state import State
from gpurig.state.ownership import disks_in
from gpurig.state.target import Target


@dataclass
class Remains:
    """The resources found. A throwaway state lists them, so that the real one never holds what may be another's."""

    _target: Target
    _config: automation.ConfigMap
    # The ids that the real state lists.
    _held: Collection[str]
    _cleanup: ExitStack
    found: list[Resource] = field(default_factory=list)
    _stack: automation.Stack = field(init=False)

    @property
    def provider(self) -> Provider:
        assert self._target.cloud.provider
        return self._target.cloud.provider

    @cached_property
    def _levels(self) -> dict[str, int]:
        return {kind: level for level, kinds in enumerate(self.provider.deletion_order) for kind in kinds}

    @cached_property
    def _base(self) -> State:
        return State.of(self._stack)

    def ask(self, question: Mapping[str, Any]) -> dict[str, Any]:
        """Runs the cloud's `find` program with this config, and returns its outputs."""
        if hasattr(self, "_stack"):
            self._stack.set_all_config({key: automation.ConfigValue(json.dumps(one)) for key, one in question.items()})
        else:
            opening = throwaway_stack(self._target, self.provider.name, "find", dict(question), self._config)
            self._stack = self._cleanup.enter_context(opening)
        return {name: output.value for name, output in self._stack.up(show_secrets=False).outputs.items()}

    @property
    def ids(self) -> list[str]:
        return [one["id"] for one in sorted(self.found, key=lambda one: -self._levels[one["type"]])]

    def keep_only(self, *owners: str | None) -> list[str]:
        """Keeps only these owners' resources, and returns the ids of the dropped ones that have no owner's mark."""
        owned = [(one, self.provider.owner_of(reveal_secrets(one["outputs"]))) for one in self.found]
        unmarked = [one["id"] for one, owner in owned if owner is None and None not in owners]
        self.found = [one for one, owner in owned if owner in owners]
        return unmarked

    def delete(self, say: Say, watch: Watch | None = None) -> int:
        if not self.found:
            return 0
        self._list(self.found)
        return destroy(self._stack, say, watch)

    def read(self, candidates: list[Resource]) -> list[Resource]:
        """Returns the candidates that exist and that the real state does not list."""
        if not (candidates := [one for one in candidates if one["id"] not in self._held]):
            return []
        self._list(candidates)
        self._stack.refresh(show_secrets=False)
        return [one for one in State.of(self._stack).resources if one["type"] in self._levels]

    def _list(self, resources: list[Resource]) -> None:
        provider = next(one for one in self._base.resources if one["type"].startswith("pulumi:providers:"))
        levels = self._levels
        stem, listed = provider["urn"].partition("::pulumi:providers:")[0], list[Resource]()
        for number, one in enumerate(sorted(resources, key=lambda one: levels[one["type"]])):
            overrides = self.provider.adopted_inputs.get(one["type"], {}) if one.get("outputs") else {}
            listed.append(
                {key: one[key] for key in ("type", "id")}
                | {key: (one.get(key) or {}) | dict(overrides) for key in ("inputs", "outputs")}
                | {"urn": f"{stem}::{one['type']}::{one['id'].rpartition('/')[2]}-{number}", "custom": True}
                | {"provider": f"{provider['urn']}::{provider['id']}"}
                | {"dependencies": [other["urn"] for other in listed if levels[other["type"]] < levels[one["type"]]]}
            )
        recovery.write_state(self._stack, self._base.deployment | {"resources": [*self._base.resources, *listed]})


@contextmanager
def remains_of(
    target: Target,
    config: automation.ConfigMap,
    facts: Facts,
    places: list[str],
    held: Collection[str],
    everywhere: bool = True,
) -> Iterator[Remains]:
    """Yields all remains but data disks. `places` are zones or regions to search, besides those in `facts`."""
    zones = {*places, *(node.vm_zone for node in facts.nodes), *(disk.zone for disk in disks_in(facts))}
    name, clusters = resource_name(target.name), places if target.cloud.manages_nodes else []
    with ExitStack() as cleanup:
        remains = Remains(target, config, held, cleanup)
        remains.found = remains.provider.find_remains(remains, name, facts, filter(None, zones), clusters, everywhere)
        yield remains


@contextmanager
def snapshots_of(target: Target, config: automation.ConfigMap, names: list[str], zones: list[str]) -> Iterator[Remains]:
    """Yields the snapshots with these names that a move between the zones has made."""
    with ExitStack() as cleanup:
        remains = Remains(target, config, (), cleanup)
        remains.found = remains.provider.find_snapshots(remains, names, zones)
        yield remains
