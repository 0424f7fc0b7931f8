"""An account's quota: the limit from Service Quotas, and the use from what EC2 lists."""

from typing import Any

from gpurig.clouds.api_calls import CallCache, CloudApiError
from gpurig.clouds.aws.client import Amazon
from gpurig.clouds.aws.quota import address_need, network_need, vm_needs
from gpurig.clouds.quota import Need, Quota, Reading, Vm
from gpurig.clouds.quota_check import UsageUnknown


class AwsQuota:
    access = "docs/planning.md#quota lists the permissions that this check needs."

    def __init__(self, amazon: Amazon) -> None:
        self._amazon, self._once = amazon, CallCache()

    def read(self, quota: Quota) -> Reading | None:
        limit = self._once("service-quotas", self._amazon.limit, quota.service, quota.id)
        if not limit:
            return None if limit is None else Reading(0, 0)
        try:
            return Reading(limit, self._use_of(quota))
        except CloudApiError as error:
            raise UsageUnknown(error, limit) from None

    def how_to_ask(self, quota: Quota, now: Reading, limit: float) -> str:
        return (
            f"Ask for more with `aws service-quotas request-service-quota-increase --service-code {quota.service} "
            f"--quota-code {quota.id} --desired-value {limit:.0f} --region {quota.region}`."
        )

    def _use_of(self, quota: Quota) -> int:
        if quota in address_need(self._amazon.region).quotas:
            return self._once("ec2", self._amazon.count_addresses)
        if quota in network_need(self._amazon.region).quotas:
            return self._once("ec2", self._amazon.count_networks)
        return sum(need.amount for need in self._once("ec2", self._in_use) if quota in need.quotas)

    def _in_use(self) -> list[Need]:
        return [need for instance in self._amazon.running_instances() for need in self._taken_by(instance)]

    def _taken_by(self, instance: dict[str, Any]) -> list[Need]:
        # A Dedicated Host has a quota of its own. So has a Capacity Block, which matches no provisioning here.
        if instance.get("Placement", {}).get("Tenancy") == "host":
            return []
        cpu = instance.get("CpuOptions", {})
        vm = Vm(instance["InstanceType"], self._amazon.region, instance.get("InstanceLifecycle", "standard"))
        return vm_needs(vm, cpu.get("CoreCount", 0) * cpu.get("ThreadsPerCore", 1))
