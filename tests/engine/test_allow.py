"""`gpurig allow` against the stand-in clouds, with an address service on loopback."""

import json

import pytest
from support.addresses import address_service, let_in, use_guests_behind_the_firewall
from support.aws_project import move_to_aws
from support.needs import need_sandbox
from support.project import STACK, Project

pytestmark = pytest.mark.engine


@pytest.fixture
def service():
    with address_service() as service:
        yield service


@pytest.fixture
def project(tmp_path, service):
    project = Project(tmp_path)
    project.set("gcp:project=test", "disks.data=10GB", f"network.addressService={service.url}")
    yield project
    project.clean_up()


def pending(project):
    return [step["urn"] for step in project.preview().get("steps") or [] if step["op"] not in ("same", "read")]


@pytest.mark.more
def test_a_new_address_takes_the_old_ones_place(project, service):
    project.up("--target=**gcp:Network**", "--target=**:Rig::*", "--target=**:Machine::*")
    service.replies = ["203.0.113.2"]
    done = project.gpurig_json("allow")
    assert (done["address"], done["ssh_from"]) == ("203.0.113.2/32", ["203.0.113.2/32"])
    assert let_in(project) == ["203.0.113.2/32"]
    assert project.cloud.ids("instances/") == []

    service.replies = ["203.0.113.3"]
    project.set("network.sshFrom=[auto, 203.0.113.3]")
    assert project.gpurig_json("allow")["address"] == "203.0.113.3/32"
    assert sorted(let_in(project)) == ["203.0.113.2/32", "203.0.113.3/32"], "a listed colleague took auto's place"


@pytest.mark.slow
@pytest.mark.guest
@pytest.mark.parametrize("cloud", ["gcp", "aws"])
def test_nothing_but_the_firewall_changes_and_pulumi_agrees(project, service, cloud):
    need_sandbox("nspawn")
    use_guests_behind_the_firewall(project)
    if cloud == "aws":
        move_to_aws(project)
    assert "There is no machine" in project.gpurig("allow", STACK, fails=True)
    project.up()
    applied, outputs = project.stack_file.read_text(), json.loads(project.pulumi("stack", "output", "--json"))
    assert project.gpurig_json("allow")["changes"] == 0

    service.replies = ["203.0.113.2", "<html>Sign in to the hotel's network"]
    assert "did not give an IPv4 address" in project.gpurig("allow", STACK, fails=True)
    assert let_in(project) == ["203.0.113.1/32"]

    service.replies = ["203.0.113.2"]
    project.cloud.guest(project.vm).stop()
    vm = project.cloud.get(project.vm)
    project.set("machine.memory=60GB", "disks.boot=60GB", "software.cuda=12.9", "network.mtu=1400")
    assert "no longer from 203.0.113.1/32" in project.gpurig("allow", STACK)
    assert let_in(project) == ["203.0.113.2/32"]
    assert project.cloud.get(project.vm) == vm
    assert project.cloud.guest(project.vm).supervisor() is None
    assert json.loads(project.pulumi("stack", "output", "--json")) == outputs
    project.stack_file.write_text(applied)
    assert pending(project) == []

    service.replies = ["203.0.113.3"]
    project.set("network.sshFrom=[198.51.100.0/24]")
    assert "`sshFrom: [198.51.100.0/24, 203.0.113.3/32]`" in project.gpurig("allow", STACK, fails=True)
    if cloud == "aws":
        project.set("network.sshFrom=[198.51.100.0/24, 203.0.113.3/32]")
        project.gpurig("allow", STACK)
        assert let_in(project) == ["198.51.100.0/24", "203.0.113.3/32"]
    else:
        project.set("network={subnet: lab, addressService: '" + service.url + "'}")
        assert "cannot be left out" in project.gpurig("allow", STACK, fails=True)
        assert let_in(project) == ["203.0.113.2/32"]
