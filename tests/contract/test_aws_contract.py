"""What the program declares, applied by the upstream provider to moto. The second run's lookups are read from moto.

The provider waits ten seconds or more for an instance, a volume and an attachment, so the stacks share one apply and
one second plan, and each is there for one event between the two.
"""

import base64
import gzip
import json
from copy import deepcopy
from types import SimpleNamespace

import pytest
from contract import stacks, tools
from contract.clouds import Aws
from contract.ec2_api import IMAGE, NEWER_IMAGE
from contract.tofu import Rejected

from gpurig.catalog.offers import offers
from gpurig.clouds.aws.fabric import efa_facts

pytestmark = pytest.mark.contract

EDITS = {
    "untouched": [],
    "restarted": [],
    "stopped": [],
    "edited": ["machine.labels={team: b}", "network.sshFrom=192.0.2.0/24", "disks.data=200GB", "disks.boot=80GB"],
    "first-bucket": ["buckets={/mnt/in: s3://data/in}"],
    "reimaged": [f"machine.image={NEWER_IMAGE}"],
}
CLUSTERS = {"cards": {"gpu": "A100:8", "nodes": 2}, "grown": {}}
EDITS_OF_CLUSTERS = {"cards": ["machine.labels={team: b}"], "grown": ["machine.nodes=2"]}
WITH_BUCKETS = {"second-bucket": ["buckets={/mnt/in: s3://data/in, /mnt/more: s3://more}"], "emptied": ["buckets={}"]}


@pytest.fixture(scope="module")
def run(ec2, tmp_path_factory):
    ours = {name: stacks.stack(name, "aws", {"zones": ["us-east-1"], "labels": {"team": "a"}}) for name in EDITS}
    ours |= {name: stacks.stack(name, "aws", {"zones": ["us-east-1"]} | more) for name, more in CLUSTERS.items()}
    buckets = {"/mnt/in": "s3://data/in", "/mnt/out": {"url": "s3://data/out", "writable": True}}
    ours |= {name: stacks.stack(name, "aws", {"zones": ["us-east-1"]}, buckets=buckets) for name in WITH_BUCKETS}
    for bucket in "data", "more":
        ec2.add_bucket(bucket)
    shipped = stacks.shipped("aws")
    every = [*ours.values(), *shipped]
    aws = Aws(tmp_path_factory.mktemp("aws"), ec2, stacks.regions(every))
    first, _ = aws.declare_on_mocks(every)
    aws.apply(first)

    aws.publish(NEWER_IMAGE)
    aws.power("StopInstances", ours["stopped"])
    aws.power("StopInstances", ours["restarted"])
    aws.power("StartInstances", ours["restarted"])
    for name, edits in (EDITS | EDITS_OF_CLUSTERS | WITH_BUCKETS).items():
        ours[name].edits = edits
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GPURIG_STARTS_MACHINE", "1")
        second = aws.declare(every)
    named = {name.replace("-", "_"): stack for name, stack in ours.items()}
    return SimpleNamespace(aws=aws, shipped=shipped, first=first, second=second, plan=aws.plan(second), **named)


def test_a_second_plan_is_empty_though_there_is_a_newer_image(run):
    assert run.untouched.part_of(run.aws.state)["vm"]["ami"] == IMAGE
    assert run.untouched.part_of(run.second)["vm"].inputs["ami"] == NEWER_IMAGE
    for stack in run.untouched, *run.shipped:
        assert stack.part_of(run.plan.changes) == {}, stack.name


def test_a_plan_is_empty_after_a_stop_and_start(run):
    assert run.restarted.part_of(run.plan.changes) == {}


def test_a_stopped_instance_is_only_started(run):
    assert run.stopped.part_of(run.plan.changes) == {"power": ("update", {"state"})}


def test_a_tag_an_ssh_source_and_larger_volumes_change_in_place(run):
    changes = run.edited.part_of(run.plan.changes)
    assert {action for action, _ in changes.values()} == {"update"}
    assert changes["vm"][1] == {"tags", "tags_all", "root_block_device"}
    assert "ingress" in changes["firewall"][1]
    assert changes["data"][1] == {"size"}


