"""One machine's life on AWS."""

import base64
import json
import re

import pytest
import yaml
from cryptography.hazmat.primitives import serialization
from support.aws_project import kinds_left, move_to_aws, vm_of
from support.key_search import holds_key, private_key_of
from support.project import STACK, ran_in_order
from support.scenario import Scenario

pytestmark = [pytest.mark.engine, pytest.mark.guest, pytest.mark.more]
life = Scenario()


@pytest.fixture(autouse=True)
def account(project):
    return move_to_aws(project)


@pytest.fixture
def shown():
    """What the commands have printed, to be searched for keys."""
    return []


def holds_host_key(text, user_data):
    key = yaml.safe_load(base64.b64decode(user_data))["ssh_keys"]["ecdsa_private"]
    number = serialization.load_ssh_private_key(key.encode(), password=None).private_numbers().private_value
    # Short pieces, so that neither JSON's escapes nor wrapping hides them, and base64 at each of its three offsets.
    lines = [line.encode() for line in key.splitlines()[1:-2]]
    encoded = [base64.b64encode(line[offset:][:45]).decode() for line in lines for offset in range(3)]
    return any(form in text for form in [*map(bytes.decode, lines), *encoded, f"{number:x}", str(number)])


@life.chapter
def after_a_stock_out_nothing_is_billed_and_another_zone_just_works(project, account, shown):
    account.set_conditions(stocked_out=["us-east-1a"])
    shown.append(project.gpurig("up", STACK, "--yes", "--json", fails=True))
    [error] = [problem for problem in json.loads(shown[-1])["problems"] if problem["severity"] == "error"]
    assert (error["code"], error["path"]) == ("stock-out", "machine.zones")
    assert "InsufficientInstanceCapacity" in error["message"]
    assert not {"instances", "volumes", "addresses"} & set(kinds_left(project))

    project.set("machine.zones=us-east-1b")
    shown.append(project.up("--diff"))
    assert vm_of(project)["availabilityZone"] == "us-east-1b"
    assert ran_in_order(project.steps_run())
    [volume] = account.all_of("us-east-1", "volumes")
    on_it = project.ssh("echo weights >/data/model; cat /etc/fstab; ls /etc/ssh/ssh_host_*key")
    assert f"nvme-Amazon_Elastic_Block_Store_{volume.id.replace('-', '')} /data" in on_it
    assert ("ed25519" in on_it, "ecdsa" in on_it) == (True, False)


@life.chapter
def a_newer_image_a_label_an_address_and_a_larger_disk_replace_nothing(project, account, shown):
    before, ami = project.cloud.ids(), vm_of(project)["ami"]
    account.set_conditions(image_release=1)
    project.set("machine.labels={team: vision}", "network.sshFrom=192.0.2.7", "disks.data=20GB")
    shown.append(project.pulumi("preview", "--json", "--show-sames"))
    shown.append(project.up())
    assert (project.cloud.ids(), vm_of(project)["ami"], vm_of(project)["tags"]["team"]) == (before, ami, "vision")
    assert "192.0.2.7/32" in str(account.all_of("us-east-1", "groups"))
    assert project.steps_run() == ["prepare", "verify"]
    assert project.ssh("df --block-size=1G --output=size /data").split()[1] == "20"


@life.chapter
def nor_does_a_stop_and_start(project, shown):
    project.cloud.guest(project.vm).stop()
    assert project.gpurig_json("start")["changes"] == 1
    shown.append(project.up("--expect-no-changes"))
    assert project.steps_run() == []


@life.chapter
def neither_private_key_is_shown_or_stored_in_the_clear(project, shown):
    # A replacement has user data twice, the old and the new.
    project.set("machine.provisioning=spot")
    shown.append(project.pulumi("preview", "--diff", "--show-replacement-steps"))
    assert re.search(r"userDataBase64 *: \[secret\]", "".join(shown))
    project.set("machine.provisioning=standard")

    login_key, user_data = private_key_of(project), vm_of(project)["userDataBase64"]
    revealed = project.pulumi("stack", "export", "--show-secrets")
    assert holds_key(revealed, login_key)
    assert holds_host_key(revealed, user_data)
    stored = [path.read_text() for path in (project.folder / "state").rglob("*") if path.is_file()]
    logs = project.ssh("sudo sh -c 'grep -rh . /var/lib/gpurig/steps/*/log; journalctl'")
    for text in [*shown, *stored, logs, project.pulumi("stack", "output", "--json", "--show-secrets")]:
        assert not holds_key(text, login_key)
        assert not holds_host_key(text, user_data)
        # The start of any user data, also of that which a preview made and threw away.
        assert user_data[:24] not in text


@life.chapter
def down_keeps_the_volume_which_refuses_to_shrink_or_to_move(project):
    [kept] = project.gpurig_json("down", "--yes")["kept"]
    assert project.cloud.ids() == [f"us-east-1/volumes/{kept}"]
    project.set("disks.data=10GB")
    assert re.search(r"disks\.data: .*20GB or more", project.up(fails=True))
    project.set("disks.data=20GB", "machine.zones=eu-west-1")
    assert re.search(r"machine\.zones: .*Add us-east-1b", project.up(fails=True))
    assert kinds_left(project) == ["volumes"]


@life.chapter
def the_next_up_finds_the_same_data(project):
    project.set("machine.zones=[eu-west-1, us-east-1]")
    project.up()
    assert project.ssh("cat /data/model") == "weights"


@life.chapter
def down_with_delete_data_leaves_nothing(project):
    assert project.gpurig_json("down", "--yes", "--delete-data")["kept"] == []
    assert project.cloud.ids() == []


def test_a_machines_life_on_aws(request):
    life.run(request)
