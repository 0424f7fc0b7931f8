"""A stack touches only what it owns, and `down`, `stop` and `status` go by what was deployed."""

import json
import shutil

import pytest
from support.world import At

pytestmark = pytest.mark.more
clouds = pytest.mark.parametrize("cloud", ["gcp", "aws"])
also_on_aws = pytest.mark.parametrize("cloud", ["gcp", pytest.param("aws", marks=pytest.mark.slow)])


def deployed(world, name="ours", stack="dev", cloud="gcp", account="team-a", **kind):
    """With a token on its data disk."""
    project, before = world.project(name, **kind), {disk.key for disk in world.things("disk")}
    project.write(stack, cloud, account)
    project.bare_up(stack).ok()
    [disk] = [disk for disk in world.things("disk") if disk.key not in before]
    disk.write(name)
    return project


def beside(world, name="theirs", stack="dev", cloud="gcp", account="team-a", **kind):
    project = world.project(name, **kind)
    project.write(stack, cloud, account)
    return project


def tokens(world):
    return sorted(disk.token for disk in world.things("disk"))


def kinds(world):
    return sorted(thing.kind for thing in world.things())


def refused(result, *words):
    assert result.status not in (0, 130), result.output
    assert "Traceback" not in result.output
    for word in words:
        assert word in result.output, result.output
    assert not [call for call in result.calls if call.operation in ("update", "delete", "login")]


def unmark(world):
    """As gpurig 0.1 left them."""
    for path in world.cloud.folder.rglob("*.json"):
        record = json.loads(path.read_text())
        for part in ("inputs", "computed"):
            for labels in ("labels", "tags"):
                if isinstance(found := record.get(part, {}).get(labels), dict):
                    found.pop("gpurig-owner", None)
        path.write_text(json.dumps(record))


@clouds
def test_a_colleagues_kept_disk_is_neither_taken_nor_deleted_until_it_is_adopted(world, cloud):
    ours, theirs = deployed(world, cloud=cloud), beside(world, cloud=cloud)
    ours.pulumi("destroy", "--stack", "dev", "--yes", "-f").ok()
    refused(theirs.gpurig("down", "dev", "--yes", "--delete-data"), "never deployed", "--adopt")
    refused(theirs.bare_up("dev"), "gpurig up dev --adopt")
    assert kinds(world) == ["disk"]

    theirs.gpurig("up", "dev", "--yes", "--adopt").ok()
    assert world.things("vm")[0].disks == (world.things("disk")[0].id,)
    theirs.pulumi("destroy", "--stack", "dev", "--yes", "-f").ok()
    refused(ours.gpurig("down", "dev", "--yes", "--delete-data"), "--adopt")
    assert tokens(world) == ["ours"]

    told = theirs.gpurig("down", "dev", "--yes", "--delete-data").ok().output
    assert all(word in told for word in ("team-a", world_id(cloud), "100 GB", " ago")), told
    assert kinds(world) == []


def world_id(cloud):
    return {"gcp": "disks/gpurig-dev-data", "aws": "vol-"}[cloud]


def test_teammates_share_one_machine_and_its_kept_disk(world):
    ours, mate = deployed(world), beside(world, "mate", backend="ours")
    shutil.copy(ours.stack_file("dev"), mate.stack_file("dev"))
    assert json.loads(mate.gpurig("up", "dev", "--yes", "--json").ok().stdout)["changes"] == 0
    # Each of them has deployed it, so an edit does not make either a stranger.
    ours.write("dev", account="team-b")
    ours.gpurig("stop", "dev", "--yes").ok()
    ours.write("dev")
    mate.write("dev", machine={"cpus": 4})
    assert "differs from what was deployed, in: machine." in mate.gpurig("down", "dev", "--yes").ok().output
    ours.bare_up("dev").ok()
    assert tokens(world) == ["ours"]


def test_projects_from_init_and_a_stack_named_after_a_disk_share_no_name(world):
    deployed(world, "a", unique=True, backend="one")
    deployed(world, "b", unique=True, backend="one")
    deployed(world, "c", "train-data")
    deployed(world, "d", "train")
    assert tokens(world) == ["a", "b", "c", "d"]
    # A boot disk has its VM's name.
    names = [thing.inputs["name"] for thing in world.things() if thing.kind in ("vm", "disk")]
    assert len(set(names)) == 8


