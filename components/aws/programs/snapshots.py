"""The program that finds the snapshot that a killed `gpurig bake` was creating."""

import pulumi
from pulumi_aws import ebs

from ..provider import make_provider


def main() -> None:
    wanted = pulumi.Config("gpurig").require_object("snapshot")
    found = ebs.get_snapshot_ids(
        owners=["self"],
        filters=[{"name": "volume-id", "values": [wanted["volume"]]}, {"name": "tag:Name", "values": [wanted["name"]]}],
        region=wanted["region"],
        opts=pulumi.InvokeOptions(provider=make_provider("find", wanted["region"])),
    )
    pulumi.export("ids", found.ids or [])
