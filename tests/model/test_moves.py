"""A move keeps the old machine until the new one is verified, however it ends."""

import pytest
from support.world import At
from support.world.machines import LightGuest

from gpurig.rehearsal import aws, gcp
from gpurig.rehearsal.aws_account import Account
from gpurig.rehearsal.gcp_conditions import Conditions
from gpurig.rehearsal.server import ProviderError

pytestmark = pytest.mark.more
ZONES = {"gcp": ["us-central1-a", "us-central1-b", "us-east1-c"], "aws": ["us-east-1a", "us-east-1b", "us-west-2b"]}
NEW_VM, SNAPSHOT = "create .*:Instance$", "create .*:Snapshot$"


class Story:
    """A stopped machine in the first zone, with something on each of its disks."""

    def __init__(self, world, cloud, **sections):
        self.world, self.cloud, self.zones, self.project = world, cloud, ZONES[cloud], world.project("ours", True)
        self.write(self.zones, **sections)
        self.gpurig("up", "--yes").ok()
        for thing in (*world.things("vm"), *world.things("disk")):
            thing.write(f"on the {thing.kind}")
        self.gpurig("stop", "--yes").ok()
        self.before = self.things()

    def write(self, zones, **sections):
        account = "team-a" if self.cloud == "gcp" else None
        self.project.write("train", self.cloud, account, machine={"gpu": "T4", "zones": zones}, **sections)

    def gpurig(self, command, *arguments, **options):
        return self.project.gpurig(command, "train", *arguments, **options)

    def run_out(self, *zones):
        if self.cloud == "gcp":
            Conditions(stocked_out=zones).impose(self.world.cloud)
        else:
            Account(self.world.cloud).set_conditions(stocked_out=list(zones))

    def things(self):
        return {thing.key: thing.token for thing in self.world.things()}

    def billed(self):
        return sorted(thing.kind for thing in self.world.things() if thing.bills)

    def starts_as_before(self):
        self.run_out()
        self.gpurig("start").ok()
        assert self.things() == self.before
        assert self.world.things("vm")[0].runs
        assert self.gpurig("up", "--yes", "--json").ok().json["changes"] == 0

    def has_moved_to(self, zone):
        [vm], [disk] = self.world.things("vm"), self.world.things("disk")
        assert self.billed() == ["address", "disk", "vm"]
        assert zone in str(vm.inputs | vm.computed) and (vm.disks, disk.token) == ((disk.id,), "on the disk")
        assert len(self.things()) == len(self.before)
        self.project.pulumi("preview", "--stack", "train", "--expect-no-changes").ok()


@pytest.fixture(params=["gcp", pytest.param("aws", marks=pytest.mark.slow)])
def story(request, world):
    return Story(world, request.param)


@pytest.fixture(autouse=True)
def broken(monkeypatch):
    """The steps that fail. A machine's survey of /data is that of an old file system."""
    steps, answer = set(), LightGuest.answer

    def answering(guest, command, stdin):
        if any(f'"step": "{step}"' in stdin for step in steps):
            raise ConnectionError("it was told to fail")
        return "1700000000\n3\n" if "mountpoint --quiet /data" in command else answer(guest, command, stdin)

    monkeypatch.setattr(LightGuest, "answer", answering)
    return steps


def failed(result, *words):
    assert result.status != 0 and "Traceback" not in result.output, result.output
    assert all(word in result.output for word in words), result.output


def test_where_no_zone_has_it_the_old_machine_stays_and_a_later_move_arrives(story):
    story.run_out(*story.zones)
    failed(story.gpurig("start", "--move"), ", ".join(story.zones), "as before")
    assert story.things() == story.before
    story.starts_as_before()

    story.gpurig("stop", "--yes").ok()
    story.run_out(story.zones[0])
    story.write(story.zones, network={"sshFrom": "0.0.0.0/0"})
    failed(story.gpurig("start", "--move"), "undeployed changes")
    story.write(story.zones)
    story.gpurig("start", "--move").ok()
    story.has_moved_to(story.zones[1])
    assert "gpurig-owner" in str(story.world.things("disk")[0].inputs)


def test_without_the_permission_for_a_snapshot_the_old_machine_stays(story, monkeypatch):
    stand_in = gcp.GcpStandIn if story.cloud == "gcp" else aws.AwsStandIn
    create = stand_in.create

    def forbidding(self, resource, inputs):
        if resource.type.endswith(":Snapshot"):
            raise ProviderError("Error 403: Required 'snapshots.create' permission")
        return create(self, resource, inputs)

    monkeypatch.setattr(stand_in, "create", forbidding)
    story.run_out(story.zones[0])
    failed(story.gpurig("start", "--move"), "snapshots.create")
    story.starts_as_before()


