"""Finds a stack's AWS resources by their tags and names, without a state."""

from collections.abc import Iterable

from gpurig.base.names import node_name, other_name
from gpurig.clouds.aws import resources as aws
from gpurig.clouds.provider import Resource, Search
from gpurig.plan.facts import Facts


def find_remains(search: Search, name: str, facts: Facts, zones: Iterable[str], everywhere: bool) -> list[Resource]:
    """Each further region costs three requests, so other regions are searched only with `everywhere`."""
    nodes, regions = [node_name(name, rank) for rank in (0, *facts.workers)], sorted(set(map(aws.region_of, zones)))
    tagged = _tagged(nodes, regions)
    answer = search.ask({"gpurig:wanted": tagged, "gpurig:name": name if everywhere else ""})
    if answer["regions"]:
        tagged = _tagged(nodes, regions := sorted({*regions, *answer["regions"]}))
        answer = search.ask({"gpurig:wanted": tagged})
    names = (name, other_name(name))
    by_name = [_in_region(kind, region, one) for kind in aws.NAMED_BY for region in regions for one in names]
    return search.read([*_found(tagged, answer["ids"]), *by_name])


def find_snapshots(search: Search, names: list[str], zones: list[str]) -> list[Resource]:
    """The names are tags, and a copy may be in the region of any of the zones."""
    regions = sorted(set(map(aws.region_of, zones)))
    tagged = [{"type": aws.SNAPSHOT, "region": at, "tags": {aws.MOVE_TAG: one}} for at in regions for one in names]
    return search.read(_found(tagged, search.ask({"gpurig:wanted": tagged})["ids"]))


def _found(tagged: list[Resource], ids: list[list[str]]) -> list[Resource]:
    return [_in_region(one["type"], one["region"], each) for one, own in zip(tagged, ids, strict=True) for each in own]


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
