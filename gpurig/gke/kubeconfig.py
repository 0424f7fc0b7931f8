"""How to connect to a cluster."""

import yaml

OUTPUT = "kubeconfig"


def kubeconfig(name: str, endpoint: str, certificate: str) -> str:
    """Returns a kubeconfig that holds no credential: kubectl gets the user's own from gcloud's plugin."""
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


def how_to_connect(stack: str) -> str:
    return (
        f"Run `pulumi stack output {OUTPUT} --show-secrets --stack {stack} >kubeconfig`, "
        "and use `kubectl --kubeconfig kubeconfig`."
    )
