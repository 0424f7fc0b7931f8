"""What a cloud has under a stack's name although the state does not list it, as after the state is lost."""

import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from pulumi import automation

from gpurig import aws_provider as aws
from gpurig.engine.calls import Say, count, shown, to_the_end
from gpurig.engine.state import State, revealed
from gpurig.engine.target import Target
from gpurig.engine.throwaway import throwaway_stack
from gpurig.found import Facts
from gpurig.gcp_provider import GCP_COLLECTIONS, NODES_TAG, gcp_id, marks_in, owner_in, shared_rule_names
from gpurig.gke.plan import CLUSTER, cluster_name
from gpurig.names import NODE_MARK, node_name, other_name, resource_name
from gpurig.ownership import OWNER_LABEL, disks_in, vms_in

Resource = dict[str, Any]
_GCP = {kind.rpartition(":")[2]: kind for kind in GCP_COLLECTIONS}
# Each group is deleted before those above it.
_ORDER = (
    (_GCP["Network"], aws.VPC, _GCP["Snapshot"], aws.SNAPSHOT),
    (_GCP["Subnetwork"], aws.SUBNET, aws.GATEWAY),
    (_GCP["Firewall"], _GCP["ResourcePolicy"], aws.SECURITY_GROUP, aws.KEY_PAIR, aws.PLACEMENT_GROUP),
    (_GCP["Address"], aws.ADDRESS, aws.TEMPLATE),
    (_GCP["Instance"], CLUSTER, aws.INSTANCE),
)
_LEVELS = {kind: level for level, kinds in enumerate(_ORDER) for kind in kinds}


@dataclass
class Remains:
    """Listed in a throwaway state, so that the real one never holds what may be someone else's."""

    _stack: automation.Stack
    _base: State
    # The ids that the real state lists.
    _held: Collection[str]
    found: list[Resource] = field(default_factory=list)

    @property
    def ids(self) -> list[str]:
        return [one["id"] for one in sorted(self.found, key=lambda one: -_LEVELS[one["type"]])]

    def keep_only(self, *owners: str | None) -> list[str]:
        """Returns the ids of the others that have no owner's mark."""
        unmarked = [one["id"] for one in self.found if _owner_of(one) is None and None not in owners]
        self.found = [one for one in self.found if _owner_of(one) in owners]
        return unmarked

    def delete(self, say: Say) -> int:
        if not self.found:
            return 0
        self._list(self.found)
        return count(to_the_end(self._stack, lambda: self._stack.destroy(show_secrets=False, **shown(say))).summary)

    def read(self, candidates: list[Resource]) -> list[Resource]:
        """Those that exist, and that the real state does not list."""
        if not (candidates := [one for one in candidates if one["id"] not in self._held]):
            return []
        self._list(candidates)
        self._stack.refresh(show_secrets=False)
        return [one for one in State.of(self._stack).resources if one["type"] in _LEVELS]

    def _list(self, resources: list[Resource]) -> None:
        provider = next(one for one in self._base.resources if one["type"].startswith("pulumi:providers:"))
        stem, listed = provider["urn"].partition("::pulumi:providers:")[0], list[Resource]()
        for number, one in enumerate(sorted(resources, key=lambda one: _LEVELS[one["type"]])):
            # Not Google's setting but the provider's, which turns it on for any cluster that it did not make.
            unprotected = {"deletionProtection": False} if one["type"] == CLUSTER and one.get("outputs") else {}
            listed.append(
                {key: one[key] for key in ("type", "id")}
                | {key: (one.get(key) or {}) | unprotected for key in ("inputs", "outputs")}
                | {"urn": f"{stem}::{one['type']}::{one['id'].rpartition('/')[2]}-{number}", "custom": True}
                | {"provider": f"{provider['urn']}::{provider['id']}"}
                | {"dependencies": [other["urn"] for other in listed if _LEVELS[other["type"]] < _LEVELS[one["type"]]]}
            )
        deployment = self._base.deployment | {"resources": [*self._base.resources, *listed]}
        self._stack.import_stack(automation.Deployment(3, deployment))


def _owner_of(resource: Resource) -> str | None:
    outputs = revealed(resource["outputs"])
    # On GCP a VM's `tags` are a list.
    labels = outputs.get("tags") if resource["type"].startswith("aws:") else outputs.get("effectiveLabels")
    return (labels or {}).get(OWNER_LABEL) or owner_in(outputs.get("description"))


