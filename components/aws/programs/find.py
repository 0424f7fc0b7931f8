"""The program that finds, by their tags, the ids of resources that a state does not list."""

import pulumi

from gpurig.clouds.aws import resources as aws

from ...errors import reporting_refusals
from ..lookup import Account
from ..provider import make_provider


def main() -> None:
    wanted = pulumi.Config("gpurig").require_object("wanted")
    account = Account(make_provider("find", wanted[0]["region"]))
    name, regions = pulumi.Config("gpurig").get("name"), sorted({one["region"] for one in wanted})

    def if_used(region: str) -> list[str]:
        kinds = (aws.VPC, aws.SECURITY_GROUP, aws.ADDRESS)
        return [region] * any(account.tagged(kind, {aws.STACK_TAG: str(name)}, region) for kind in kinds)

    role = pulumi.Config("gpurig").get("role")
    pulumi.export("hasRole", account.has_role(role) if role else False)
    with reporting_refusals():
        pulumi.export("regions", account.elsewhere(regions, if_used) if name else [])
        pulumi.export("ids", [account.tagged(one["type"], one["tags"], one["region"]) for one in wanted])
