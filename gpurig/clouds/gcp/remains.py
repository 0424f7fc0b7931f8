"""Finds a stack's GCP resources by their names, without a state."""

from collections.abc import Iterable

from gpurig.base.names import NODE_MARK, node_name, other_name
from gpurig.clouds.gcp.resources import NODES_TAG, TYPES, gcp_id, marks_in, shared_rule_names
from gpurig.clouds.provider import Resource, Search
from gpurig.plan.facts import Facts
from gpurig.plan.gke import CLUSTER, cluster_name


def find_remains(search: Search, name: str, facts: Facts, zones: Iterable[str], clusters: list[str]) -> list[Resource]:
    """`clusters` are the zones in which to look for a GKE cluster."""
    answer = search.ask({"gpurig:name": name})
    project, regions = answer["project"], sorted({*(zone.rpartition("-")[0] for zone in zones), *answer["regions"]})
    machines = search.read(
        [{"type": TYPES["Instance"], "id": node.vm.id} for node in facts.nodes if node.vm]
        + [_named(CLUSTER, project, cluster_name(name), location=zone) for zone in clusters]
    )
    nodes = [node_name(name, rank) for rank in (0, *facts.workers)]
    named = _around(name, nodes, project, regions, [one["outputs"] for one in machines])
    around = search.read(list({one["id"]: one for one in (*named, *map(_after_a_move, named))}.values()))
    return [*machines, *_of_one_deployment(around)]


def find_snapshots(search: Search, names: list[str]) -> list[Resource]:
    project = search.ask({})["project"]
    return search.read([_named(TYPES["Snapshot"], project, one) for one in names])


def _after_a_move(named: Resource) -> Resource:
    collection, _, name = named["id"].rpartition("/")
    return named | {"id": f"{collection}/{other_name(name)}"}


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
        *(_named(TYPES["Network"], project, one) for one in sorted(networks)),
        *(_named(TYPES["Firewall"], project, one) for one in sorted(rules)),
        *(_named(TYPES["Firewall"], host, one) for host in sorted(hosts) for one in (shared, between + NODES_TAG)),
        *(
            _named(TYPES[kind], project, one, region=region)
            for kind, names in regional.items()
            for one in sorted(names)
            for region in regions
        ),
    ]


def _of_one_deployment(found: list[Resource]) -> list[Resource]:
    """Stack X-standard's address has the name of stack X's in the standard tier. Only X's rule has X's mark."""
    marks = marks_in(one["outputs"].get("description") for one in found if one["type"] != TYPES["Address"])
    return [
        one
        for one in found
        if not one["id"].endswith(("-standard", "-premium"))
        or one["type"] != TYPES["Address"]
        or marks_in([one["outputs"].get("description")]) & marks
        or (not marks and any(other["type"] == TYPES["Firewall"] for other in found))
    ]
