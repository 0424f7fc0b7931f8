"""The identity for a stack's buckets through its life: edits, refusals, kills, moves and a lost state."""

import time

import pytest
from support.world import At

from gpurig.rehearsal import aws_iam, gcp_iam
from gpurig.rehearsal.aws_account import Account
from gpurig.rehearsal.gcp_conditions import Conditions

pytestmark = pytest.mark.slow
IDENTITY = {"gcp": ["grants", "serviceAccounts"], "aws": ["policies", "profiles", "roles"]}
ZONES = {"gcp": ["us-central1-a", "us-east1-c"], "aws": ["us-east-1a", "us-west-2b"]}


class Story:
    def __init__(self, world, cloud, name="ours"):
        self.world, self.cloud, self.project = world, cloud, world.project(name)
        self.write("data/in")

    def write(self, *paths, zone=0):
        scheme, account = ("gs", "team-a") if self.cloud == "gcp" else ("s3", None)
        buckets = {f"/mnt/{path.replace('/', '-')}": f"{scheme}://{path}" for path in paths}
        self.project.write("train", self.cloud, account, {"zones": [ZONES[self.cloud][zone]]}, buckets=buckets)

    def gpurig(self, command, *arguments, **options):
        return self.project.gpurig(command, "train", *arguments, **options)

    def up(self, *arguments, **options):
        return self.gpurig("up", "--yes", *arguments, **options)

    def impose(self, **conditions):
        if self.cloud == "gcp":
            Conditions(**conditions).impose(self.world.cloud)
        else:
            self.world.cloud.write("aws.json", {})
            Account(self.world.cloud).set_conditions(**conditions)

    def identity(self):
        return sorted(thing.kind for thing in self.world.things() if thing.kind in IDENTITY[self.cloud])

    def refused(self, code, path, remedy):
        [problem] = [one for one in self.up("--json").json["problems"] if one["severity"] == "error"]
        assert (problem["code"], problem["path"]) == (code, path) and remedy in problem["fix"], problem
        assert not [thing for thing in self.world.things() if thing.bills]

    def leaves_nothing(self, *arguments):
        result = self.gpurig("down", "--yes", "--delete-data", *arguments).ok()
        assert self.world.things() == []
        return result


@pytest.fixture(params=["gcp", "aws"])
def story(request, world):
    return Story(world, request.param)


def order(result, operation):
    return [call.type.rpartition(":")[2] for call in result.calls if call.operation == operation]


def test_buckets_come_and_go_on_one_vm_and_the_grants_outlive_it(story):
    story.write()
    story.up().ok()
    [vm] = story.world.things("vm")
    story.write("data/in")
    assert ("stops the VM" in story.up().ok().output) == (story.cloud == "gcp")
    assert story.identity() == IDENTITY[story.cloud]
    story.project.pulumi("preview", "--stack", "train", "--expect-no-changes").ok()

    story.write("data/in", "runs")
    assert "Instance" not in order(story.up().ok(), "update")
    story.write()
    story.up().ok()
    assert story.identity() == ([] if story.cloud == "gcp" else ["profiles", "roles"])
    story.write("runs")
    story.up().ok()
    assert [one.key for one in story.world.things("vm")] == [vm.key]

    deleted = order(story.leaves_nothing(), "delete")
    assert deleted.index("Instance") < deleted.index("BucketIAMMember" if story.cloud == "gcp" else "RolePolicy")


def test_each_refusal_is_one_message_and_nothing_is_billed(story):
    story.impose(buckets={"data": "missing"})
    story.refused("not-found", "buckets./mnt/data-in", "create it first")
    if story.cloud == "aws":
        story.impose(denies_iam=True)
        story.refused("cloud-error", "buckets", "machine.instanceProfile")
    for conditions, *problem in [
        ({"buckets": {"data": "denied"}}, "credentials", "buckets./mnt/data-in", "roles/storage.admin"),
        ({"iam": "off"}, "cloud-error", "", "iam.googleapis.com"),
        ({"buckets": {"data": "reviewable"}}, "cloud-error", "buckets", "roles/storage.admin"),
        ({"new_accounts_lag": True}, "cloud-error", "buckets", "again"),
    ] * (story.cloud == "gcp"):
        story.impose(**conditions)
        story.refused(*problem)
    story.impose()
    story.up().ok()
    story.leaves_nothing()