@pytest.mark.parametrize(("how", "call"), [("kill", SNAPSHOT), ("kill", NEW_VM), ("interrupt", NEW_VM)])
def test_a_move_that_is_cut_short_leaves_the_old_machine(story, how, call):
    story.write(story.zones[2:])
    assert story.gpurig("up", "--yes", "--move", **{how: At(call=call)}).was_cut
    story.write(story.zones)
    if how == "kill":
        assert "is not finished" in story.gpurig("status").output
    else:
        assert story.things() == story.before
    story.starts_as_before()


@pytest.mark.slow
def test_until_the_new_vm_is_verified_both_are_kept_and_up_goes_on(story, broken):
    story.write(story.zones[2:], network={"sshFrom": "192.0.2.0/24"})
    broken.add("verify")
    failed(story.gpurig("up", "--yes", "--move"), "Adds SSH from `192.0.2.0/24`", "is not finished")
    assert story.before.items() <= story.things().items()
    assert (story.billed().count("vm"), story.billed().count("disk")) == (2, 2) and "snapshot" in story.billed()
    assert story.gpurig("status").output.count("boot disk") >= 2
    failed(story.gpurig("ssh", "--", "true"), "is not finished")
    failed(story.project.bare_up("train"), "is not finished")

    broken.clear()
    story.gpurig("up", "--yes").ok()
    story.has_moved_to(story.zones[2])
    # From a running machine, and back to the first set of names.
    story.write(story.zones[:1])
    story.gpurig("up", "--yes", "--move").ok()
    story.has_moved_to(story.zones[0])


@pytest.mark.slow
def test_a_copy_is_dropped_if_the_old_vm_has_run_since_and_down_leaves_nothing(story, broken):
    [old], [original] = story.world.things("vm"), story.world.things("disk")
    story.run_out(story.zones[0])
    broken.add("verify")
    failed(story.gpurig("start", "--move"))
    LightGuest(old.file.parent).start()
    original.write("newer")
    assert "out of date" in story.gpurig("up", "--yes").ok().output
    assert [disk.token for disk in story.world.things("disk")] == ["newer"]

    story.gpurig("stop", "--yes").ok()
    failed(story.gpurig("start", "--move"), "is not finished")
    story.gpurig("down", "--yes").ok()
    assert [thing.key for thing in story.world.things() if thing.kind != "tags"] == [original.key]

    # Without a VM, only the disk moves.
    broken.clear()
    story.write(story.zones[1:2])
    story.gpurig("up", "--yes", "--move").ok()
    assert [disk.token for disk in story.world.things("disk")] == ["newer"]
    story.project.lose_state()
    story.gpurig("down", "--yes", "--delete-data", "--adopt").ok()
    assert not [thing for thing in story.world.things() if thing.bills or "--mv" in thing.id]


def test_a_vm_without_a_data_disk_moves_only_with_both_flags(world):
    story = Story(world, "gcp", disks={"data": "none"})
    story.run_out(story.zones[0])
    failed(story.gpurig("start", "--move"), "no data disk", "--replace")
    assert story.things() == story.before
    story.gpurig("start", "--move", "--replace").ok()
    assert story.billed() == ["address", "vm"]


@pytest.mark.slow
def test_a_cluster_that_cannot_grow_keeps_its_nodes_until_a_zone_has_all(world):
    project, zones = world.project("ours"), ZONES["gcp"][:2]
    project.write("train", machine={"gpu": "T4", "zones": zones, "nodes": 2})
    project.gpurig("up", "train", "--yes").ok()
    for disk in world.things("disk"):
        disk.write(disk.inputs["name"])
    before = {thing.key for thing in world.things()}
    project.write("train", machine={"gpu": "T4", "zones": zones, "nodes": 3})

    Conditions(stock=dict.fromkeys(zones, 2)).impose(world.cloud)
    failed(project.gpurig("up", "train", "--yes", "--move"), "as before")
    assert before <= {thing.key for thing in world.things()} and zones[1] not in str(world.things())

    # Either of the old nodes may start, or the new one.
    Conditions(stock={zones[0]: 2}).impose(world.cloud)
    project.gpurig("up", "train", "--yes", "--move").ok()
    assert [thing.inputs["zone"] for thing in (*world.things("vm"), *world.things("disk"))] == [zones[1]] * 6
    assert sum(disk.token == disk.inputs["name"] for disk in world.things("disk")) == 2
    assert not world.things("snapshot") and len(world.things("address")) == 3
