"""The verify Job, as one command that starts it and waits."""

import json
from collections.abc import Sequence

import pulumi
from pulumi_command import local

from gpurig.gke import job
from gpurig.gke.verify import SETTINGS_VARIABLE
from gpurig.plan import Plan
from gpurig.plan.gke import VERIFY_TYPE
from gpurig.plan.payload import digest, result_of

from ..pulumi_internals import whole_config
from ..remote import python_interpreter


class Verify(pulumi.ComponentResource):
    def __init__(
        self,
        plan: Plan,
        endpoint: pulumi.Output[str],
        certificate: pulumi.Output[str],
        pools: Sequence[pulumi.Resource],
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__(VERIFY_TYPE, plan.name, None, opts)
        (step,) = plan.steps
        work = {"job": job.manifest(step), "expected": dict(step.parameters)}
        # Secret only so that a diff leaves the probe out.
        request: pulumi.Output[str] = pulumi.Output.secret(
            pulumi.Output.json_dumps({"endpoint": endpoint, "certificate": certificate, **work})
        )
        ignored = ["interpreter", "environment", "stdin"]
        command = local.Command(
            f"{plan.name}-{step.name}",
            interpreter=python_interpreter("gpurig.gke.verify"),
            create=step.name,
            stdin=request,
            environment={SETTINGS_VARIABLE: pulumi.Output.secret(json.dumps(whole_config("gcp:")))},
            add_previous_output_in_env=False,
            # A recreated cluster has the same id, which is its name, but a new certificate authority.
            triggers=[endpoint, certificate.apply(digest), digest(work)],
            opts=pulumi.ResourceOptions(
                parent=self, depends_on=pools, ignore_changes=ignored, additional_secret_outputs=["stdin"]
            ),
        )
        self.report = pulumi.Output.unsecret(command.stdout).apply(lambda stdout: result_of(stdout or ""))
        self.register_outputs({})