@pytest.mark.slow
@clouds
def test_an_unmarked_disk_stays_with_the_stack_whose_history_shows_that_it_made_it(world, cloud):
    ours, theirs = deployed(world, cloud=cloud), beside(world, cloud=cloud)
    ours.pulumi("destroy", "--stack", "dev", "--yes", "-f").ok()
    unmark(world)
    # The first try leaves a history of its own.
    refused(theirs.bare_up("dev"), "--adopt")
    refused(theirs.gpurig("down", "dev", "--yes", "--delete-data"), "--adopt")
    ours.bare_up("dev").ok()
    ours.gpurig("down", "dev", "--yes").ok()
    [disk] = world.things("disk")
    assert disk.token == "ours"
    assert "gpurig-owner" in (disk.inputs.get("labels") or disk.inputs["tags"])


@also_on_aws
def test_after_an_edit_of_the_account_down_deletes_the_deployed_disk_and_no_other(world, cloud):
    ours = deployed(world, cloud=cloud, account="team-b")
    ours.pulumi("destroy", "--stack", "dev", "--yes", "-f").ok()
    ours.write("dev", cloud, "team-a")
    ours.bare_up("dev").ok()
    ours.write("dev", cloud, "team-b")
    refused(ours.bare_up("dev"), "gpurig down dev")
    told = ours.gpurig("down", "dev", "--yes", "--delete-data").ok().output
    assert "Using what was deployed" in told
    assert [(thing.account, thing.token) for thing in world.things()] == [("team-b", "ours")]


def test_another_project_of_the_same_pulumi_name_cannot_use_the_shared_state(world):
    deployed(world)
    theirs = beside(world, account="team-b", backend="ours")
    for command in ("ssh dev -- true", "up dev --yes", "stop dev --yes", "down dev --yes --delete-data"):
        refused(theirs.gpurig(*command.split()), "was deployed from", "team-a", "team-b")
    shown = theirs.gpurig("status", "--json")
    assert world.things("vm")[0].id in shown.stdout and not [one for one in shown.calls if one.operation == "login"]
    theirs.stack_file("dev").unlink()
    refused(theirs.gpurig("down", "dev", "--yes"), "was deployed from")


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace("cloud: gcp", "cloud: sandbox"),
        pytest.param(lambda text: text.replace("cloud: gcp", "cloud: gpc"), marks=pytest.mark.slow),
        pytest.param(lambda text: text + "\tbroken: [", marks=pytest.mark.slow),
    ],
    ids=["sandbox", "mistyped", "broken"],
)
def test_stop_and_down_find_the_machine_after_an_edit(world, edit):
    ours = deployed(world)
    ours.stack_file("dev").write_text(edit(ours.stack_file("dev").read_text()))
    assert "Using what was deployed" in ours.gpurig("stop", "dev", "--yes").ok().output
    assert not world.things("vm")[0].runs
    ours.gpurig("down", "dev", "--yes").ok()
    assert kinds(world) == ["disk"]


def test_after_its_file_is_renamed_a_stack_is_named_shown_and_deleted(world):
    ours = deployed(world)
    ours.stack_file("dev").rename(ours.stack_file("train"))
    refused(ours.gpurig("down", "train", "--yes"), "never deployed", "gpurig down dev")
    assert json.loads(ours.gpurig("status", "dev", "--json").ok().stdout)["state"] == "running"
    ours.gpurig("down", "dev", "--yes").ok()
    ours.gpurig("down", "dev", "--yes", "--delete-data").ok()
    assert kinds(world) == []


@clouds
def test_after_a_lost_state_there_is_a_way_back(world, cloud):
    ours = deployed(world, cloud=cloud)
    [before] = world.things("vm")
    ours.lose_state()
    refused(ours.gpurig("down", "dev", "--yes"), before.id, "--adopt")
    refused(ours.gpurig("up", "dev", "--yes"), "gpurig up dev --adopt --replace")
    refused(ours.gpurig("up", "dev", "--yes", "--adopt"), "--replace")
    ours.gpurig("up", "dev", "--yes", "--adopt", "--replace").ok()
    [vm], [disk] = world.things("vm"), world.things("disk")
    assert (vm.key != before.key, vm.disks, disk.token) == (True, (disk.id,), "ours")

    # The backend, and so the identity, is still there.
    ours.lose_state("dev")
    ours.gpurig("down", "dev", "--yes").ok()
    assert kinds(world) == ["disk"]


