"""A cloud VM's options, and what an edit does to the VM that exists."""

import pytest
from support.plans import codes_of, refused_with, spec_of

from gpurig.base import ssh_keys
from gpurig.base.problems import Refused
from gpurig.plan.facts import DiskFacts, Facts, SubnetFacts, VmFacts
from gpurig.planner import make_plan

KEY = ssh_keys.public_key_of(ssh_keys.new_private_key())
L4 = {"cloud": "gcp", "gpu": "L4", "zones": "us-central1-a"}
AWS = {"cloud": "aws", "gpu": "L4", "zones": "us-east-1"}


def planned(machine, facts=None, **sections):
    return make_plan("test", spec_of(machine, limits={"hourlyCost": 500}, **sections), facts)


def edited(before, after, sections_before=None, stopped=False, local_ssd=False, **sections):
    old = planned(before, **(sections_before or {}))
    vm = VmFacts(old.vm.settings, old.boot_disk_gb, local_ssd)
    return planned(before | after, Facts("p", vm_zone=old.machine.zone, vm=vm, vm_stopped=stopped), **sections)


@pytest.mark.parametrize(
    ("machine", "disk_type", "nic"),
    [
        ({"gpu": "T4"}, "pd-balanced", None),
        ({"gpu": "L4"}, "pd-balanced", None),
        ({"gpu": "RTX PRO 6000"}, "hyperdisk-balanced", "GVNIC"),
        ({"gpu": "H100:8"}, "pd-balanced", "GVNIC"),
        ({"gpu": "B200:8", "provisioning": "spot"}, "hyperdisk-balanced", "GVNIC"),
    ],
)
def test_each_family_gets_the_disks_and_the_nic_that_it_allows(machine, disk_type, nic):
    plan = planned({"cloud": "gcp"} | machine, disks={"data": 100})
    assert (plan.machine.disk_type, plan.data_disk.type, plan.vm.nic_type) == (disk_type, disk_type, nic)


@pytest.mark.parametrize("cloud", ["gcp", "aws"])
@pytest.mark.parametrize("image", ["accelerator", "Deep Learning"])
def test_an_image_with_a_driver_decides_the_system_and_the_drivers_source(cloud, image):
    plan = planned({"cloud": cloud, "gpu": "T4", "image": image})
    assert (plan.machine.os, plan.software.driver.source) == ("ubuntu-24.04", "preinstalled")
    assert plan.machine.image.replace(".", "").count("2404") == 1


def test_secure_boot_needs_a_signed_module():
    secure = L4 | {"shielded": {"secureBoot": True}}
    with refused_with("incompatible", "machine.shielded.secureBoot", "ubuntu-24.04"):
        planned(secure)
    assert planned(secure | {"image": "accelerator"}).vm.shielded.secure_boot