@contextmanager
def remains_of(
    target: Target,
    config: automation.ConfigMap,
    facts: Facts,
    places: list[str],
    held: Collection[str],
    everywhere: bool = True,
) -> Iterator[Remains]:
    """All but data disks. `places` are zones or regions to look in, besides those of what `facts` has found.

    On AWS each further region costs three questions, so they are asked only with `everywhere`.
    """
    zones = filter(None, {*places, *(node.vm_zone for node in facts.nodes), *(disk.zone for disk in disks_in(facts))})
    on_aws, name = target.cloud_name == "aws", resource_name(target.name)
    regions = sorted({aws.region_of(zone) if on_aws else zone.rpartition("-")[0] for zone in zones})
    nodes = [node_name(name, rank) for rank in (0, *facts.workers)]
    tagged = _tagged(nodes, regions) if on_aws else []
    question = {"gpurig:wanted": tagged, "gpurig:name": name if everywhere or not on_aws else ""}
    with throwaway_stack(target, "aws" if on_aws else "gcp", "find", question, config) as stack:
        outputs = stack.up(show_secrets=False).outputs
        regions = sorted({*regions, *outputs["regions"].value})
        if on_aws and outputs["regions"].value:
            stack.set_config("gpurig:wanted", automation.ConfigValue(json.dumps(tagged := _tagged(nodes, regions))))
            outputs = stack.up(show_secrets=False).outputs
        remains = Remains(stack, State.of(stack), held)
        if on_aws:
            found = zip(tagged, outputs["ids"].value, strict=True)
            by_tag = [_in_region(one["type"], one["region"], each) for one, ids in found for each in ids]
            names = (name, other_name(name))
            by_name = [_in_region(kind, region, one) for kind in aws.NAMED_BY for region in regions for one in names]
            remains.found = remains.read([*by_tag, *by_name])
        else:
            project, clusters = outputs["project"].value, places if target.cloud_name == "gke" else []
            machines = remains.read(
                [{"type": _GCP["Instance"], "id": vm.id} for vm in vms_in(facts)]
                + [_named(CLUSTER, project, cluster_name(name), location=zone) for zone in clusters]
            )
            named = _around(name, nodes, project, regions, [one["outputs"] for one in machines])
            around = remains.read(list({one["id"]: one for one in (*named, *map(_after_a_move, named))}.values()))
            remains.found = [*machines, *_of_one_deployment(around)]
        yield remains


@contextmanager
def snapshots_of(target: Target, config: automation.ConfigMap, names: list[str], zones: list[str]) -> Iterator[Remains]:
    """Those of a move. On AWS they have these names as a tag, and a copy may be in the region of any of `zones`."""
    on_aws, regions = target.cloud_name == "aws", sorted(set(map(aws.region_of, zones)))
    tagged = [{"type": aws.SNAPSHOT, "region": at, "tags": {aws.MOVE_TAG: one}} for at in regions for one in names]
    with throwaway_stack(target, target.cloud_name, "find", {"gpurig:wanted": tagged * on_aws}, config) as stack:
        outputs = stack.up(show_secrets=False).outputs
        if on_aws:
            found = zip(tagged, outputs["ids"].value, strict=True)
            candidates = [_in_region(aws.SNAPSHOT, str(one["region"]), each) for one, ids in found for each in ids]
        else:
            candidates = [_named(_GCP["Snapshot"], outputs["project"].value, one) for one in names]
        remains = Remains(stack, State.of(stack), ())
        remains.found = remains.read(candidates)
        yield remains


def _after_a_move(named: Resource) -> Resource:
    collection, _, name = named["id"].rpartition("/")
    return named | {"id": f"{collection}/{other_name(name)}"}


def _tagged(nodes: list[str], regions: list[str]) -> list[Resource]:
    """What to ask AWS for. A worker has only an instance and an address for itself."""
    return [
        {"type": kind, "region": region, "tags": {aws.STACK_TAG: node}}
        for region in regions
        for node in nodes
        for kind in (aws.FOUND_BY_TAG if node == nodes[0] else (aws.INSTANCE, aws.ADDRESS))
        if kind != aws.VOLUME
    ]


def _in_region(kind: str, region: str, resource_id: str) -> Resource:
    return {"type": kind, "id": resource_id, "inputs": {"region": region}, "outputs": {"region": region}}


def _named(kind: str, project: str, name: str, **where: str) -> Resource:
    return {"type": kind, "id": gcp_id(kind, project, {"name": name, **where})}


def _around(name: str, nodes: list[str], project: str, regions: list[str], vms: list[Resource]) -> list[Resource]:
    """Every name that a stack's networks, rules and addresses can have on GCP."""
    nics = [nic for vm in vms for nic in vm.get("networkInterfaces") or []]
    used = {str(nic.get(key)).rpartition("/")[2] for nic in nics for key in ("network", "subnetwork")}
    networks = {name, f"{name}{NODE_MARK}gke", *(one for one in used if one.startswith(name + NODE_MARK))}
    rules = {f"{name}-ssh", name + NODES_TAG, *(networks - {name})}
    hosts = {project, *filter(None, (nic.get("subnetworkProject") for nic in nics))}
    shared, between = shared_rule_names(name, project)
    regional = {
        "Subnetwork": networks,
        "ResourcePolicy": {f"{name}{NODE_MARK}compact"},
        "Address": {f"{node}{tier}"[:63] for node in nodes for tier in ("", "-standard", "-premium")},
    }
    return [
        *(_named(_GCP["Network"], project, one) for one in sorted(networks)),
        *(_named(_GCP["Firewall"], project, one) for one in sorted(rules)),
        *(_named(_GCP["Firewall"], host, one) for host in sorted(hosts) for one in (shared, between + NODES_TAG)),
        *(
            _named(_GCP[kind], project, one, region=region)
            for kind, names in regional.items()
            for one in sorted(names)
            for region in regions
        ),
    ]


def _of_one_deployment(found: list[Resource]) -> list[Resource]:
    """Stack X-standard's address has the name of stack X's in the standard tier. Only X's rule has X's mark."""
    marks = marks_in(one["outputs"].get("description") for one in found if one["type"] != _GCP["Address"])
    return [
        one
        for one in found
        if not one["id"].endswith(("-standard", "-premium"))
        or one["type"] != _GCP["Address"]
        or marks_in([one["outputs"].get("description")]) & marks
        or (not marks and any(other["type"] == _GCP["Firewall"] for other in found))
    ]
