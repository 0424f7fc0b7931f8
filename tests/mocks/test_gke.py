"""What a GKE stack declares."""

import json
import subprocess
import sys

import pytest
import yaml
from mocks.refusals import program_refuses
from support.shipped import declare_stack

from gpurig.testing import GcpMocks


def declare(*edits, mocks=None):
    return declare_stack(mocks or GcpMocks(), "gcp:project=test", *edits, stack="gke-l4")


@pytest.fixture(scope="module")
def shipped():
    return declare()


def test_it_is_a_cluster_with_two_pools_that_destroy_can_delete(shipped):
    assert set(shipped.resources) == {
        "network",
        "subnet",
        "deployer-address",
        "mark",
        "gke",
        "system-pool",
        "gpu-pool",
        "verify",
    }
    assert shipped.inputs("gke")["deletionProtection"] is False
    assert not any(resource.protect or resource.retain_on_delete for resource in shipped.resources.values())
    assert "delete" not in shipped.inputs("verify")
    assert "system-pool" in shipped.resources["gpu-pool"].depends_on
    assert {"system-pool", "gpu-pool"} <= shipped.resources["verify"].depends_on


def test_pods_get_no_token_of_the_nodes_account(shipped):
    assert shipped.inputs("gke")["workloadIdentityConfig"] == {"workloadPool": "test.svc.id.goog"}
    for pool in ("system-pool", "gpu-pool"):
        assert shipped.inputs(pool)["nodeConfig"]["workloadMetadataConfig"] == {"mode": "GKE_METADATA"}


def test_the_control_plane_lets_in_the_deployer_or_else_the_listed_alone(shipped):
    def ranges(declared):
        return [one["cidrBlock"] for one in declared.inputs("gke")["masterAuthorizedNetworksConfig"]["cidrBlocks"]]

    assert ranges(shipped) == ["198.51.100.4/32"]
    assert ranges(declare("network.sshFrom=192.0.2.0/24")) == ["192.0.2.0/24"]


def test_the_kubeconfig_is_a_secret_output_without_a_credential(shipped):
    assert shipped.secret_outputs == {"kubeconfig"}
    config = yaml.safe_load(shipped.outputs["kubeconfig"])
    assert config["clusters"][0]["cluster"] == {"server": "https://203.0.113.7", "certificate-authority-data": "Q0E="}
    assert config["users"][0]["user"].keys() == {"exec"}


def test_the_providers_login_reaches_the_job_as_a_secret():
    verify = declare("gcp:accessToken=hush").resources["verify"]
    inputs, secret = verify.inputs, verify.inputs.pop("environment")
    assert "environment" in verify.secret_inputs
    assert json.loads(secret["GPURIG_GCP_SETTINGS"])["gcp:accessToken"] == "hush"
    assert "hush" not in str(inputs)


def test_new_nodes_or_a_new_cluster_are_verified_again_and_a_larger_pool_is_not(shipped):
    def triggers(declared):
        return declared.inputs("verify")["triggers"]

    assert triggers(declare("machine.nodes=9", "network.sshFrom=192.0.2.1")) == triggers(shipped)
    assert triggers(declare("machine.provisioning=standard")) != triggers(shipped)
    assert triggers(declare(mocks=GcpMocks(authority="TmV3"))) != triggers(shipped)


def test_without_a_project_nothing_is_declared():
    with program_refuses("missing-key", "gcp:project"):
        declare("gcp:project=")


@pytest.mark.more
@pytest.mark.engine
def test_the_program_of_another_cloud_loads_nothing_of_gke_but_its_names():
    code = "import sys, components.main, components.gcp.machine; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"components.gke", "gpurig.gke.api", "gpurig.planner.targets.gke", "pulumi_gcp.container.cluster"} & set(
        loaded
    )
