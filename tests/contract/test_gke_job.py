"""The verify Job on a real Kubernetes control plane, with its probe on a stand-in for the driver."""

import os
import subprocess

import pytest
from support import kubernetes
from support.kubernetes import PODS, TOKEN, until
from support.plans import plan_of

from gpurig.engine import gke_contents
from gpurig.gke import api, job, verify
from gpurig.gke.job import Failed
from gpurig.gke.kubeconfig import kubeconfig
from gpurig.plan.gke import CLUSTER
from gpurig.state import State

pytestmark = [pytest.mark.contract, pytest.mark.slow]


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setattr(api, "POLL_SECONDS", 0.2)
        with kubernetes.running(tmp_path_factory.mktemp("kubernetes")) as cluster:
            yield cluster


@pytest.fixture
def cluster(control_plane):
    control_plane.mtu, control_plane.fault, control_plane.pods_run = 8896, "", []
    control_plane.remove_node()
    return control_plane


def verified(cluster, say=lambda line: None, client=None, **spec):
    (step,) = plan_of("machine.gpu=L4:2", stack="gke-l4").steps
    manifest = job.manifest(step)
    manifest["spec"] |= spec
    return job.check_report(verify.run_job(client or cluster.api, manifest, say), step.parameters)


def test_it_waits_for_a_node_and_then_passes_on_each_gpu(cluster):
    def scale_up(line):
        if line.startswith("FailedScheduling") and not cluster.api.call("GET", "/api/v1/nodes")["items"]:
            cluster.add_node()

    result = verified(cluster, scale_up)
    assert result["status"] == "verified"
    assert "on each of 2 (Stand-in)" in result["checks"][1]["detail"]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("flipped-bit", f"GPU 0 computed {job.SUM_OF_SQUARES - 1}"),
        ("no-device", "cuInit failed with CUDA_ERROR_NO_DEVICE"),
        ("no-driver", "the Pod has no driver: libcuda.so.1"),
    ],
)
def test_a_fault_fails_it_at_the_first_try(cluster, fault, cause):
    cluster.fault = fault
    cluster.add_node()
    with pytest.raises(Failed, match=cause):
        verified(cluster)
    assert len(cluster.pods_run) == 1


def test_a_pod_that_does_not_inherit_the_mtu_fails_it(cluster):
    cluster.mtu = 1460
    cluster.add_node()
    with pytest.raises(Failed, match="the Pod has the MTU 1460, and the network 8896"):
        verified(cluster)


def test_a_preempted_pod_is_made_again_and_earlier_jobs_are_gone(cluster):
    cluster.add_node()
    verified(cluster)
    cluster.fault, cluster.pods_run = "preempted", []
    assert verified(cluster)["status"] == "verified"
    assert len(cluster.pods_run) == 2
    assert len(cluster.api.call("GET", verify.JOBS)["items"]) == 1


def test_without_enough_gpus_it_gives_up_and_leaves_no_pod_asking_for_them(cluster):
    cluster.add_node(gpus=1)
    with pytest.raises(Failed, match=r"did not end .* last seen: FailedScheduling.*Insufficient nvidia.com/gpu"):
        verified(cluster, activeDeadlineSeconds=6)
    until(lambda: not cluster.api.call("GET", PODS, fieldSelector="status.phase=Pending")["items"])


def test_an_unknown_field_and_a_stranger_are_refused(cluster):
    with pytest.raises(Failed, match=r"400: .*unknown field .*spec\.retries"):
        verified(cluster, retries=1)
    stranger = api.Kubernetes(cluster.endpoint, cluster.certificate, lambda: "stranger", print)
    with pytest.raises(Failed, match=r'403: .*User "stranger" cannot'):
        verified(cluster, client=stranger)


def test_a_server_with_another_name_gets_no_token(cluster):
    renamed = cluster.endpoint.replace("127.0.0.1", "127.1")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Failed, match="is not this cluster"):
        patch.setenv("no_proxy", "*")
        verified(cluster, client=api.Kubernetes(renamed, cluster.certificate, lambda: TOKEN, print))


def test_kubectl_gets_in_with_the_kubeconfig(cluster, tmp_path):
    (tmp_path / "config").write_text(kubeconfig("gpurig-gke-l4", cluster.endpoint, cluster.certificate))
    head = '"apiVersion": "client.authentication.k8s.io/v1beta1", "kind": "ExecCredential"'
    plugin = tmp_path / "gke-gcloud-auth-plugin"
    plugin.write_text(f"""#!/bin/sh\necho '{{{head}, "status": {{"token": "{TOKEN}"}}}}'\n""")
    plugin.chmod(0o755)
    command = [kubernetes.prefix() / "bin/kubectl", "--kubeconfig", tmp_path / "config", "auth", "whoami"]
    environment = {"PATH": f"{tmp_path}:{os.defpath}", "HOME": str(tmp_path)}
    assert "deployer" in subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout


def test_load_balancers_volumes_and_the_users_pods_are_listed(cluster, monkeypatch):
    outputs = {"endpoint": cluster.endpoint, "masterAuth": {"clusterCaCertificate": cluster.certificate}}
    state, call = State({"resources": [{"urn": "gke", "type": CLUSTER, "outputs": outputs}]}), cluster.api.call
    monkeypatch.setattr(gke_contents, "google_token", lambda _: TOKEN)
    assert gke_contents.left_billing(state, {}) == gke_contents.running_pods(state, {}) == []

    service = {"metadata": {"name": "llm"}, "spec": {"type": "LoadBalancer", "ports": [{"port": 80}]}}
    call("POST", "/api/v1/namespaces/default/services", service)
    disk = {"csi": {"driver": "pd.csi.storage.gke.io", "volumeHandle": "projects/p/zones/z/disks/d"}}
    disk |= {"capacity": {"storage": "200Gi"}, "accessModes": ["ReadWriteOnce"]}
    disk |= {"claimRef": {"namespace": "default", "name": "models"}}
    call("POST", "/api/v1/persistentvolumes", {"metadata": {"name": "one"}, "spec": disk})
    assert gke_contents.left_billing(state, {}) == [
        "the load balancer of Service default/llm",
        "the volume projects/p/zones/z/disks/d of default/models (200Gi)",
    ]
    spec = job.manifest(plan_of(stack="gke-l4").steps[0])["spec"]["template"]["spec"] | {"nodeName": "elsewhere"}
    pod = call("POST", PODS, {"metadata": {"name": "fit"}, "spec": spec})
    call("PUT", f"{PODS}/fit/status", pod | {"status": {"phase": "Running"}})
    assert gke_contents.running_pods(state, {}) == ["Pod default/fit"]
    monkeypatch.setattr(gke_contents, "google_token", lambda _: "stranger")
    assert gke_contents.running_pods(state, {})[0].startswith("any Pod")
