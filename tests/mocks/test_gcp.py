import json

import pytest
from mocks.refusals import program_refuses
from support.project import STEPS
from support.shipped import declare_stack

from gpurig.base import ssh_keys
from gpurig.plan.payload import digest
from gpurig.testing import GcpMocks

USED_DISK = {"size": 100, "lastAttachTimestamp": "2026-01-01", "users": []}


@pytest.fixture
def cloud():
    return GcpMocks()


@pytest.fixture
def declare(cloud, monkeypatch):
    monkeypatch.setattr("components.gcp.host_key.TICK_SECONDS", 0)
    return lambda *overrides: declare_stack(cloud, "gcp:project=test", *overrides)


def test_the_network_has_its_mtu_and_lets_in_only_ssh_from_the_named_addresses(declare):
    declared = declare("network.mtu=8896", "network.sshFrom=[auto, 192.0.2.0/24]")
    network, firewall = declared.inputs("network"), declared.inputs("firewall")
    assert (network["mtu"], network["autoCreateSubnetworks"]) == (8896, False)
    assert declared.inputs("subnet")["region"] == declared.inputs("address")["region"] == "us-central1"
    assert firewall["allows"] == [{"protocol": "tcp", "ports": ["22"]}]
    assert firewall["sourceRanges"] == ["192.0.2.0/24", "198.51.100.4/32"]
    assert declared.resources["firewall"].ignore_changes == ["description"]


@pytest.mark.parametrize("override", ["network.sshFrom=192.0.2.1", "rehearsal.sshPort=2222"])
def test_the_deployers_address_is_not_looked_up_without_auto_or_in_a_rehearsal(declare, override):
    assert "deployer-address" not in declare(override).resources


def test_the_vm_has_its_gpu_disks_and_address_and_is_deleted_before_it_is_replaced(declare):
    declared = declare()
    vm = declared.inputs("vm")
    assert (vm["machineType"], vm["zone"]) == ("n1-standard-8", "us-central1-a")
    assert vm["guestAccelerators"] == [{"type": "nvidia-tesla-t4", "count": 1}]
    assert vm["scheduling"]["onHostMaintenance"] == "TERMINATE"
    assert vm["bootDisk"]["initializeParams"] == {"image": "debian-cloud/debian-12", "size": 50, "type": "pd-balanced"}
    assert vm["attachedDisks"] == [{"source": "link/to/disk", "deviceName": "data"}]
    assert vm["networkInterfaces"][0]["accessConfigs"] == [{"natIp": "203.0.113.9", "networkTier": "PREMIUM"}]
    assert vm["metadata"]["enable-guest-attributes"] == vm["metadata"]["block-project-ssh-keys"] == "TRUE"
    assert declared.resources["vm"].delete_before_replace


def test_only_the_data_disk_is_retained_and_nothing_is_protected(declare):
    requests = declare().resources
    assert [name for name, resource in requests.items() if resource.retain_on_delete] == ["data"]
    assert not any(resource.protect for resource in requests.values())
    assert requests["data"].import_id is None


def test_a_kept_disk_is_adopted_and_decides_the_zone(declare, cloud):
    cloud.disks["us-east1-c"] = USED_DISK
    declared = declare("machine.zones=[us-central1-a, us-east1-c]")
    assert declared.resources["data"].import_id == "projects/test/zones/us-east1-c/disks/gpurig-gcp-t4-exla-data"
    assert declared.inputs("vm")["zone"] == "us-east1-c"
    assert declared.resources["data"].ignore_changes == ["snapshot", "labels"]


def test_a_failed_lookup_is_an_error_and_never_absence(declare, cloud):
    cloud.lookup_error = "googleapi: Error 403: Project 42 is not found and cannot be used for API calls"
    with program_refuses("cloud-error", "gcp:project", "Error 403"):
        declare()


def test_the_ssh_key_is_a_secret_that_is_kept_and_the_vm_gets_only_its_public_half(declare):
    declared = declare()
    kept = declared.inputs("ssh-key")["stdin"]
    assert "stdin" in declared.resources["ssh-key"].secret_inputs
    assert declared.resources["ssh-key"].ignore_changes == ["stdin"]
    assert declared.inputs("vm")["metadata"]["ssh-keys"] == f"gpurig:{ssh_keys.public_key_of(kept)} gpurig"
    assert "PRIVATE KEY" not in str(declared.inputs("vm"))


def test_the_host_key_is_waited_for_and_pinned_in_every_step(declare, cloud):
    cloud.created = None
    cloud.attributes[:0] = [[], [{"key": "ssh-rsa", "value": "AAAArsa"}]]
    declared = declare()
    assert declared.inputs("host-key")["triggers"] == ["8675309"]
    for step in STEPS:
        connection = declared.inputs(step)["connection"]
        assert "connection" in declared.resources[step].secret_inputs
        assert (connection["host"], connection["hostKey"]) == ("203.0.113.9", "ssh-ed25519 AAAAhost")


def test_each_step_is_triggered_by_the_vms_number_and_its_hash_and_shows_only_a_summary(declare):
    declared = declare()
    for step in STEPS:
        inputs, resource = declared.inputs(step), declared.resources[step]
        assert resource.type == "command:remote:Command"
        assert sorted(resource.ignore_changes) == ["connection", "stdin"]
        assert inputs.keys() == {"connection", "triggers", "create", "stdin", "addPreviousOutputInEnv"}
        identity, shown, trigger, *more = inputs["triggers"]
        # The module is made after every run of the step that installs its packages.
        assert len(more) == (step == "driver")
        job = json.loads(inputs["stdin"])
        assert (identity, trigger) == ("8675309", digest([inputs["create"], job["hash"], ""])[:16])
        assert len(shown["scripts"]) == 8 and len(json.dumps(shown)) < 2000
    assert (
        declared.inputs("exla")["triggers"][1]["builtOn"]["cudnn"] == declared.inputs("cudnn")["triggers"][1]["VERSION"]
    )


def test_the_steps_form_a_graph_behind_the_vm_and_its_firewall(declare):
    declared = declare()
    assert {"vm", "firewall", "host-key"} <= declared.resources["ready"].depends_on
    assert {step: declared.resources[step].depends_on & set(STEPS) for step in STEPS} == {
        "ready": set(),
        "mtu": {"ready"},
        "prepare": {"ready", "mtu"},
        "system_packages": {"prepare"},
        "driver": {"prepare", "system_packages"},
        "idle": {"prepare"},
        "cuda": {"prepare"},
        "cudnn": {"cuda"},
        "elixir": {"prepare"},
        "exla": {"driver", "cuda", "cudnn", "elixir"},
        "verify": set(STEPS) - {"verify"},
    }
