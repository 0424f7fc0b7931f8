"""EC2's spot requests for AWS's real client, answered from the stand-in's account."""

import sys
from fnmatch import fnmatchcase

from gpurig.rehearsal import aws_spot
from gpurig.rehearsal.aws_account import Key

# The command, but for its refusal to ask a client about a stand-in. The stack's endpoints are the test's own.
_GPURIG = """
from gpurig.engine import spot
from gpurig.__main__ import main
spot.has_client, spot.PAUSE_SECONDS = lambda _: True, 0
main()
"""


def gpurig(project, *arguments, fails=False):
    return project._run([sys.executable, "-c", _GPURIG, *arguments], fails)


def _fitting(request, things):
    """The things that pass the request's filters. A filter that they lack is a KeyError."""
    values, wanted = request.values, {}
    for name in (name for name in values if name.endswith(".Name")):
        wanted[values[name]] = [values[key] for key in values if key.startswith(name.replace("Name", "Value."))]
    return [
        thing
        for thing in things
        if all(any(fnmatchcase(thing[name], one) for one in patterns) for name, patterns in wanted.items())
    ]


def answer_from(server, account, region):
    cancelled = []

    def requests():
        for key, request in account.all_of(region, "spot").items():
            tag = (account.outputs(key._replace(kind="tags")) or {}).get("value", "")
            yield request | {"spot-instance-request-id": key.id, "state": "active", "tag:gpurig-spot": tag}

    def describe_requests(request):
        items = (
            f"<item><spotInstanceRequestId>{one['spot-instance-request-id']}</spotInstanceRequestId>"
            f"<status><code>{one['status']}</code></status><instanceId>{one['instanceId']}</instanceId>"
            f"<tagSet><item><key>gpurig-spot</key><value>{one['tag:gpurig-spot']}</value></item></tagSet></item>"
            for one in _fitting(request, [*requests(), *cancelled])
        )
        return f"<r><spotInstanceRequestSet>{''.join(items)}</spotInstanceRequestSet></r>"

    def describe_instances(request):
        vms = account.all_of(region, "instances").items()
        found = _fitting(
            request, [{"instance-id": key.id, "instance-state-name": vm["instanceState"]} for key, vm in vms]
        )
        items = "".join(f"<item><instanceId>{vm['instance-id']}</instanceId></item>" for vm in found)
        return f"<r><reservationSet><item><instancesSet>{items}</instancesSet></item></reservationSet></r>"

    def cancel(request):
        request_id = request.values["SpotInstanceRequestId.1"]
        cancelled.extend(one | {"state": "cancelled"} for one in requests() if request_id in one.values())
        aws_spot.cancel(account, region, request_id)
        return "<r/>"

    def terminate(request):
        aws_spot.terminate(account, Key(region, "instances", request.values["InstanceId.1"]))
        return "<r/>"

    server.replies |= {
        "DescribeSpotInstanceRequests": describe_requests,
        "DescribeInstances": describe_instances,
        "CancelSpotInstanceRequests": cancel,
        "TerminateInstances": terminate,
    }
