"""The role with which the stack's instances reach its buckets."""

from collections.abc import Mapping

import pulumi
import pulumi_aws as aws

from gpurig.clouds.aws.identity import POLICY_NAME, TRUST_POLICY, policy_of, profile_name
from gpurig.plan import Plan
from gpurig.plan.identity import IdentityPlan


class Identity:
    """Not a component: during a move, the old and the new machine share these resources."""

    def __init__(self, plan: Plan, wanted: IdentityPlan, tags: Mapping[str, str], opts: pulumi.ResourceOptions) -> None:
        name, opts = plan.name, opts.merge(pulumi.ResourceOptions(delete_before_replace=True))
        role = aws.iam.Role(
            f"{name}-role",
            name=wanted.name,
            assume_role_policy=TRUST_POLICY,
            # Some accounts attach a policy of their own to every instance's role, which would block its deletion.
            force_detach_policies=True,
            tags=tags,
            opts=opts,
        )
        self.profile = aws.iam.InstanceProfile(
            f"{name}-profile", name=profile_name(wanted.name), role=role.name, tags=tags, opts=opts
        )
        self.resources: list[pulumi.Resource] = [self.profile]
        if wanted.grants:
            policy = policy_of(wanted.grants, str(plan.machine.region))
            grants = aws.iam.RolePolicy(f"{name}-grants", name=POLICY_NAME, role=role.name, policy=policy, opts=opts)
            self.resources.append(grants)
