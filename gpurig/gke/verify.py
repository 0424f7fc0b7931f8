"""Runs the verify Job and waits for it. The request is on standard input, and the last line printed is the result."""

import json
import os
import sys
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from gpurig.gke import api
from gpurig.gke.api import Kubernetes
from gpurig.gke.job import LABELS, Failed, check_report
from gpurig.plan.payload import RESULT_MARK

# The stack's `gcp:` keys, as JSON, so that the Job is started with the provider's identity.
SETTINGS_VARIABLE = "GPURIG_GCP_SETTINGS"
JOBS = "/apis/batch/v1/namespaces/default/jobs"
_CORE = "/api/v1/namespaces/default"
# Kubernetes ends the Job at its deadline. If it fails to, gpurig gives up this much later.
_GRACE_SECONDS = 120


def run_job(cluster: Kubernetes, manifest: Mapping[str, Any], say: Callable[[str], None]) -> str:
    """Returns the Pod's report."""
    # An earlier run's Pod would hold, or wait for, the same GPUs.
    ours = ",".join(map("=".join, LABELS.items()))
    cluster.call("DELETE", JOBS, labelSelector=ours, propagationPolicy="Background")
    name = cluster.call("POST", JOBS, manifest, fieldValidation="Strict")["metadata"]["name"]
    say(f"started the Job {name}")
    seconds = manifest["spec"]["activeDeadlineSeconds"]
    deadline, last_seen = time.monotonic() + seconds + _GRACE_SECONDS, "the Job has no Pod"
    while True:
        status = cluster.call("GET", f"{JOBS}/{name}").get("status", {})
        conditions = {one["type"]: one for one in status.get("conditions", []) if one["status"] == "True"}
        pods = cluster.call("GET", f"{_CORE}/pods", labelSelector=f"batch.kubernetes.io/job-name={name}")["items"]
        pod = max(pods, key=lambda one: one["metadata"]["creationTimestamp"], default=None)
        # Do not wait for the Job to complete, since the autoscaler deletes a finished Pod along with its node.
        if done := [one for one in pods if one["status"].get("phase") == "Succeeded"]:
            return str(_state(done[0], "terminated").get("message", ""))
        failure = conditions.get("Failed") or conditions.get("FailureTarget")
        if (failure and failure.get("reason") == "DeadlineExceeded") or time.monotonic() > deadline:
            raise Failed(f"the Job did not end in {seconds / 60:g} minutes (gke.verifyTimeout); last seen: {last_seen}")
        if failure:
            raise Failed(_failure_cause(pod) or failure.get("message", "the Job failed"))
        if "Complete" in conditions:
            raise Failed("the Job's Pod was deleted before its report was read")
        last_seen = _latest_event(cluster, pod["metadata"]["name"] if pod else name) or last_seen
        say(last_seen)
        time.sleep(api.POLL_SECONDS)


def _state(pod: Mapping[str, Any], which: str) -> dict[str, Any]:
    states = [container["state"] for container in pod["status"].get("containerStatuses", [])]
    return dict(states[0].get(which, {})) if states else {}


def _failure_cause(pod: Mapping[str, Any] | None) -> str:
    if pod is None:
        return ""
    end = _state(pod, "terminated")
    last_line = (end.get("message") or pod["status"].get("message") or "").strip().rpartition("\n")[2]
    return last_line or (f"the Pod ended with status {end['exitCode']} ({end.get('reason')})" if end else "")


def _latest_event(cluster: Kubernetes, name: str) -> str:
    """Returns the latest event. The scheduler's repeats rank last, or they would hide a quota error or stock-out."""
    events = cluster.call("GET", f"{_CORE}/events", fieldSelector=f"involvedObject.name={name}")["items"]

    def rank(event: Mapping[str, Any]) -> tuple[bool, str]:
        return event.get("reason") != "FailedScheduling", event.get("lastTimestamp") or event.get("eventTime") or ""

    latest = max(events, key=rank, default=None)
    return " ".join(f"{latest.get('reason')}: {latest.get('message', '')}".split()) if latest else ""


def google_token(settings: Mapping[str, str]) -> str:
    from gpurig.clouds.api_calls import CloudApiError
    from gpurig.clouds.gcp.client import Google

    try:
        return Google(settings, "").token
    except CloudApiError as error:
        raise Failed(f"Google gave no token for the cluster: {error}") from None


def main() -> None:
    request, said = json.load(sys.stdin), [""]

    def say(line: str) -> None:
        if line != said[0]:
            print(line, flush=True)
        said[0] = line

    try:
        token = partial(google_token, json.loads(os.environ.get(SETTINGS_VARIABLE) or "{}"))
        cluster = Kubernetes(request["endpoint"], request["certificate"], token, say)
        result = check_report(run_job(cluster, request["job"], say), request["expected"])
    except Failed as failed:
        # The same words as the runner uses for a machine's step.
        sys.exit(f"Step verify failed: {failed}")
    print(RESULT_MARK + json.dumps(result))


if __name__ == "__main__":
    main()
