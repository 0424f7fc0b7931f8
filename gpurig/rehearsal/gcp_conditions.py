"""How the stand-in for Google is today, and what it then refuses."""

from pydantic import BaseModel

from gpurig.rehearsal.cloud import Cloud
from gpurig.rehearsal.server import ProviderError


class Conditions(BaseModel):
    """A test sets them between runs."""

    stocked_out: list[str] = []
    # How many VMs a zone can run at once, where it runs out only after some.
    stock: dict[str, int] = {}
    # Zones where a new VM would be over the quota.
    over_quota: list[str] = []
    newest_image: str = "v20261201"

    @classmethod
    def of(cls, cloud: Cloud) -> "Conditions":
        path = cloud.folder / "gcp.json"
        return cls.model_validate_json(path.read_text()) if path.exists() else cls()

    def impose(self, cloud: Cloud) -> None:
        (cloud.folder / "gcp.json").write_text(self.model_dump_json())

    def require_quota(self, zone: str) -> None:
        if zone in self.over_quota:
            raise ProviderError(
                "Error waiting for instance to create: Quota 'GPUS_ALL_REGIONS' exceeded.  Limit: 0.0 globally."
            )

    def require_stock(self, project: str, zone: str, running: int, activity: str) -> None:
        if zone in self.stocked_out or (zone in self.stock and running >= self.stock[zone]):
            raise ProviderError(
                f"Error waiting for {activity}: The zone 'projects/{project}/zones/{zone}' does not have enough"
                " resources available to fulfill the request.  Try a different zone, or try again later."
            )
