"""Lists the billed resources that carry our tag or name, in each region that an AWS account has enabled."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from botocore.exceptions import ClientError

from gpurig.clouds.api_calls import CloudApiError, as_api_errors
from gpurig.clouds.aws.client import Amazon, pages
from gpurig.clouds.aws.inventory import root_volume
from gpurig.clouds.aws.resources import LIVE_STATES, STACK_TAG
from gpurig.clouds.inventory import PREFIX, Records
from gpurig.plan.program_inputs import SKIP_VARIABLE, is_skipped

_TAGGED = {"tag-key": [STACK_TAG]}
# A second query, since filters cannot be ORed: early images and their snapshots had only a name.
_NAMED = {"tag:Name": [f"{PREFIX}*"]}
_IDS = {
    "instances": "InstanceId",
    "volumes": "VolumeId",
    "addresses": "AllocationId",
    "snapshots": "SnapshotId",
    "images": "ImageId",
}
_MAX_VALUES = 100


class AmazonLister(Amazon):
    def records(self) -> tuple[dict[str, Records], list[str]]:
        """Returns the records by region, and a sentence for each gap in them. Raises if AWS cannot be queried."""
        gaps, regions = [], [self.region]
        try:
            regions = sorted(one["RegionName"] for one in self._ec2.describe_regions()["Regions"])
        except ClientError as error:
            gaps.append(f"Only {self.region} was asked, since the regions could not be listed: {_code(error)}.")
        if skipped := [region for region in regions if region != self.region and is_skipped(region)]:
            gaps.append(f"Nothing is listed in {', '.join(skipped)}: {SKIP_VARIABLE} is set.")
        # Clients are created up front, since threads may share a client but not the session that creates it.
        clients = {region: self._client("ec2", self._keys, region) for region in regions if region not in skipped}
        with ThreadPoolExecutor(len(clients) or 1) as pool:
            answers = dict(zip(clients, pool.map(_in_region, clients.values()), strict=True))
        alike: dict[tuple[str, str], list[str]] = {}
        for region, (_, missing) in answers.items():
            for why, kinds in missing.items():
                alike.setdefault((", ".join(kinds), why), []).append(region)
        gaps += [f"Its {kinds} in {', '.join(at)} are not all listed: {why}." for (kinds, why), at in alike.items()]
        return {region: found for region, (found, _) in answers.items()}, gaps


def _in_region(ec2: Any) -> tuple[Records, dict[str, list[str]]]:
    """Returns a region's records, and by reason, the kinds that could not be listed in full."""
    found: dict[str, dict[str, Any]] = {kind: {} for kind in _IDS}
    missing: dict[str, list[str]] = {}
    for done, kind in enumerate(_IDS):
        try:
            with as_api_errors():
                for one in _describe(ec2, kind, list(filter(None, map(root_volume, found["instances"].values())))):
                    found[kind][one[_IDS[kind]]] = one
        except CloudApiError as error:
            if not isinstance(error.__cause__, ClientError):
                # A region that cannot be reached is not waited for again.
                missing[str(error)] = list(_IDS)[done:]
                break
            missing.setdefault(_code(error.__cause__), []).append(kind)
    return {kind: list(by_id.values()) for kind, by_id in found.items()}, missing


def _describe(ec2: Any, kind: str, roots: list[str]) -> Iterator[dict[str, Any]]:
    match kind:
        case "instances":
            live = _TAGGED | {"instance-state-name": LIVE_STATES}
            found = [pages(ec2, kind, live).search("Reservations[].Instances[]")]
        case "volumes":
            by_id = ({"volume-id": roots[at : at + _MAX_VALUES]} for at in range(0, len(roots), _MAX_VALUES))
            found = [pages(ec2, kind, one).search("Volumes") for one in (_TAGGED, *by_id)]
        case "addresses":
            found = [ec2.describe_addresses(Filters=[{"Name": "tag-key", "Values": [STACK_TAG]}]).get("Addresses", [])]
        case "snapshots":
            found = [pages(ec2, kind, one, OwnerIds=["self"]).search("Snapshots") for one in (_TAGGED, _NAMED)]
        case _:
            own = {"Owners": ["self"], "IncludeDisabled": True}
            found = [pages(ec2, kind, one, **own).search("Images") for one in (_TAGGED, _NAMED)]
    # A page without the list gives None.
    return (one for listed in found for one in listed if one)


def _code(error: Any) -> str:
    """Returns the error's code. Its message differs in each region, and is mostly an encoded blob."""
    return f"AWS says {error.response['Error']['Code']}"
