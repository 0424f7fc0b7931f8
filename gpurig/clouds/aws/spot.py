"""Spot requests, for which the provider has no function. Each method raises CloudApiError."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from gpurig.clouds.api_calls import as_api_errors
from gpurig.clouds.aws.client import Amazon, pages
from gpurig.clouds.aws.resources import LIVE_STATES, SPOT_TAG, tags_in

# A request in any other state never launches again.
_PERSISTING = ["open", "active", "disabled"]


class SpotRequest(NamedTuple):
    id: str
    # Such as fulfilled, or instance-stopped-by-user.
    status: str
    # The request's latest instance, and the instance that its tag names.
    instance: str | None
    made_for: str | None


class SpotMarket(Amazon):
    def requests(self, ids: Sequence[str] = (), tagged: Sequence[str] = ()) -> list[SpotRequest]:
        """Returns the persisting requests that have one of these ids, or a tag that matches one of these patterns."""
        with as_api_errors():
            found = [
                _request(one)
                for name, values in (("spot-instance-request-id", ids), (f"tag:{SPOT_TAG}", tagged))
                for one in (self._described({name: values, "state": _PERSISTING}) if values else ())
            ]
        return list(dict.fromkeys(found))

    def living(self, instance_ids: Sequence[str]) -> set[str]:
        with as_api_errors():
            wanted = {"instance-id": instance_ids, "instance-state-name": LIVE_STATES}
            return set(pages(self._ec2, "instances", wanted).search("Reservations[].Instances[].InstanceId"))

    def end(self, request_id: str) -> list[str]:
        """Cancels the request and terminates its instance. Returns that instance's id, if there is one."""
        with as_api_errors():
            self._ec2.cancel_spot_instance_requests(SpotInstanceRequestIds=[request_id])
            # Read after the cancellation, when the request can launch no further instance.
            latest = [one.get("InstanceId") for one in self._described({"spot-instance-request-id": [request_id]})]
            launched = sorted(self.living(ids)) if (ids := list(filter(None, latest))) else []
            if launched:
                self._ec2.terminate_instances(InstanceIds=launched)
        return launched

    def _described(self, wanted: Mapping[str, Sequence[str]]) -> Iterator[dict[str, Any]]:
        for page in pages(self._ec2, "spot_instance_requests", wanted):
            yield from page["SpotInstanceRequests"]


def _request(record: Mapping[str, Any]) -> SpotRequest:
    made_for = tags_in(record).get(SPOT_TAG, "").partition("/")[2] or None
    return SpotRequest(record["SpotInstanceRequestId"], record["Status"]["Code"], record.get("InstanceId"), made_for)
