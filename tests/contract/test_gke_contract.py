"""What a GKE stack declares, given to Google's own provider, and by it to APIs that hold to the discovery documents."""

import json
from copy import deepcopy
from pathlib import Path

import pytest
from contract import compute_api, stacks, tools
from contract.clouds import Gcp
from contract.tofu import Rejected
from contract.translate import Stack

from gpurig.base.problems import Refused
from gpurig.config import stackfile

pytestmark = pytest.mark.contract
ACCOUNT = "nodes@test-project.iam.gserviceaccount.com"


class Gke(Gcp):
    def __init__(self, folder):
        super().__init__(folder)
        server = str(Path(__file__).with_name("container_api.py"))
        self.tofu.launcher = [server if word == compute_api.__file__ else word for word in self.tofu.launcher]
        self._settings["container_custom_endpoint"] = f"http://127.0.0.1:{compute_api.PORT}/v1/"

    def run(self, *wanted):
        self.apply(self.declare_on_mocks(wanted)[0])


@pytest.fixture
def gke(tmp_path):
    return Gke(tmp_path)


def stack(name="gke-l4", *edits):
    return Stack(name, stackfile.load("gke-l4", [f"gcp:project={stacks.PROJECT}", *edits]).config)


@pytest.mark.more
def test_the_shipped_stack_reaches_the_api(gke):
    gke.run(stack())

    cluster, pools = gke.received("clusters")["gpurig-gke-l4"], gke.received("nodePools")
    assert gke.received("networks")["gpurig-gke-l4--gke"]["mtu"] == 8896
    assert cluster["networkConfig"]["datapathProvider"] == "ADVANCED_DATAPATH"
    allowed = cluster["controlPlaneEndpointsConfig"]["ipEndpointsConfig"]["authorizedNetworksConfig"]
    assert allowed["enabled"] and allowed["gcpPublicCidrsAccessEnabled"] is False
    assert [block["cidrBlock"] for block in allowed["cidrBlocks"]] == ["198.51.100.4/32"]
    assert pools.keys() == {"system", "gpu"}
    assert not pools["gpu"].get("initialNodeCount")
    assert pools["gpu"]["autoscaling"].items() >= {"enabled": True, "minNodeCount": 0, "maxNodeCount": 4}.items()
    assert pools["gpu"]["config"]["spot"]
    assert pools["gpu"]["config"]["accelerators"] == [
        {
            "acceleratorType": "nvidia-l4",
            "acceleratorCount": "1",
            "gpuDriverInstallationConfig": {"gpuDriverVersion": "LATEST"},
        }
    ]


@pytest.mark.slow
def test_every_family_and_option_reaches_the_api(gke):
    options = [f"machine.serviceAccount={ACCOUNT}", "machine.labels={team: a}", "machine.tags=lab", "network.nic=gvnic"]
    options += ["machine.provisioning=reservation", "machine.reservation=kept", "software.driver=535"]
    wanted = [stack("x" * 45, *options, "gke={channel: stable, systemType: n4-standard-2}")]
    for name, machine in stacks.machines("gcp").items():
        edits = [f"machine.type={machine.get('type')}", f"machine.gpu={machine['gpu']}", "machine.cpus=1"]
        wanted.append(stack(name, *edits, f"machine.zones={machine['zones'][0]}", "limits.hourlyCost=999"))
    with pytest.raises(Refused) as without_a_gpu:
        stacks.plan_of(wanted.pop())
    assert ("invalid-value", "machine.gpu") in [(one.code, one.path) for one in without_a_gpu.value.problems]

    gke.run(*wanted)

    assert len(gke.received("clusters")) == len(wanted) > 10
    nodes = wanted[0].part_of(gke.state)["gpu-pool"]["node_config"][0]
    assert (nodes["service_account"], nodes["tags"], nodes["gvnic"]) == (ACCOUNT, ["lab"], [{"enabled": True}])
    assert nodes["reservation_affinity"][0]["values"] == ["kept"]


@pytest.mark.slow
def test_the_provider_replaces_what_the_planner_says_and_can_destroy_it(gke):
    shipped = stack()
    gke.run(shipped)

    def actions(*edits):
        shipped.edits = edits
        changes = shipped.part_of(gke.plan(gke.declare_on_mocks([shipped])[0]).changes)
        return {name: action for name, (action, _) in changes.items()}

    # The local API has no instance groups, from which the provider reads a pool's size.
    same = {"system-pool": "update"}
    assert actions() == same
    assert actions("machine.nodes=8", "network.sshFrom=10.1.1.1") == same | {"gke": "update", "gpu-pool": "update"}
    assert actions("software.driver=535") == same | {"gpu-pool": "replace"}
    assert actions(f"machine.serviceAccount={ACCOUNT}") == dict.fromkeys(("system-pool", "gpu-pool"), "replace")
    assert actions("machine.zones=us-east4-a") == dict.fromkeys(("gke", "system-pool", "gpu-pool"), "replace")

    gke.tofu.apply(gke.translate(gke.applied), "-destroy")
    assert not gke.received("clusters")


@pytest.mark.slow
def test_a_wrong_field_or_enum_value_is_rejected(gke):
    shipped = stack()
    resources, _ = gke.declare_on_mocks([shipped])

    def with_nodes(**inputs):
        edited = deepcopy(resources)
        shipped.part_of(edited)["gpu-pool"].inputs["nodeConfig"] |= inputs
        return edited

    with pytest.raises(Rejected, match=r"nodeConfig\.driver is no input"):
        gke.apply(with_nodes(driver="580"))
    driver = {"type": "nvidia-l4", "count": 1, "gpuDriverInstallationConfig": {"gpuDriverVersion": "580"}}
    with pytest.raises(Rejected, match=r"gpu_driver_version to be one of"):
        gke.apply(with_nodes(guestAccelerators=[driver]))


@pytest.mark.slow
def test_the_local_api_holds_requests_to_the_discovery_document():
    document = tools.package_file("googleapiclient/discovery_cache/documents/container.v1.json")
    schemas, body = json.loads(document.read_bytes())["schemas"], {"gpuDriverVersion": "NEWEST", "branch": "580"}
    assert len(list(compute_api.faults(body, {"$ref": "GPUDriverInstallationConfig"}, schemas, ""))) == 2