def test_an_image_that_is_asked_for_replaces_the_instance_but_not_its_volume_or_address(run):
    changes = run.reimaged.part_of(run.plan.changes)
    assert changes["vm"] == ("replace", {"ami"})
    assert "data" not in changes and changes["address"][0] == "update"


def test_an_instance_with_buckets_is_launched_with_a_role_for_them_alone(run):
    read = run.second_bucket.part_of(run.plan.refreshed)
    [launch] = [one for one in run.aws.ec2.sent("RunInstances") if one["KeyName"] == "gpurig-second-bucket"]
    assert launch["IamInstanceProfile.Name"] == read["profile"]["name"]
    assert read["profile"]["role"] == read["grants"]["role"] == read["role"]["name"]
    [trusted] = json.loads(read["role"]["assume_role_policy"])["Statement"]
    assert trusted["Principal"] == {"Service": "ec2.amazonaws.com"}
    allowed = {
        action: one["Resource"] for one in json.loads(read["grants"]["policy"])["Statement"] for action in one["Action"]
    }
    assert sorted(allowed["s3:GetObject"]) == ["arn:aws:s3:::data/in/*", "arn:aws:s3:::data/out/*"]
    assert allowed["s3:PutObject"] == allowed["s3:DeleteObject"] == ["arn:aws:s3:::data/out/*"]


def test_no_edit_of_the_buckets_replaces_an_instance(run):
    first = run.first_bucket.part_of(run.plan.changes)
    assert first["vm"] == ("update", {"iam_instance_profile", "tags", "tags_all"})
    assert {name for name, (action, _) in first.items() if action != "update"} == {"role", "profile", "grants"}
    assert run.second_bucket.part_of(run.plan.changes) == {"grants": ("update", {"policy"})}
    assert run.emptied.part_of(run.plan.changes) == {}
    assert run.plan.changes["aws_iam_role_policy.gpurig-emptied-grants"][0] == "delete"


def test_the_second_run_finds_the_volume(run):
    assert run.untouched.declared.resources["data"].import_id == run.untouched.part_of(run.aws.state)["data"]["id"]


def test_each_network_card_gets_an_efa_and_the_nodes_share_a_group(run):
    ec2, made = run.aws.ec2, run.cards.part_of(run.aws.state)
    [sent] = [one for one in ec2.sent("CreateLaunchTemplate") if one["LaunchTemplateName"] == "gpurig-cards"]
    fields = ("InterfaceType", "NetworkCardIndex", "DeviceIndex")
    interfaces = [tuple(sent[f"LaunchTemplateData.NetworkInterface.{n}.{f}"] for f in fields) for n in range(1, 6)]
    assert interfaces == [("interface", "0", "0"), *(("efa-only", card, "1") for card in "0123")]
    launches = [one for one in ec2.sent("RunInstances") if one["KeyName"] == "gpurig-cards"]
    assert [(one["LaunchTemplate.LaunchTemplateId"], one["Placement.GroupName"]) for one in launches] == 2 * [
        (made["interfaces"]["id"], "gpurig-cards-us-east-1a")
    ]
    assert made["vm"]["subnet_id"] == made["-1-vm"]["subnet_id"] == made["subnet"]["id"]
    assert made["-1-association"]["network_interface_id"] == made["-1-vm"]["primary_network_interface_id"]
    assert [rule["self"] for rule in run.cards.part_of(run.plan.refreshed)["firewall"]["egress"]] == [True]


def test_a_label_replaces_no_instance_of_a_template(run):
    changes = run.cards.part_of(run.plan.changes)
    assert {action for action, _ in changes.values()} == {"update"}
    assert changes["vm"][1] == changes["-1-vm"][1] == {"tags", "tags_all"}


def test_a_second_node_comes_without_a_change_to_the_first(run):
    grown = run.grown.part_of(run.plan.changes)
    assert {name: action for name, (action, _) in grown.items() if not name.startswith("-1-")} == {"firewall": "update"}
    assert grown["-1-vm"][0] == "create"


