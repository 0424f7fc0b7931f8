"""When a GPU cannot be had, `up` goes on to the stack's next, and everything then agrees on what was made."""

import pytest

from gpurig.config import stackfile
from gpurig.plan.chosen_gpu import as_planned
from gpurig.plan.lock import Lock, read_lock
from gpurig.planner import make_plan
from gpurig.rehearsal.aws import AwsStandIn
from gpurig.rehearsal.gcp import GcpStandIn
from gpurig.rehearsal.gcp_conditions import Conditions
from gpurig.rehearsal.server import ProviderError

pytestmark = [pytest.mark.more, pytest.mark.slow]
ZONES = {"gcp": ["us-central1-a", "us-central1-b"], "aws": ["us-east-1a", "us-east-1b"]}
TYPES = {
    "gcp": {"L4": "g2-standard-4", "A100": "a2-highgpu-1g"},
    "aws": {"L4": "g6.xlarge", "A10G": "g5.xlarge"},
}
NO_STOCK = {
    "gcp": "The zone 'projects/team-a/zones/{zone}' does not have enough resources available to fulfill the request.",
    "aws": "InsufficientInstanceCapacity: We currently do not have sufficient capacity.",
}
NO_QUOTA = {"gcp": "Quota 'NVIDIA_L4_GPUS' exceeded.  Limit: 0.0.", "aws": "VcpuLimitExceeded: your limit is 0."}


class Story:
    def __init__(self, world, monkeypatch, cloud):
        self.world, self.cloud, self.project = world, cloud, world.project("ours", True)
        self.first, self.second = TYPES[cloud]
        self.lock = self.project.folder / "stacks" / "train.lock.json"
        # The cloud's answer for each GPU that it refuses, and each GPU that was asked for.
        self.answers, self.asked = {}, []
        stand_in = {"gcp": GcpStandIn, "aws": AwsStandIn}[cloud]
        models, create = {kind: gpu for gpu, kind in TYPES[cloud].items()}, stand_in.create

        def refusing(own, resource, inputs):
            if resource.type.endswith(":Instance"):
                self.asked.append(gpu := models[inputs.get("machineType") or inputs["instanceType"]])
                if gpu in self.answers:
                    raise ProviderError(self.answers[gpu].format(zone=inputs.get("zone")))
            return create(own, resource, inputs)

        monkeypatch.setattr(stand_in, "create", refusing)

    def write(self, gpu):
        account = "team-a" if self.cloud == "gcp" else None
        self.project.write("train", self.cloud, account, machine={"gpu": gpu, "zones": ZONES[self.cloud]})

    def write_lock(self):
        spec = stackfile.load(str(self.project.stack_file("train"))).spec
        plan = make_plan("train", spec)
        Lock.of(as_planned(spec, plan.machine), plan.machine.type, plan.machine.zone, plan.software).write(self.lock)

    def up(self, **answers):
        self.answers, self.asked = {gpu: text[self.cloud] for gpu, text in answers.items()}, []
        return self.project.gpurig("up", "train", "--yes", "--json")

    def billed(self):
        return sorted(thing.kind for thing in self.world.things() if thing.bills)

    def changes_nothing(self):
        assert self.up().ok().json["changes"] == 0
        self.project.pulumi("preview", "--stack", "train", "--expect-no-changes").ok()


@pytest.mark.parametrize(("cloud", "is_locked"), [("gcp", True), ("aws", False)])
def test_the_next_gpu_is_made_and_kept(world, monkeypatch, cloud, is_locked):
    story = Story(world, monkeypatch, cloud)
    first, second = story.first, story.second
    story.write([first, second])
    if is_locked:
        story.write_lock()
    before = is_locked and story.lock.read_bytes()

    failed = story.up(**{first: NO_STOCK, second: NO_STOCK})
    assert story.asked == [first, first, second, second]
    errors = [one for one in failed.json["problems"] if one["severity"] == "error"]
    assert [one["code"] for one in errors] == ["stock-out", "stock-out"]
    assert (story.billed(), is_locked and story.lock.read_bytes()) == ([], before)

    made = story.up(**{first: NO_QUOTA}).ok()
    assert story.asked == [first, second]
    assert f"Going on to {second} at $" in made.output
    assert story.billed() == ["address", "disk", "vm"]
    assert not is_locked or read_lock(story.lock).gpu == (second, 1)
    story.changes_nothing()

    # A colleague has the old lock, and asks for memory instead.
    if is_locked:
        story.lock.write_bytes(before)
    story.write("24GB+")
    story.changes_nothing()


def test_the_next_gpu_goes_to_the_zone_of_the_kept_disk(world, monkeypatch):
    story = Story(world, monkeypatch, "gcp")
    story.write(["L4", "A100"])
    story.up().ok()
    [disk] = world.things("disk")
    disk.write("our data")
    story.project.gpurig("down", "train", "--yes").ok()

    story.up(L4=NO_STOCK).ok()
    assert story.asked == ["L4", "A100"]
    [vm], [kept] = world.things("vm"), world.things("disk")
    assert (vm.disks, kept.token) == ((disk.id,), "our data")

    # A machine that exists is not given up for another GPU.
    story.project.gpurig("stop", "train", "--yes").ok()
    Conditions(stocked_out=ZONES["gcp"]).impose(world.cloud)
    assert story.up().status == 1
    assert (story.asked, [one.id for one in world.things("vm")]) == ([], [vm.id])


def test_a_request_for_memory_does_not_climb_to_a_much_dearer_gpu(world, monkeypatch):
    story = Story(world, monkeypatch, "gcp")
    story.write("24GB+")
    problems = story.up(L4=NO_QUOTA).json["problems"]
    assert (story.asked, story.billed()) == (["L4"], [])
    assert any(one["code"] == "over-budget" and "A100 at $" in one["message"] for one in problems)
