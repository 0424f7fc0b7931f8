"""Simulated conditions in GCP, such as stock-outs and network failures, and the errors that they cause."""

from typing import Literal

from pydantic import BaseModel

from gpurig.rehearsal.cloud import StandInCloud
from gpurig.rehearsal.server import ProviderError

# Google lists these among a project's zones, but rejects every request about them.
INACCESSIBLE_ZONES = {
    "me-central2-a": "googleapi: Error 403: Permission denied on 'locations/me-central2-a' (or it may not exist).",
    "us-east2-a": "googleapi: Error 400: Invalid value for field 'zone': 'us-east2-a'. Unknown zone., invalid",
}
_NO_NETWORK = "dial tcp: lookup compute.googleapis.com: no such host"


class Conditions(BaseModel):
    """The current conditions. Tests set them between runs."""

    stocked_out: list[str] = []
    # For zones with limited stock, how many VMs can run at once.
    stock: dict[str, int] = {}
    # Zones where a new VM would be over the quota.
    over_quota: list[str] = []
    newest_image: str = "v20261201"
    # Kinds of resource, such as instances, that Google creates even though the provider gives up waiting.
    outlasting: list[str] = []
    # Whether the provider gives up because the network is lost. It then stays down until new conditions are imposed.
    loses_network: bool = False
    is_offline: bool = False
    # As under the policy compute.disableGuestAttributesAccess, whose refusal the provider hides.
    hides_guest_attributes: bool = False
    # By name, the buckets that are not the deployer's own with uniform access. A "reviewable" policy can only be read.
    buckets: dict[str, Literal["missing", "denied", "readable", "reviewable", "public", "fine-grained"]] = {}
    # What the deployer may do with service accounts. With "off", the project has not enabled the IAM API.
    iam: Literal["allowed", "denied", "off"] = "allowed"
    # Cloud Storage does not know a new service account yet, which the provider does not retry.
    new_accounts_lag: bool = False

    @classmethod
    def of(cls, cloud: StandInCloud) -> "Conditions":
        return cls.model_validate(cloud.read("gcp.json") or {})

    def impose(self, cloud: StandInCloud) -> None:
        cloud.write("gcp.json", self.model_dump())

    def require_network(self) -> None:
        if self.is_offline:
            raise ProviderError(_NO_NETWORK)

    def require_in_time(self, cloud: StandInCloud, kind: str) -> None:
        """Raises if the provider gives up waiting, which reports no id. Call this once the resource exists."""
        if kind not in self.outlasting:
            return
        cause = "timeout while waiting for state to become 'DONE' (last state: 'RUNNING', timeout: 20m0s)"
        if self.loses_network:
            self.model_copy(update={"is_offline": True}).impose(cloud)
            cause = f"error while retrieving operation: {_NO_NETWORK}"
        raise ProviderError(f"Error waiting for one of the {kind} to create: {cause}")

    def iam_refusal(self, project: str, verb: str) -> str | None:
        """Returns Google's error for a request about a service account, if there is one."""
        return {
            "off": f"Error 403: Identity and Access Management (IAM) API has not been used in project {project} before",
            "denied": f"Error 403: Permission 'iam.serviceAccounts.{verb}' denied on resource (or it may not exist).",
        }.get(self.iam)

    def require_quota(self, zone: str) -> None:
        if zone in self.over_quota:
            cause = "Quota 'GPUS_ALL_REGIONS' exceeded.  Limit: 0.0 globally."
            raise ProviderError(f"Error waiting for instance to create: {cause}")

    def require_stock(self, project: str, zone: str, running: int, activity: str) -> None:
        if zone in self.stocked_out or (zone in self.stock and running >= self.stock[zone]):
            siblings = (zone[:-1] + letter for letter in "fcba")
            other = next((one for one in siblings if one not in (zone, *self.stocked_out)), None)
            advice = f"the {other} zone(s), which currently has capacity" if other else "another zone"
            raise ProviderError(
                f"Error waiting for {activity}: The zone 'projects/{project}/zones/{zone}' does not have enough"
                " resources available to fulfill the request.  Try a different zone, or try again later."
                f"\n\n\nA VM instance is currently unavailable in the {zone} zone."
                f" Consider trying your request in {advice}.\n"
            )