def test_a_stack_without_buckets_needs_no_access_to_iam(story):
    story.write()
    story.impose(**({"iam": "off"} if story.cloud == "gcp" else {"denies_iam": True}))
    story.up().ok()
    story.leaves_nothing()


def test_what_a_killed_or_failed_create_made_is_taken_over(story, monkeypatch):
    owner = gcp_iam.GcpIam if story.cloud == "gcp" else aws_iam
    create = owner.create

    def once_the_intents_are_stored(*arguments):
        """A real provider takes much longer to give up than the program does to store them."""
        deadline = time.monotonic() + 60
        while b'"intents"' not in story.project.states()["train"] and time.monotonic() < deadline:
            time.sleep(0.1)
        return create(*arguments)

    kinds = ("Account", "BucketIAMMember") if story.cloud == "gcp" else ("Role", "(RolePolicy|InstanceProfile)")
    for kind in kinds:
        assert story.up(kill=At(call=f"create .*:{kind}$")).was_cut
    story.leaves_nothing()
    monkeypatch.setattr(owner, "create", once_the_intents_are_stored)
    for kind in ["serviceAccounts"] if story.cloud == "gcp" else ["roles", "profiles"]:
        story.impose(outlasting=[kind])
        assert "Taking over" in story.up().output
    story.impose()
    story.up().ok()
    assert story.identity() == IDENTITY[story.cloud]
    story.leaves_nothing()


def test_a_move_keeps_the_identity_and_one_that_is_undone_takes_back_its_grants(story):
    story.up().ok()
    before = {thing.key for thing in story.world.things() if thing.kind in IDENTITY[story.cloud]}
    story.write("data/in", "runs", zone=1)
    story.impose(stocked_out=[ZONES[story.cloud][1]])
    assert story.up("--move").status == 1
    assert story.identity() == IDENTITY[story.cloud]

    story.impose()
    story.write("data/in", zone=1)
    moved = story.up("--move").ok()
    assert not {"Account", "BucketIAMMember", "Role", "InstanceProfile"} & {
        *order(moved, "create"),
        *order(moved, "delete"),
    }
    assert before <= {thing.key for thing in story.world.things()}
    assert [vm.zone for vm in story.world.things("vm")] == [ZONES[story.cloud][1]]
    story.leaves_nothing()


def test_only_its_owner_removes_the_identity_of_a_lost_state(story):
    story.up().ok()
    Story(story.world, story.cloud, "theirs").gpurig("down", "--yes")
    assert story.identity() == IDENTITY[story.cloud]
    story.project.lose_state()
    story.up("--adopt", "--replace").ok()
    assert story.identity() == IDENTITY[story.cloud]
    story.project.lose_state()
    story.gpurig("down", "--yes", "--delete-data", "--adopt").ok()
    # Only the state knew the buckets. The entry names an account that is gone.
    assert [thing.kind for thing in story.world.things()] == ["grants"] * (story.cloud == "gcp")


def test_start_applies_no_edit_of_the_buckets(story):
    story.write("data/in", "runs")
    story.up().ok()
    before = story.identity()
    story.gpurig("stop", "--yes").ok()
    for edit in ("data/in", "runs", "more"), ("data/in",):
        story.write(*edit)
        started = story.gpurig("start", "--json")
        # On GCP the VM itself is updated in order to start it, and it depends on its grants.
        refusals = [one for one in started.json["problems"] if one["path"] == "buckets" and "gpurig up" in one["fix"]]
        assert started.status == 0 or (story.cloud, len(refusals)) == ("gcp", 1), started.output
        assert story.identity() == before
