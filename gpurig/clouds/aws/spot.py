"""Spot requests, for which the provider has no function. Each method raises Unanswered."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from gpurig.clouds.api_calls import answering
from gpurig.clouds.aws.client import Amazon
from gpurig.clouds.aws.resources import LIVE_STATES, SPOT_TAG

# One in any other state never launches again.
_PERSISTING = ["open", "active", "disabled"]


class SpotRequest(NamedTuple):
    id: str
    # Such as fulfilled, or instance-stopped-by-user.
    status: str
    # Its latest instance, and the one that its tag names.
    instance: str | None
    made_for: str | None


class SpotMarket(Amazon):
    def requests(self, ids: Sequence[str] = (), tagged: Sequence[str] = ()) -> list[SpotRequest]:
        """Those that persist, and have one of these ids or a tag that fits one of these patterns."""
        with answering():
            found = [
                _request(one)
                for name, values in (("spot-instance-request-id", ids), (f"tag:{SPOT_TAG}", tagged))
                for one in (self._described({name: values, "state": _PERSISTING}) if values else ())
            ]
        return list(dict.fromkeys(found))

    def living(self, instance_ids: Sequence[str]) -> set[str]:
        with answering():
            filters = _filters({"instance-id": instance_ids, "instance-state-name": LIVE_STATES})
            pages = self._ec2.get_paginator("describe_instances").paginate(Filters=filters)
            return set(pages.search("Reservations[].Instances[].InstanceId"))

    def end(self, request_id: str) -> list[str]:
        """Cancels it, and terminates what it has launched. Returns that instance's id, if there is one."""
        with answering():
            self._ec2.cancel_spot_instance_requests(SpotInstanceRequestIds=[request_id])
            # Only now can it launch no more.
            latest = [one.get("InstanceId") for one in self._described({"spot-instance-request-id": [request_id]})]
            launched = sorted(self.living(ids)) if (ids := list(filter(None, latest))) else []
            if launched:
                self._ec2.terminate_instances(InstanceIds=launched)
        return launched

    def _described(self, wanted: Mapping[str, Sequence[str]]) -> Iterator[dict[str, Any]]:
        for page in self._ec2.get_paginator("describe_spot_instance_requests").paginate(Filters=_filters(wanted)):
            yield from page["SpotInstanceRequests"]


def _filters(wanted: Mapping[str, Sequence[str]]) -> list[dict[str, Any]]:
    """Unlike an id that is asked for by itself, one in a filter may be unknown."""
    return [{"Name": name, "Values": list(values)} for name, values in wanted.items()]


def _request(described: Mapping[str, Any]) -> SpotRequest:
    tags = {tag["Key"]: tag["Value"] for tag in described.get("Tags", [])}
    made_for = tags.get(SPOT_TAG, "").partition("/")[2] or None
    return SpotRequest(
        described["SpotInstanceRequestId"], described["Status"]["Code"], described.get("InstanceId"), made_for
    )
