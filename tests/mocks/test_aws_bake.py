"""What a bake on AWS declares."""

import json
from dataclasses import dataclass, field

from components.aws.programs import bake
from gpurig.clouds.aws import resources as aws
from gpurig.planner.baking import PART_OF_IMAGE, BakeRequest, helper_config
from gpurig.testing import AwsMocks, run_program


@dataclass
class BakeMocks(AwsMocks):
    volumes_made: dict = field(default_factory=dict)

    def new_resource(self, args):
        if args.typ == aws.VOLUME:
            args.resource_id = f"vol-{args.name.rpartition('-')[2]}"
            self.volumes_made[args.resource_id] = args.inputs
        resource_id, outputs = super().new_resource(args)
        return resource_id, outputs | ({"volumeSize": 80} if args.typ == aws.SNAPSHOT else {})

    def call(self, args):
        return {"ids": []} if args.token.endswith(":getAmiIds") else super().call(args)


def test_the_image_is_of_a_fresh_volume_of_the_same_size_that_the_helper_copies_to(monkeypatch):
    helper = helper_config({"gpurig:machine": {"cloud": "aws"}}, "us-east-1a")
    order = BakeRequest(
        "base", {"volume": "vol-root", "device": "/dev/xvda", "ami": "ami-1"}, "us-east-1a", "{}", helper
    )
    monkeypatch.setattr("pulumi.Config.require", lambda *_: json.dumps(order._asdict()))
    cloud = BakeMocks()
    declared = run_program(bake.main, mocks=cloud)

    def inputs_of(ending):
        return next(declared.inputs(name) for name in declared.resources if name.endswith(ending))

    assert inputs_of(PART_OF_IMAGE)["volumeId"] == "vol-fresh"
    assert (cloud.volumes_made["vol-fresh"]["size"], cloud.volumes_made["vol-fresh"].get("snapshotId")) == (80, None)
    # Whatever --name says, `status` must find them.
    assert [inputs_of(end)["tags"]["gpurig"][:7] for end in (PART_OF_IMAGE, "base", "-raw")] == ["gpurig-"] * 3
    parameters = json.loads(inputs_of("-clean")["stdin"])["parameters"]
    assert (parameters["DEVICE"][-7:], parameters["FRESH"][-8:]) == ("volcopy", "volfresh")
