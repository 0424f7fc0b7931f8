"""Asks Kubernetes what a GKE cluster holds besides the stack's own resources."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from pulumi import automation

from gpurig.base.secret import reveal_secrets
from gpurig.engine.workspace import config_values
from gpurig.gke.api import Kubernetes
from gpurig.gke.job import LABELS, Failed
from gpurig.gke.verify import google_token
from gpurig.plan.gke import CLUSTER
from gpurig.state import State

# The prefixes of the namespaces that GKE manages itself.
_SYSTEM_NAMESPACES = ("kube-", "gke-", "gmp-")


def left_billing(state: State, config: automation.ConfigMap) -> list[str]:
    """Describes what Kubernetes had Google create, which may outlive the cluster. Raises Failed."""
    cluster = _cluster(state, config)
    services = [one for one in _all(cluster, "/api/v1/services") if one["spec"].get("type") == "LoadBalancer"]
    found = [f"the load balancer of Service {_name(one)}{_at(one)}" for one in services]
    ingresses = _all(cluster, "/apis/networking.k8s.io/v1/ingresses")
    found += [f"the load balancer of Ingress {_name(one)}{_at(one)}" for one in ingresses if _at(one)]
    return found + [_volume(one) for one in _all(cluster, "/api/v1/persistentvolumes")]


def running_pods(state: State, config: automation.ConfigMap) -> list[str]:
    """Describes the user's own running Pods. If Pods cannot be listed, some are assumed to be running."""
    try:
        pods = list(_all(_cluster(state, config), "/api/v1/pods", fieldSelector="status.phase=Running"))
    except Failed as failed:
        return [f"any Pod there (none could be listed: {failed})"]
    own = (one for one in pods if not one["metadata"]["namespace"].startswith(_SYSTEM_NAMESPACES))
    return [f"Pod {_name(one)}" for one in own if not LABELS.items() <= one["metadata"].get("labels", {}).items()]


def _cluster(state: State, config: automation.ConfigMap) -> Kubernetes:
    outputs = reveal_secrets(state.of_type(CLUSTER)[0].get("outputs") or {})
    certificate = (outputs.get("masterAuth") or {}).get("clusterCaCertificate")
    if not (outputs.get("endpoint") and certificate):
        raise Failed("the state does not have the control plane's address")
    settings = config_values(config, "gcp")
    return Kubernetes(outputs["endpoint"], certificate, partial(google_token, settings), print, retries=False)


def _all(cluster: Kubernetes, path: str, **query: str) -> Iterator[dict[str, Any]]:
    """Yields every item at this path. Without a limit, Kubernetes answers with the whole list."""
    yield from cluster.call("GET", path, **query).get("items") or []


def _name(one: dict[str, Any]) -> str:
    return f"{one['metadata']['namespace']}/{one['metadata']['name']}"


def _at(one: dict[str, Any]) -> str:
    points = one.get("status", {}).get("loadBalancer", {}).get("ingress") or []
    return "".join(f", at {point.get('ip') or point.get('hostname')}" for point in points[:1])


def _volume(one: dict[str, Any]) -> str:
    spec = one["spec"]
    where = spec.get("csi", {}).get("volumeHandle") or spec.get("gcePersistentDisk", {}).get("pdName")
    claim = f" of {claim['namespace']}/{claim['name']}" if (claim := spec.get("claimRef")) else ""
    return f"the volume {where or one['metadata']['name']}{claim} ({spec['capacity']['storage']})"