@pytest.mark.parametrize(
    ("machine", "sections", "path", "code"),
    [
        (L4, {"disks": {"type": "pd-standard"}}, "disks.type", "incompatible"),
        (L4, {"disks": {"scratch": "1TB"}}, "disks.scratch", "invalid-value"),
        (L4 | {"gpu": "H100:8"}, {"network": {"nic": "virtio"}}, "network.nic", "incompatible"),
        (L4 | {"labels": {"Team": "x"}}, {}, "machine.labels", "invalid-value"),
        (AWS | {"labels": {"gpurig": "x"}}, {}, "machine.labels", "invalid-value"),
        (AWS | {"tags": {"team": "x"}}, {}, "machine.tags", "invalid-value"),
        (L4 | {"scopes": "storage-ro"}, {}, "machine.scopes", "unused-key"),
        (L4 | {"reservation": "mine"}, {}, "machine.reservation", "unused-key"),
        (AWS | {"provisioning": "reservation", "reservation": "mine"}, {}, "machine.reservation", "invalid-value"),
        (L4 | {"provisioning": "flex-start", "maxRunDuration": "8d"}, {}, "machine.maxRunDuration", "invalid-value"),
        (L4 | {"image": "accelerator", "os": "debian-12"}, {}, "machine.image", "unsupported"),
        (L4 | {"image": "accelerator"}, {"software": {"driver": "595"}}, "software.driver", "incompatible"),
        (
            L4 | {"image": "accelerator"},
            {"software": {"driver": {"source": "distro"}}},
            "software.driver.source",
            "unsupported",
        ),
        (AWS | {"image": "debian-cloud/debian-12"}, {}, "machine.image", "unsupported"),
        (L4, {"network": {"publicAddress": False, "sshFrom": "10.0.0.0/8"}}, "network.publicAddress", "invalid-value"),
        (
            L4,
            {"network": {"subnet": "lab", "publicAddress": False, "jumpHost": "bastion"}},
            "network.sshFrom",
            "invalid-value",
        ),
        (L4, {"network": {"mtu": 9001}}, "network.mtu", "invalid-value"),
        (L4, {"network": {"sshKeys": KEY[:-8]}}, "network.sshKeys", "invalid-value"),
        (L4, {"network": {"sshKeys": f'command="id" {KEY}'}}, "network.sshKeys", "invalid-value"),
    ],
)
def test_what_the_cloud_would_refuse_is_refused_first(machine, sections, path, code):
    with pytest.raises(Refused) as refused:
        planned(machine, **sections)
    assert codes_of(refused.value.problems) == [(code, path)]


def test_a_private_key_in_place_of_a_public_one_is_refused_without_being_shown():
    private = ssh_keys.new_private_key()
    with refused_with("insecure", "network.sshKeys") as refused:
        planned(L4, network={"sshKeys": private})
    assert private.splitlines()[2] not in str(refused.value)


def test_a_pasted_file_of_keys_reaches_the_machine_without_its_comments():
    plan = planned(L4, network={"sshKeys": f"# the team\r\n{KEY} ada, $(id)\r\n\r\n"})
    assert plan.steps[0].parameters["SSH_KEYS"] == KEY


def test_behind_a_jump_host_ssh_is_open_to_it_alone():
    network = planned(L4, network={"subnet": "lab", "publicAddress": False, "jumpHost": "me@10.1.2.3"}).network
    assert (network.ssh_from, network.address_service, network.jump_host.user) == (("10.1.2.3/32",), None, "me")


def test_one_clouds_keys_only_warn_on_the_other():
    plan = planned(AWS | {"shielded": {"vtpm": True}, "tags": "web"}, network={"tier": "standard"})
    assert {p.path for p in plan.problems if p.code == "unused-key"} == {
        "machine.shielded",
        "machine.tags",
        "network.tier",
    }


def test_scratch_is_rounded_up_to_what_the_type_takes_and_is_priced():
    plan = planned(L4 | {"gpu": "A100:2"}, disks={"scratch": "800GB"})
    assert (plan.vm.local_ssds, "scratch" in [step.name for step in plan.steps]) == (4, True)
    [item] = [item for item in plan.cost.items if item.name == "scratch disk"]
    assert (item.monthly > 0, item.while_stopped) == (True, 0)


@pytest.mark.parametrize(("disk_type", "family"), [("pd-balanced", "n1-"), ("hyperdisk-balanced", "n4-")])
def test_a_machine_without_a_gpu_is_one_that_can_attach_the_kept_disk(disk_type, family):
    facts = Facts(data_disks=(DiskFacts("id", "us-central1-a", 100, False, True, disk_type),))
    plan = planned(L4 | {"gpu": "none"}, facts, disks={"data": 100})
    assert (plan.machine.type[:3], plan.machine.gpu, plan.data_disk.type) == (family, None, disk_type)
    assert plan.cost.hourly < planned(L4).cost.hourly


