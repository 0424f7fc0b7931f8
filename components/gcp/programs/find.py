"""The program that finds a name's service account and the regions that it uses. It leaves its provider in the state."""

import pulumi

from gpurig.base.names import alternate_name
from gpurig.catalog import catalog
from gpurig.clouds.gcp.identity import account_id

from ...errors import reporting_refusals
from .. import lookup
from ..identity import has_account
from ..invoke import Answer, ask_each, ask_one


def main() -> None:
    project, name = str(lookup.configured("project")), pulumi.Config("gpurig").get("name")
    # Any query adds the default provider to the state.
    ask_each("getZones", [{"project": project, "region": catalog().clouds["gcp"].default_zone.rpartition("-")[0]}])
    pulumi.export("project", project)
    pulumi.export("hasAccount", has_account(account_id(name), project) if name else False)
    with reporting_refusals():
        pulumi.export("regions", _regions(name, project) if name else [])


def _regions(name: str, project: str) -> list[str]:
    addresses = _answer("getAddresses", project).get("addresses") or []
    regions = {one["region"].rpartition("/")[2] for one in addresses if one["name"].startswith(name)}
    for network in (name, alternate_name(name)):
        subnets = _answer("getNetwork", project, name=network).get("subnetworksSelfLinks") or []
        regions |= {link.split("/")[-3] for link in subnets}
    return sorted(filter(None, regions))


def _answer(function: str, project: str, **question: str) -> Answer:
    absence = f"/networks/{question.get('name')} not found"
    return ask_one(function, {"project": project, **question}, "the stack's addresses and networks", absence) or {}
