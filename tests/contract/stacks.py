"""The stacks to check. Families come from the catalog and shipped stacks from their folder, so none is forgotten."""

from contract.translate import Stack

from gpurig.base import paths
from gpurig.catalog import catalog
from gpurig.catalog.offers import offers
from gpurig.config import stackfile
from gpurig.config.parse import parse_spec
from gpurig.planner import make_plan

PROJECT = "test-project"
_PROVIDER_KEYS = {"gcp": {"gcp:project": PROJECT}, "aws": {}}


def stack(name, cloud, machine=(), **sections):
    sections = {"disks": {"data": "100GB"}, "limits": {"hourlyCost": 500}} | sections
    sections["machine"] = {"cloud": cloud, "gpu": "L4"} | dict(machine)
    return Stack(name, {f"gpurig:{key}": value for key, value in sections.items()} | _PROVIDER_KEYS[cloud])


def shipped(cloud):
    files = [stackfile.load(str(path)) for path in sorted((paths.ROOT / "stacks").glob("Pulumi.*.yaml"))]
    return [Stack(f.name, f.config | _PROVIDER_KEYS[cloud]) for f in files if f.machine_value("cloud") == cloud]


def plan_of(stack):
    return make_plan(stack.name, parse_spec(stack.config, paths.ROOT), None)


def machines(cloud):
    """By name, the smallest machine of each kind that the catalog tells apart, in a place that offers it."""
    rules, table, found = catalog().clouds[cloud], offers(cloud), {}
    for listed in sorted(table.machine_types.values(), key=lambda listed: (listed.cpus, listed.name)):
        if listed.gpu:
            series = listed.name.rpartition("-")[0] if cloud == "gcp" else listed.family
            # Only some sizes of a series may be had on demand.
            found.setdefault((series, listed.name in rules.not_on_demand), (listed.name, listed.gpu, listed.gpu_count))
    chosen = {name.replace(".", "-"): (name, gpu, count) for name, gpu, count in found.values()}
    chosen |= {f"n1-{gpu.lower()}": ("n1-standard-8", gpu, 1) for gpu in rules.attachable}
    usual = rules.default_zone
    return {
        name: {"type": kind, "gpu": f"{gpu}:{count}", "zones": [_nearest(usual, table.zones(kind, gpu))]}
        for name, (kind, gpu, count) in chosen.items()
    } | {"cpu-only": {"gpu": "none", "zones": [usual]}}


def _nearest(usual, places):
    return usual if usual in places else min(places, key=lambda place: (not place.startswith("us-"), place))


def regions(some):
    """Those of these AWS stacks, and one more for the lookups to search."""
    return {plan_of(each).machine.region for each in some} | {"eu-west-1"}
