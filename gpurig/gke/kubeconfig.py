"""The way into a cluster."""

import yaml

OUTPUT = "kubeconfig"


def kubeconfig(name: str, endpoint: str, certificate: str) -> str:
    """It holds no credential: kubectl asks gcloud's plugin for the reader's own."""
    plugin = {
        "apiVersion": "client.authentication.k8s.io/v1beta1",
        "command": "gke-gcloud-auth-plugin",
        "installHint": "Run `gcloud components install gke-gcloud-auth-plugin`.",
        "provideClusterInfo": True,
    }
    cluster = {"server": f"https://{endpoint}", "certificate-authority-data": certificate}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "clusters": [{"name": name, "cluster": cluster}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "users": [{"name": name, "user": {"exec": plugin}}],
    }
    return yaml.safe_dump(config, sort_keys=False)


def how_to_get_in(stack: str) -> str:
    return (
        f"Run `pulumi stack output {OUTPUT} --show-secrets --stack {stack} >kubeconfig`, "
        "and use `kubectl --kubeconfig kubeconfig`."
    )