@pytest.mark.slow
def test_a_stale_state_does_not_reach_what_was_taken_over(world):
    ours, theirs = deployed(world), beside(world)
    theirs.gpurig("up", "dev", "--yes", "--adopt", "--replace").ok()
    for command in ("stop", "down", "up"):
        refused(ours.gpurig(command, "dev", "--yes"), "Another project")


@pytest.mark.parametrize(
    "moment",
    [
        At(call="delete .*:Instance$"),
        pytest.param(At(line="deleting"), marks=pytest.mark.slow),
        pytest.param(At(line="network: deleted"), marks=pytest.mark.slow),
    ],
    ids=["vm", "first", "end"],
)
def test_ctrl_c_stops_down_and_deletes_no_data(world, moment):
    ours = deployed(world)
    cut = ours.gpurig("down", "dev", "--yes", "--delete-data", interrupt=moment)
    assert (cut.status, tokens(world)) == (130, ["ours"]), cut.output
    assert "No data disk was deleted" in cut.output
    assert ("gpurig-dev-address" in cut.output.partition("Interrupted.")[2]) == bool(world.things("address"))
    ours.gpurig("down", "dev", "--yes").ok()
    assert kinds(world) == ["disk"]


def test_credentials_of_another_aws_account_cannot_make_a_state_forget_its_machine(world):
    ours = deployed(world, cloud="aws")
    # As another AWS_PROFILE would, which the state does not record.
    state = ours.backend / ".pulumi/stacks/gpurig/dev.json"
    state.write_text(state.read_text().replace('"team-a"', '"team-b"'))
    ours.write("dev", "aws", "team-b")
    refused(ours.gpurig("down", "dev", "--yes"), "deployed in another")
    refused(ours.pulumi("destroy", "--stack", "dev", "--yes", "-f", "--refresh"), "not allowed")
    assert world.things("vm")[0].id in state.read_text()


@also_on_aws
def test_down_finishes_what_a_killed_down_left_also_in_a_region_that_the_file_no_longer_names(world, cloud):
    ours, zone = world.project("ours"), {"gcp": "us-east1-c", "aws": "us-west-2a"}[cloud]
    ours.write("dev", cloud, machine={"zones": zone}, disks={"data": "none"})
    ours.bare_up("dev").ok()
    ours.lose_state("dev")
    assert ours.gpurig("down", "dev", "--yes", kill=At(call="delete .*:(Address|Eip)$")).was_cut
    assert kinds(world) and not world.things("vm")
    ours.write("dev", cloud, disks={"data": "none"})
    left = kinds(world)
    beside(world, cloud=cloud).gpurig("down", "dev", "--yes")
    assert kinds(world) == left
    ours.gpurig("down", "dev", "--yes").ok()
    assert kinds(world) == []


def test_the_networks_of_several_lost_states_are_all_found(world):
    ours = beside(world, "ours", cloud="aws")
    for _ in range(2):
        assert ours.bare_up("dev", kill=At(call="create .*:DefaultRouteTable$")).was_cut
        ours.lose_state()
    assert kinds(world).count("gateways") == 2
    ours.gpurig("down", "dev", "--yes", "--adopt").ok()
    assert kinds(world) == []


def test_adopt_deletes_nothing_for_a_file_that_is_refused_and_status_finds_what_it_took(world):
    deployed(world)
    theirs = world.project("theirs")
    theirs.write("dev", disks={"data": "none"})
    refused(theirs.gpurig("up", "dev", "--yes", "--adopt", "--replace"), "disks.data")
    theirs.gpurig("down", "dev", "--yes", "--adopt").ok()
    theirs.stack_file("dev").unlink()
    assert world.things("disk")[0].id in theirs.gpurig("status", "--json").stdout


def test_a_kill_while_pulumi_writes_the_states_attributes_blocks_neither_up_nor_down(world):
    ours = deployed(world)
    for command in ("up", "down"):
        (ours.backend / ".pulumi/stacks/gpurig/dev.json.attrs").write_text("")
        ours.gpurig(command, "dev", "--yes").ok()
    assert kinds(world) == ["disk"]