def test_a_kept_disk_never_changes_its_type():
    facts = Facts(data_disks=(DiskFacts("id", "us-central1-a", 100, True, True, "pd-balanced"),))
    assert planned(L4, facts, disks={"data": 100, "type": "pd-ssd"}).data_disk.type == "pd-balanced"
    with refused_with("incompatible", "machine.type", "pd-balanced data disk"):
        planned(L4 | {"gpu": "RTX PRO 6000"}, facts, disks={"data": 100})


@pytest.mark.parametrize(
    ("facts", "zone"),
    [
        ({}, "us-east-1b"),
        ({"vm_zone": "us-east-1d"}, "us-east-1d"),
        ({"data_disks": (DiskFacts("vol-1", "us-east-1c", 100, True, True),)}, "us-east-1c"),
        ({"subnet": SubnetFacts("subnet-1", "vpc-1", "us-east-1f")}, "us-east-1f"),
    ],
)
def test_an_aws_region_becomes_the_zone_of_what_exists_or_else_one_that_offers_the_type(facts, zone):
    found = Facts(offering_zones=("us-east-1c", "us-east-1b", "us-east-1d"), **facts)
    assert planned(AWS, found, disks={"data": 100}).machine.zone == zone


@pytest.mark.parametrize(
    ("before", "after", "replaced"),
    [
        (L4, {"gpu": "L4:2"}, False),
        (L4, {"gpu": "A100"}, True),
        (L4 | {"gpu": "T4"}, {"gpu": "none"}, True),
        (L4 | {"gpu": "T4"}, {"memory": 50}, False),
        (L4 | {"gpu": "A100-80GB"}, {"gpu": "A100-80GB:2"}, True),
        (L4, {"os": "ubuntu-24.04"}, True),
        (L4, {"zones": "us-central1-b"}, True),
        (AWS | {"provisioning": "spot"}, {"provisioning": "standard"}, True),
        (AWS, {"gpu": "none"}, False),
    ],
)
def test_an_edit_that_replaces_or_restarts_the_vm_is_announced(before, after, replaced):
    plan = edited(before, after)
    assert plan.vm.must_replace == replaced
    [change] = [problem for problem in plan.problems if problem.code == "machine-change"]
    assert change.message.startswith("This replaces the VM" if replaced else "This stops the VM")


def test_a_label_disturbs_nothing_and_the_image_is_kept():
    plan = edited(L4, {"labels": {"team": "vision"}})
    assert (plan.vm.keeps_image, plan.vm.must_replace, plan.vm.stop_first, plan.problems) == (True, False, None, ())


def test_a_new_mtu_needs_a_gcp_vm_stopped_but_not_one_on_aws():
    assert "needs the VM stopped" in planned(L4).reasons["mtu"]
    assert "instances stop gpurig-test --zone us-central1-a" in edited(L4, {}, network={"mtu": 8896}).vm.stop_first.fix
    assert edited(L4, {}, stopped=True, network={"mtu": 8896}).vm.stop_first is None
    assert edited(AWS, {}, network={"mtu": 9001}).vm.stop_first is None


def test_the_provider_is_not_asked_to_stop_a_vm_with_local_ssd():
    plan = edited(L4, {"serviceAccount": "a@p.iam.gserviceaccount.com"}, local_ssd=True)
    assert "--discard-local-ssd=true" in plan.vm.stop_first.fix


def test_a_boot_disk_cannot_shrink():
    with refused_with("unsupported", "disks.boot", r"The boot disk has 100 GB and cannot shrink\. Write 100GB or more"):
        edited(L4, {}, {"disks": {"boot": 100}})


def test_a_rehearsal_contacts_no_jump_host_and_installs_no_driver_that_the_image_has():
    plan = planned(
        L4 | {"image": "accelerator", "osLogin": "ada@example.com"},
        network={"subnet": "lab", "publicAddress": False, "jumpHost": "10.1.2.3"},
        rehearsal={"sshPort": 22, "asGuest": True},
    )
    assert (plan.network.jump_host, plan.machine.os, plan.login_user) == (None, "debian-12", "gpurig")
    assert "driver" not in [step.name for step in plan.steps]
