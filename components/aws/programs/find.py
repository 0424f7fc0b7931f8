"""The program that finds, by their tags, the ids of what a state does not list."""

import pulumi

from gpurig.base.problems import Refused
from gpurig.clouds.aws import resources as aws

from ..lookup import Account
from ..provider import make_provider


def main() -> None:
    wanted = pulumi.Config("gpurig").require_object("wanted")
    account = Account(make_provider("find", wanted[0]["region"]))
    name, asked = pulumi.Config("gpurig").get("name"), sorted({one["region"] for one in wanted})

    def if_used(region: str) -> list[str]:
        kinds = (aws.VPC, aws.SECURITY_GROUP, aws.ADDRESS)
        return [region] * any(account.tagged(kind, {aws.STACK_TAG: str(name)}, region) for kind in kinds)

    try:
        pulumi.export("regions", account.elsewhere(asked, if_used) if name else [])
        pulumi.export("ids", [account.tagged(one["type"], one["tags"], one["region"]) for one in wanted])
    except Refused as refused:
        raise pulumi.RunError(refused.handed_over()) from None
