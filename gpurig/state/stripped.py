"""Cuts a state down to what daily commands read, so that it can be kept on disk."""

import json
from typing import Any

from gpurig.base.secret import hide_secrets
from gpurig.state import State

_OF_A_JOB = ("step", "hash", "script", "folder", "parameters")
# This file of a step has a marker in place of each secret.
_VARIABLES = "variables"


def stripped(state: State) -> State:
    """Returns the state without its scripts, and with no secret but the machines' logins. It can deploy nothing."""
    jobs = {urn: job for node in state.nodes for urn, job in node.state.jobs.items()}
    return State({"resources": [_resource(one, jobs.get(one["urn"])) for one in state.resources]})


def _resource(resource: dict[str, Any], job: dict[str, Any] | None) -> dict[str, Any]:
    kept: dict[str, Any] = hide_secrets(resource)
    if resource["type"].startswith("command:"):
        kept |= {"inputs": {"triggers": kept.get("inputs", {}).get("triggers")}, "outputs": {}}
    if job:
        files = {name: text for name, text in job.get("files", {}).items() if name == _VARIABLES}
        kept["inputs"]["stdin"] = json.dumps({key: job[key] for key in _OF_A_JOB if key in job} | {"files": files})
    if resource["type"].endswith(":Machine") and (outputs := resource.get("outputs")):
        kept["outputs"] |= {key: outputs[key] for key in ("identity", "access") if key in outputs}
    return kept
