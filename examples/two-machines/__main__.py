"""A machine to train on and a cheaper one to evaluate on. Set gcp:project, then run `pulumi up`."""

import pulumi
from gpurig.components import GpuMachine

gpus = {"trainer": pulumi.Config().require("gpu"), "evaluator": "T4"}

for name, gpu in gpus.items():
    machine = GpuMachine(
        name,
        machine={"cloud": "gcp", "gpu": gpu, "zones": ["us-central1-a"]},
        disks={"data": "100GB"},
        software={"frameworks": {"pytorch": "latest"}},
    )
    pulumi.export(f"{name}Address", machine.address)
    pulumi.export(f"{name}Key", machine.private_key)
    pulumi.export(f"{name}Status", machine.verify["status"])
