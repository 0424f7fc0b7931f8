"""What the program declares, applied by Google's provider to an API that enforces the Compute discovery document.

Neither knows which disks or provisioning models a machine family allows, nor which images exist.
"""

from copy import deepcopy

import pulumi
import pytest
from contract import stacks
from contract.clouds import Gcp
from contract.tofu import Rejected

from gpurig.base.names import resource_name
from gpurig.base.problems import Refused
from gpurig.catalog import catalog
from gpurig.clouds.gcp.provider import GcpProvider
from gpurig.clouds.gcp.resources import ACCOUNT as SERVICE_ACCOUNT
from gpurig.clouds.gcp.resources import BUCKET_MEMBER

pytestmark = pytest.mark.contract

ACCOUNT = f"runner@{stacks.PROJECT}.iam.gserviceaccount.com"
MODELS = {
    "standard": {},
    "spot": {"provisioning": "spot"},
    "flex-start": {"provisioning": "flex-start", "maxRunDuration": "2h"},
    "reservation": {"provisioning": "reservation", "reservation": "kept"},
}
OTHERS_BINDING = {"role": "roles/storage.objectViewer", "members": ["user:ada@example.com"]}
OS_LOGIN_KEY = "gcp:oslogin/sshPublicKey:SshPublicKey"


def stack(name, machine=(), **sections):
    return stacks.stack(name, "gcp", machine, **sections)


def with_every_option():
    machine = {
        "image": "accelerator",
        "shielded": {"secureBoot": True},
        "serviceAccount": ACCOUNT,
        "scopes": ["storage-ro"],
        "tags": ["lab"],
        "labels": {"cost_centre": "a-1"},
    }
    network = {"tier": "standard", "nic": "gvnic", "mtu": 8896}
    return stack("options", machine | MODELS["spot"], network=network, disks={"data": "100GB", "scratch": "375GB"})


def in_an_existing_subnet():
    subnet = "projects/host-project/regions/us-central1/subnetworks/shared"
    network = {"subnet": subnet, "publicAddress": False, "jumpHost": "10.0.0.2"}
    return stack("subnet", {"osLogin": "ada@example.com", "nodes": 2} | MODELS["flex-start"], network=network)


def with_rdma():
    machine = {"gpu": "B200:8", "nodes": 2, "image": "accelerator", "zones": ["us-central1-b"]} | MODELS["spot"]
    return stack("rdma", machine)


def with_buckets():
    buckets = {"/mnt/data": "gs://data/my images", "/mnt/runs": {"url": "gs://runs", "writable": True}}
    return stack("buckets", {"nodes": 2}, buckets=buckets)


def validate_and_apply(gcp, wanted):
    """Returns the request for each stack's VM."""
    resources, lookups = gcp.declare_on_mocks(wanted)
    gcp.tofu.validate(gcp.translate(resources | lookups))
    # OS Login is another API, so its key is only validated.
    compute = {address: resource for address, resource in resources.items() if resource.token != OS_LOGIN_KEY}
    for resource in compute.values():
        resource.depends_on = [address for address in resource.depends_on if address in compute]
    gcp.apply(compute)
    received = gcp.received("instances")
    return {each.name: received[resource_name(each.name)] for each in wanted}


@pytest.fixture
def gcp(tmp_path):
    return Gcp(tmp_path)


