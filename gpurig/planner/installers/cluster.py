"""What makes a machine a node: the others' names and addresses. Of a node's steps, only this one changes with them."""

from gpurig.base.names import node_host
from gpurig.plan import Recipe, Step
from gpurig.plan.findings import Findings
from gpurig.planner.installers.common import Site, Wish


def recipes(wish: Wish) -> dict[str, Recipe]:
    return {}


def check(wish: Wish, findings: Findings) -> None:
    """Any machine can be a node."""


def steps(site: Site) -> list[Step]:
    plan = site.plan
    if plan.node_count == 1:
        return []
    parameters = {
        "RANK": str(plan.rank),
        "GPUS": str(site.gpus),
        "NODE_NAMES": " ".join(map(node_host, range(plan.node_count))),
        "NODE_ADDRESSES": "",
    }
    files = ("lib/units.sh", "cluster/node.py")
    return [Step("cluster", 5, parameters, files, after=("prepare",), changes_system=True)]
