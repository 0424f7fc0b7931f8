"""EC2, as planning sees it."""

import re
from collections.abc import Mapping
from typing import Any

from gpurig.catalog.models.nvidia import AptRecipe
from gpurig.clouds.aws import identity
from gpurig.clouds.aws.provider import AwsProvider
from gpurig.clouds.aws.resources import DEFAULT_ADDRESS_QUOTA, aws_region, region_of
from gpurig.clouds.interface import VM_KEYS, VmCloud
from gpurig.plan import MachinePlan, Plan, SoftwarePlan, VmPlan
from gpurig.plan.facts import IDENTITY_SETTING, DiskFacts, Facts
from gpurig.plan.findings import Findings
from gpurig.plan.identity import IdentityPlan
from gpurig.spec import Spec


class Aws(VmCloud):
    components, fabric_module = ".aws.machine", "gpurig.clouds.aws.fabric"
    provider = AwsProvider()
    bucket_scheme, identity_word = "s3", "role"
    keys = VM_KEYS | {"machine.instanceProfile"}
    # gpurig's volumes are encrypted.
    new_disks_hold_noise = True
    scratch_devices = "/dev/disk/by-id/nvme-Amazon_EC2_NVMe_Instance_Storage_*"
    label_rules = (r"(?!aws:)[\w .:/=+@-]{1,128}", r"[\w .:/=+@-]{0,256}", "letters, digits, spaces and _.:/=+@-")

    def default_zone(self, config: Mapping[str, Any]) -> str | None:
        return aws_region(region if isinstance(region := config.get("aws:region"), str) else None)

    def plain_image(self, os: str, recipe: AptRecipe) -> str | None:
        return recipe.aws_image

    def delete_disk_command(self, disk: DiskFacts) -> str:
        return f"aws ec2 delete-volume --volume-id {disk.id} --region {region_of(str(disk.zone))}"

    def stop_command(self, vm: str, zone: str, account: str | None, discard_local_disks: bool) -> str:
        return f"aws ec2 stop-instances --instance-ids {vm} --region {region_of(zone)}"

    def check_image(self, image: str, findings: Findings) -> None:
        if not re.fullmatch(r"ami-[0-9a-f]{8,17}|/[\w./-]{1,220}", image):
            fix = "Write plain, deep-learning, an AMI's id, or the path of an SSM parameter that holds one."
            findings.cannot_build("machine.image", f"the image {image!r} on AWS", fix)

    def is_regional_image(self, image: str) -> bool:
        return image.startswith("ami-")

    def check_network(self, spec: Spec, findings: Findings) -> None:
        nodes, subnet, is_public = spec.machine.nodes, spec.network.subnet, spec.network.public_address
        if subnet and not subnet.startswith("subnet-"):
            message = f"{subnet} is not a subnet's id."
            findings.error("invalid-value", "network.subnet", message, "Write subnet-… as AWS does.")
        if nodes > 1 and spec.rehearsal and not is_public:
            message = "A rehearsal cannot reach a cluster's nodes at their private addresses."
            findings.error("unsupported", "network.publicAddress", message, "Rehearse with true.")
        elif is_public and nodes > DEFAULT_ADDRESS_QUOTA and not spec.rehearsal:
            quota = DEFAULT_ADDRESS_QUOTA
            message = f"{nodes} nodes take {nodes} Elastic IPs, and AWS's default quota is {quota} a region."
            fix = "Raise EC2-VPC Elastic IPs in Service Quotas, or use a subnet with NAT and `publicAddress: false`."
            findings.warn("quota", "machine.nodes", message, fix)

    def plan_vm(
        self, spec: Spec, machine: MachinePlan, software: SoftwarePlan, vm: VmPlan, findings: Findings
    ) -> VmPlan:
        if vm.reservation and not vm.reservation.startswith("cr-"):
            message = f"{vm.reservation} is not a capacity reservation's id."
            findings.error("invalid-value", "machine.reservation", message, "Write cr-… as AWS does.")
        return vm._replace(instance_profile=spec.machine.instance_profile)

    def with_identity(self, plan: Plan, facts: Facts) -> VmPlan:
        marks = {IDENTITY_SETTING: "yes"} if plan.vm.identity else {}
        return plan.vm._replace(account=facts.project, settings={**plan.vm.settings, **marks})

    def plan_bucket_identity(self, plan: Plan, facts: Facts, findings: Findings) -> IdentityPlan | None:
        return identity.plan_identity(plan, facts, findings)

    def vm_settings(self, plan: Plan) -> dict[str, object]:
        # Whether a subnet may give an instance a public address by itself is fixed at launch.
        return {"public": "yes" if plan.network.public_address else "no"} if plan.network.subnet else {}

    def can_resize(self, before: str, machine: MachinePlan) -> bool:
        # EC2 refuses to resize a spot instance, and only after the provider has stopped it.
        return machine.provisioning != "spot"

    def step_parameters(self, step: str, plan: Plan) -> dict[str, str]:
        if step == "prepare" and plan.data_disk:
            return {"DATA_NOISE": "yes" if plan.data_disk.starts_as_noise else ""}
        # AWS does not say whether a VPC's router echoes a jumbo frame.
        return {"ready": {"RETIRE_HOST_KEY": "yes"}, "verify": {"GATEWAY_ECHOES": "1500"}}.get(step, {})