def test_the_shipped_stacks_and_every_option_reach_the_api(gcp):
    gcp.add_bucket("data", [OTHERS_BINDING])
    gcp.add_bucket("runs")
    options = [with_every_option(), in_an_existing_subnet(), with_rdma(), with_buckets()]
    vms = validate_and_apply(gcp, [*stacks.shipped("gcp"), *options])

    assert vms["gcp-t4-exla"]["guestAccelerators"][0]["acceleratorType"].endswith("/nvidia-tesla-t4")
    vm = vms["options"]
    assert (vm["labels"]["cost_centre"], vm["tags"]["items"]) == ("a-1", ["lab"])
    assert vm["shieldedInstanceConfig"]["enableSecureBoot"]
    # The provider sends an alias that it does not know as it is, and the API would refuse that.
    scope = "https://www.googleapis.com/auth/devstorage.read_only"
    assert vm["serviceAccounts"] == [{"email": ACCOUNT, "scopes": [scope]}]
    assert [disk["interface"] for disk in vm["disks"] if disk.get("type") == "SCRATCH"] == ["NVME"]
    (nic,) = vm["networkInterfaces"]
    assert (nic["nicType"], nic["accessConfigs"][0]["networkTier"]) == ("GVNIC", "STANDARD")
    assert gcp.received("networks")["gpurig-options"]["mtu"] == 8896
    (nic,) = vms["subnet"]["networkInterfaces"]
    assert nic["subnetwork"].startswith("projects/host-project/") and not nic.get("accessConfigs")
    assert int(vms["subnet"]["scheduling"]["maxRunDuration"]["seconds"]) == 7200
    check_clusters(gcp)
    check_grants(gcp)


def check_grants(gcp):
    [account], vms = gcp.received("serviceAccounts").values(), gcp.received("instances")
    own = [{"email": account["email"], "scopes": ["https://www.googleapis.com/auth/devstorage.read_write"]}]
    assert vms["gpurig-buckets"]["serviceAccounts"] == vms["gpurig-buckets--1"]["serviceAccounts"] == own
    members = [f"serviceAccount:{account['email']}"]
    assert gcp.bindings("runs") == [{"role": "roles/storage.objectUser", "members": members}]
    others, ours = gcp.bindings("data")
    assert (others, ours["role"], ours["members"]) == (OTHERS_BINDING, "roles/storage.objectViewer", members)
    assert ours["condition"]["expression"].endswith('.startsWith("projects/_/buckets/data/objects/my images/")')
    # Recovery from a killed run works these ids out.
    for address, resource in gcp.applied.items():
        if resource.token in (SERVICE_ACCOUNT, BUCKET_MEMBER):
            inputs = resource.inputs | {"member": members[0]}
            assert (
                GcpProvider().id_of(resource.token, inputs, {"gcp:project": stacks.PROJECT}) == gcp.state[address]["id"]
            )


def check_clusters(gcp):
    vms, networks, rules = gcp.received("instances"), gcp.received("networks"), gcp.received("firewalls")
    subnets, policies = gcp.received("subnetworks"), gcp.received("resourcePolicies")

    def named(link):
        return link.rpartition("/")[2]

    def wiring(vm):
        nics = vm["networkInterfaces"]
        return [(nic["nicType"], named(subnets[named(nic["subnetwork"])]["network"])) for nic in nics]

    for name in ("gpurig-gcp-h100-cluster", "gpurig-rdma"):
        head, worker = vms[name], vms[f"{name}--1"]
        assert wiring(head) == wiring(worker)
        [policy] = {named(link) for vm in (head, worker) for link in vm["resourcePolicies"]}
        assert policies[policy]["groupPlacementPolicy"] == {"collocation": "COLLOCATED"}
        assert rules[f"{name}--nodes"]["sourceTags"] == head["tags"]["items"] == worker["tags"]["items"]
    h100, b200 = wiring(vms["gpurig-gcp-h100-cluster"]), wiring(vms["gpurig-rdma"])
    assert [(kind, networks[network]["mtu"]) for kind, network in set(h100)] == [("GVNIC", 8244)] * 5
    assert [kind for kind, _ in b200] == ["GVNIC"] * 2 + ["MRDMA"] * 8
    [roce] = {network for kind, network in b200 if kind == "MRDMA"}
    assert networks[roce]["networkProfile"].endswith("/global/networkProfiles/us-central1-b-vpc-roce")
    assert roce not in {named(rule["network"]) for rule in rules.values()}


