"""What a run declared, arranged for assertions."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from gpurig.clouds.aws.resources import VOLUME
from gpurig.clouds.gcp.resources import TYPES
from gpurig.plan import Plan, Step
from gpurig.testing.ports import OpenPort, open_ports
from gpurig.testing.pulumi_internals import Recording
from gpurig.testing.resource import Resource, resource_of, secret_keys

_STACK = "pulumi:pulumi:Stack"


class Run:
    """The result of `run_stack` or `run_program`.

    A machine's resources and steps have short keys: `vm`, `data` or `driver` in a stack file, `-1-vm` for its first
    worker, and `trainer/vm` for a program's machine named trainer. Any other resource has its own name as its key.
    """

    # The resources of providers, by key.
    resources: dict[str, Resource]
    components: list[Resource]
    # By the name of the stack, or of each machine in a program.
    plans: dict[str, Plan]
    # What the program exports. Secrets are revealed, and `secret_outputs` names the outputs that hold one.
    outputs: dict[str, Any]
    secret_outputs: frozenset[str]
    open_ports: list[OpenPort]
    warnings: list[str]
    # A stack file's `limits.hourlyCost`, if it has one.
    hourly_limit: float | None = None

    def __init__(self, stack: str, recording: Recording, hidden: Mapping[str, str]) -> None:
        self._stack, requests = stack, recording.requests
        self.plans = {}
        # What replaces each machine's resource name in the keys.
        self._prefixes: dict[str, str] = {}
        for urn, component in recording.components.items():
            # A GpuMachine and the Rig inside it have the same plan, and the outer one comes first.
            if isinstance(plan := getattr(component, "plan", None), Plan) and plan.name not in self._prefixes:
                name = requests[urn]["name"]
                self.plans[stack if name == plan.name else name] = plan
                self._prefixes[plan.name] = "" if name == plan.name else f"{name}/"
        keys = self._keys({urn: request for urn, request in requests.items() if request.get("custom")})
        made = {urn: resource_of(urn, one, keys) for urn, one in requests.items()}
        self.resources = {key: made[urn] for urn, key in keys.items()}
        self.components = [one for urn, one in made.items() if urn not in keys]
        [root] = self.of_type(_STACK)
        self.outputs, self.secret_outputs = root.outputs, secret_keys(root.request["outputs"])
        self.open_ports = open_ports(self.resources, hidden)
        self.warnings = recording.warnings

    def __repr__(self) -> str:
        return f"<run of {self._stack}>"

    @property
    def plan(self) -> Plan:
        """Returns the only plan. A cluster's has the others in `workers`."""
        if len(self.plans) != 1:
            raise LookupError(f"This run has {len(self.plans)} machines; use `plans`, which has {list(self.plans)}.")
        return next(iter(self.plans.values()))

    @property
    def steps(self) -> dict[str, Step]:
        """Returns each step as planned, under the key of its resource."""
        nodes = (node for plan in self.plans.values() for node in plan.nodes)
        return {self._short(f"{node.name}-{step.name}"): step for node in nodes for step in node.steps}

    @property
    def hourly_cost(self) -> float:
        """Returns the USD an hour of all of gpurig's machines, with an estimate for any price that is not known."""
        return sum(plan.cost.judged_hourly for plan in self.plans.values())

    @property
    def data_disks(self) -> list[Resource]:
        """Returns each node's data disk in a cloud."""
        names = {node.data_disk.name for plan in self.plans.values() for node in plan.nodes if node.data_disk}
        return [one for one in self.resources.values() if one.name in names and one.type in (TYPES["Disk"], VOLUME)]

    @property
    def open_to_world(self) -> list[OpenPort]:
        """Returns the ports that much of the internet may reach, and those whose sources cannot be read."""
        return [one for one in self.open_ports if one.ports and one.is_public]

    def who_may_reach(self, port: int, protocol: str = "tcp") -> set[str]:
        fitting = (one for one in self.open_ports if port in one.ports and one.protocol in (protocol, "all"))
        return {source for one in fitting for source in one.sources}

    def inputs(self, key: str) -> dict[str, Any]:
        if key not in self.resources:
            raise KeyError(f"There is no resource {key}, only {', '.join(sorted(self.resources))}.")
        return self.resources[key].inputs

    def of_type(self, kind: str) -> list[Resource]:
        """Returns the resources and components of a type, given in full or by its last word, such as Instance."""
        every = (*self.resources.values(), *self.components)
        return [one for one in every if kind in (one.type, one.type.rpartition(":")[2])]

    def _short(self, name: str) -> str:
        found = (own + name.removeprefix(f"{at}-") for at, own in self._prefixes.items() if name.startswith(f"{at}-"))
        return next(found, name)

    def _keys(self, requests: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
        """Returns the keys by URN. Resources that share a name get `NAME (TYPE)`, or their URN if that is the same."""
        keys = {urn: self._short(request["name"]) for urn, request in requests.items()}
        typed = {urn: f"{key} ({requests[urn]['type']})" for urn, key in keys.items()}
        uses = Counter([*keys.values(), *typed.values()])
        return {urn: next((key for key in (keys[urn], typed[urn]) if uses[key] == 1), urn) for urn in keys}