def test_the_second_run_tells_the_nodes_volumes_apart(run):
    made, requests = run.cards.part_of(run.aws.state), run.cards.declared.resources
    assert [requests[name].import_id for name in ("data", "-1-data")] == [made["data"]["id"], made["-1-data"]["id"]]


def test_the_catalog_has_the_network_cards_that_ec2_describes():
    described = json.loads(
        gzip.decompress(tools.package_file("moto/ec2/resources/instance_types.json.gz").read_bytes())
    )
    for name, listed in offers("aws").machine_types.items():
        cards = described[name]["NetworkInfo"]["NetworkCards"] if listed.gpu else []
        with_efa = [card["NetworkCardIndex"] for card in cards if "efa-only" in card.get("InterfaceTypes", ())]
        assert list(efa_facts().cards_of(name)) == with_efa, name
        assert "cluster" in described[name]["PlacementGroupInfo"]["SupportedStrategies"], name


def test_the_user_data_is_read_back_whole_since_the_preset_host_key_comes_from_it(run):
    given = run.restarted.part_of(run.first)["vm"].inputs["userDataBase64"]
    assert b"ecdsa_public" in base64.b64decode(given)
    assert given in [request["UserData"] for request in run.aws.ec2.sent("RunInstances")]
    for read in run.aws.state, run.plan.refreshed:
        assert run.restarted.part_of(read)["vm"]["user_data_base64"] == given


def test_the_volumes_are_encrypted_and_the_metadata_service_needs_a_token(run):
    read = run.untouched.part_of(run.plan.refreshed)
    (root,), (metadata,) = read["vm"]["root_block_device"], read["vm"]["metadata_options"]
    assert (
        (root["encrypted"], root["volume_type"]) == (read["data"]["encrypted"], read["data"]["type"]) == (True, "gp3")
    )
    assert (metadata["http_tokens"], metadata["http_put_response_hop_limit"]) == ("required", 2)


def test_a_wrong_field_or_enum_value_is_rejected(run):
    resources = deepcopy(run.first)
    vm = run.untouched.part_of(resources)["vm"].inputs

    vm["metadataOptions"] = {"httpToken": "required"}
    with pytest.raises(Rejected, match=r"metadataOptions\.httpToken is no input"):
        run.aws.translate(resources)
    vm |= {"metadataOptions": {"httpTokens": "require"}, "rootBlockDevice": {"volumeType": "gp33"}}
    with pytest.raises(Rejected) as rejected:
        run.aws.tofu.validate(run.aws.translate(resources))
    assert "got require\n" in str(rejected.value) and "got gp33\n" in str(rejected.value)


@pytest.mark.slow
def test_a_label_gives_the_template_no_new_version_which_would_replace_its_instances(ec2, tmp_path):
    aws, fast = Aws(tmp_path, ec2, []), stacks.stack("fast", "aws", {"type": "g6.8xlarge"}, network={"fabric": "fast"})
    template = fast.part_of(aws.declare_on_mocks([fast])[0])["interfaces"]
    template.inputs["networkInterfaces"], template.depends_on = [{"deviceIndex": 0}], []
    for team in "ab":
        template.inputs["tags"]["team"] = team
        aws.apply({"aws_launch_template.only": template})
    read = aws.state["aws_launch_template.only"]
    # moto goes on describing a template with the tags that it was made with.
    assert [one["Tag.1.Value"] for one in ec2.sent("CreateTags") if one["ResourceId.1"] == read["id"]] == ["b"]
    assert (read["latest_version"], read["default_version"]) == (1, 1)


@pytest.mark.slow
def test_a_wrong_enum_value_that_the_provider_and_moto_let_through_is_rejected(ec2, tmp_path):
    aws, plain = Aws(tmp_path, ec2, []), stacks.stack("plain", "aws")
    volume = plain.part_of(aws.declare_on_mocks([plain])[0])["data"]
    volume.inputs["type"], volume.depends_on = "gp33", []
    with pytest.raises(Rejected, match="VolumeType: 'gp33' is not one of"):
        aws.apply({"aws_ebs_volume.wrong": volume})
