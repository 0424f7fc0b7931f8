"""A project's quota: from Compute where it lists one, else the limit from Cloud Quotas and the use from the VMs."""

import math
import shlex
from typing import Any

from gpurig.clouds import vm_cloud
from gpurig.clouds.api_calls import CallCache, CloudApiError, as_api_errors
from gpurig.clouds.gcp.client import Google
from gpurig.clouds.gcp.quota import vm_needs
from gpurig.clouds.quota import Quota, Reading, Vm, names
from gpurig.clouds.quota_check import UsageUnknown

_CONSOLE = "https://console.cloud.google.com/iam-admin/quotas"
_HOLDS_NOTHING = ("STOPPED", "TERMINATED", "SUSPENDED")
_PROVISIONING = {"SPOT": "spot", "FLEX_START": "flex-start"}


class GcpQuota:
    access = "docs/planning.md#quota lists the permissions and the API that this check needs."

    def __init__(self, google: Google) -> None:
        self._google, self._once = google, CallCache()

    def read(self, quota: Quota) -> Reading | None:
        # Compute lists no per-family quotas.
        if not quota.family and (reading := self._once("compute", self._listed, quota.region).get(quota.name)):
            return reading
        if quota.id is None:
            return None
        with as_api_errors():
            limit = _limit_in(self._once("cloudquotas", self._google.quota_info, quota.id), quota)
        if limit is None:
            return None
        try:
            # Usage does not matter under a limit of zero or infinity.
            return Reading(limit, 0 if limit in (0, math.inf) else _use_of(quota, self._once("compute", self._vms)))
        except CloudApiError as error:
            raise UsageUnknown(error, limit) from None

    def how_to_ask(self, quota: Quota, now: Reading, limit: float) -> str:
        project = self._google.project
        advice = f"Ask for {limit:.0f} or more at {_CONSOLE}?project={project}"
        if quota.name == names()["gcp"]["all_gpus"]["name"] and not now.limit:
            advice = f"If the project is on a free trial, upgrade its billing account first. {advice}"
        if quota.id is None:
            return advice
        command = ["gcloud", "beta", "quotas", "preferences", "create", f"--project={project}"]
        command += ["--service=compute.googleapis.com", f"--quota-id={quota.id}", f"--preferred-value={limit:.0f}"]
        if dimensions := _dimensions(quota):
            command.append("--dimensions=" + ",".join(map("=".join, dimensions.items())))
        return f"{advice} or with `{shlex.join(command)} --email=YOUR_ADDRESS --justification=WHY`."

    def _listed(self, region: str | None) -> dict[str, Reading]:
        rows = self._google.region_quotas(region) if region else self._google.project_quotas()
        # Metrics that are newer than the API come without a name.
        return {row.get("metric", ""): Reading(_limit(row["limit"]), float(row.get("usage", 0))) for row in rows}

    def _vms(self) -> list[Vm]:
        return [
            Vm(
                type=vm["machineType"].rpartition("/")[2],
                region=vm_cloud("gcp").region_of(vm["zone"].rpartition("/")[2]),
                provisioning=_PROVISIONING.get(vm.get("scheduling", {}).get("provisioningModel"), "standard"),
            )
            for vm in self._google.instances()
            if vm["status"] not in _HOLDS_NOTHING
        ]


def _use_of(quota: Quota, vms: list[Vm]) -> int:
    """Returns a lower bound of the usage: unused reservations count too, but are not listed."""
    needs = (need for vm in vms for need in vm_needs(vm))
    return sum(need.amount for need in needs if quota in ((need.preemptible,) if need.preemptible else need.quotas))


def _dimensions(quota: Quota) -> dict[str, str]:
    return ({"region": quota.region} if quota.region else {}) | (dict([quota.family]) if quota.family else {})


def _limit_in(info: dict[str, Any], quota: Quota) -> float | None:
    """Returns the first matching limit. Entries run from specific to general; an omitted dimension matches all."""
    if not info.get("dimensionsInfos"):
        raise CloudApiError("Cloud Quotas listed no limits")
    for entry in info["dimensionsInfos"]:
        places = entry.get("applicableLocations")
        applies_here = not places or (quota.region or "global") in places
        if entry.get("dimensions", {}).items() <= _dimensions(quota).items() and applies_here:
            # Google's JSON leaves out a zero.
            return _limit(entry.get("details", {}).get("value", 0))
    return None


def _limit(value: str | float) -> float:
    return math.inf if float(value) < 0 else float(value)
