"""A spot instance's life on the AWS stand-in, in an account with a closed region."""

import json

import pytest
from support import spot_api
from support.aws_project import kinds_left, move_to_aws, vm_of
from support.cloud_servers import aws_settings, serving
from support.project import STACK
from support.scenario import Scenario
from support.spot_api import gpurig

from gpurig.rehearsal import aws_spot

pytestmark = [pytest.mark.engine, pytest.mark.guest, pytest.mark.slow]
REGION = "us-east-1"
life = Scenario()


@pytest.fixture
def account(project):
    account = move_to_aws(project)
    with serving() as server:
        spot_api.answer_from(server, account, REGION)
        project.set("machine.provisioning=spot", *(f"{key}={value}" for key, value in aws_settings(server).items()))
        yield account


def only(account, kind):
    [key] = account.all_of(REGION, kind)
    return key


@life.chapter
def a_closed_region_is_named_and_a_volume_of_random_bytes_is_formatted(project, account):
    account.set_conditions(closed={"eu-west-1": " because no permissions boundary allows the action"})
    assert "A policy closes eu-west-1" in project.up()
    project.ssh("echo weights >/data/model")


@life.chapter
def a_start_waits_for_the_request_to_follow_the_stop(project, account):
    project.cloud.guest(project.vm).stop()
    account.set_conditions(early_starts=1)
    assert "The machine is running" in gpurig(project, "start", STACK)
    assert account.conditions.early_starts == 0


@life.chapter
def an_interruption_is_a_stock_out(project, account):
    project.set("machine.zones=[us-east-1a, us-east-1b]")
    account.cloud.guest(str(only(account, "instances"))).stop()
    [request] = account.all_of(REGION, "spot", instanceId=only(account, "instances").id)
    aws_spot.update_request(account, request, status=aws_spot.INTERRUPTED)
    said = gpurig(project, "start", STACK, fails=True)
    assert "us-east-1a has run out of this machine. The machine can move to us-east-1b" in " ".join(said.split())
    assert "Waiting" not in said


@life.chapter
def another_type_gets_a_new_instance_and_request(project, account):
    before = only(account, "spot")
    project.set("machine.gpu=L4")
    gpurig(project, "up", STACK, "--yes")
    assert (vm_of(project)["instanceType"][:3], only(account, "spot") != before) == ("g6.", True)
    assert project.ssh("cat /data/model") == "weights"


@life.chapter
def what_a_request_launches_by_itself_is_told_and_ended_though_the_state_forgot_it(project, account):
    aws_spot.terminate(account, only(account, "instances"))
    project.pulumi("refresh", "--yes", "--skip-preview", "--stack", STACK)
    told, launched = json.loads(gpurig(project, "status", STACK, "--json"))["problems"], only(account, "instances").id
    assert any(one["code"] == "still-billed" and launched in one["message"] for one in told), told
    gpurig(project, "down", STACK, "--yes")
    assert kinds_left(project) == ["volumes"]


def test_a_spot_instances_life(request):
    life.run(request)