def test_a_wrong_field_or_enum_value_is_rejected(gcp):
    plain = stack("plain")
    resources, _ = gcp.declare_on_mocks([plain])

    def with_inputs(**inputs):
        edited = deepcopy(resources)
        plain.part_of(edited)["vm"].inputs |= inputs
        return edited

    with pytest.raises(Rejected, match=r"scheduling\.onMaintenance is no input"):
        gcp.apply(with_inputs(scheduling={"onMaintenance": "TERMINATE"}))
    with pytest.raises(Rejected, match=r"nic_type to be one of .* got GVNICC"):
        gcp.apply(with_inputs(networkInterfaces=[{"network": "default", "nicType": "GVNICC"}]))
    # The provider lets this one through, and the discovery document does not.
    with pytest.raises(Rejected, match="onHostMaintenance: 'TERMINATED' is not one of"):
        gcp.apply(with_inputs(scheduling={"onHostMaintenance": "TERMINATED"}))


def is_allowed(candidate):
    try:
        stacks.plan_of(candidate)
    except Refused as refused:
        if {problem.path for problem in refused.problems if problem.severity == "error"} != {"machine.provisioning"}:
            raise
        return False
    return True


@pytest.mark.slow
def test_every_family_reaches_the_api_with_each_provisioning_model_that_it_allows(gcp):
    wanted = []
    for name, machine in stacks.machines("gcp").items():
        disks = {"data": "100GB", "scratch": "375GB"}
        candidates = [stack(f"{name}-{model}", machine | keys, disks=disks) for model, keys in MODELS.items()]
        allowed = list(filter(is_allowed, candidates))
        assert allowed, f"{name} cannot be had in any way"
        wanted += allowed

    vms = validate_and_apply(gcp, wanted)

    for each in wanted:
        plan, vm = stacks.plan_of(each), vms[each.name]
        model = {"spot": "SPOT", "flex-start": "FLEX_START"}.get(plan.machine.provisioning, "STANDARD")
        assert (vm["scheduling"]["provisioningModel"] or "STANDARD") == (
            "RESERVATION_BOUND" if plan.vm.reservation_bound else model
        ), each.name
        assert vm["machineType"].endswith(f"/{plan.machine.type}"), each.name
        assert bool(vm.get("guestAccelerators")) == (each.name.startswith("n1-")), each.name
        assert vm.get("reservationAffinity", {}).get("values", [None]) == [plan.vm.reservation], each.name
        assert sum(disk.get("type") == "SCRATCH" for disk in vm["disks"]) == plan.vm.local_ssds, each.name


@pytest.mark.slow
def test_the_provider_understands_the_name_of_every_image(gcp):
    plain = {name: system.recipe.gcp_image for name, system in catalog().os.items() if system.recipe}
    machines = [({"os": name}, image) for name, image in plain.items() if image]
    machines += [({"os": each.os, "image": each.kind}, each.name) for each in catalog().clouds["gcp"].driver_images]

    vms = validate_and_apply(gcp, [stack(f"image-{n}", machine) for n, (machine, _) in enumerate(machines)])

    for vm, (_, image) in zip(vms.values(), machines, strict=True):
        project, _, family = image.partition("/")
        assert vm["disks"][0]["initializeParams"]["sourceImage"] == f"projects/{project}/global/images/family/{family}"


@pytest.mark.slow
def test_the_lookups_understand_the_providers_answers_and_its_word_for_absent(gcp):
    plain = stack("plain")
    gcp.apply(gcp.declare([plain]))
    assert not plain.declared.resources["data"].import_id

    gcp.declare([plain])
    assert plain.declared.resources["data"].import_id == plain.part_of(gcp.state)["data"]["id"]
    assert "bootDisk.initializeParams.image" in plain.declared.resources["vm"].ignore_changes
    plain.edits = ["disks.boot=40GB"]
    with pytest.raises(pulumi.RunError, match=r"disks\.boot: .* 50 GB"):
        gcp.declare([plain])
    with pytest.raises(pulumi.RunError, match=r"network\.subnet: .*projects/.*/subnetworks/missing"):
        gcp.declare([stack("other", network={"subnet": "missing"})])
