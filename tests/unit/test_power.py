"""Cost so far, the look at a machine, and stopping one that ssh cannot reach."""

import time
from types import SimpleNamespace

import pytest
from pulumi import automation
from support.cloud_servers import aws_settings, gcp_settings, google_error, serving
from support.plans import draft, refused_with

from gpurig.clouds import providers
from gpurig.clouds.provider import RecordedVm
from gpurig.config import stackfile
from gpurig.engine import stop
from gpurig.machine import spending
from gpurig.machine.usage import GpuUse, MachineUsage, parse_usage
from gpurig.plan.facts import DiskFacts, Facts
from gpurig.state import State
from gpurig.state.holdings import Billed, Holding, billed, recorded_facts, recorded_vm
from gpurig.state.ledger import Ledger
from gpurig.state.target import Target

HOUR = 3600
PLAN = draft({"cloud": "gcp", "gpu": "T4:2", "provisioning": "spot"}, disks={"data": "none", "scratch": "375GB"})


def state_with(status="RUNNING", instance_id="1", address="203.0.113.7"):
    outputs = {"name": "rig", "project": "lab", "zone": "us-central1-a", "instanceId": instance_id}
    outputs |= {"currentStatus": status, "bootDisk": {"initializeParams": {"size": 50}}}
    outputs["metadata"] = {f"gpurig-{key}": value for key, value in PLAN.vm.settings.items()}
    resources = [
        {"type": "gcp:compute/instance:Instance", "id": "rig", "outputs": outputs},
        {"type": "gcp:compute/address:Address", "id": "ip", "outputs": {"region": "us-central1", "address": address}},
        {"type": "gpurig:gcp:Machine", "outputs": {"access": {"address": address}}},
    ]
    return State({"resources": [one | {"urn": one["type"]} for one in resources]})


@pytest.fixture
def target():
    target = Target.of(stackfile.load("gcp-t4-exla"))
    yield target
    spending.delete_ledger(target)


def test_what_is_held_costs_what_was_planned():
    running, stopped = (state_with(status) for status in ("RUNNING", "TERMINATED"))
    items = billed("gcp", running, recorded_facts(running))
    assert sum(item.hourly for item in items) == pytest.approx(PLAN.cost.hourly, abs=1e-4)
    items = billed("gcp", stopped, recorded_facts(stopped))
    assert sum(item.hourly for item in items) * 730 == pytest.approx(PLAN.cost.stopped_monthly, abs=0.01)


def test_disks_that_the_state_has_lost_are_billed():
    kept, unused, copied = (
        DiskFacts(name, "us-central1-a", 100, False, name != "unused") for name in ("kept", "unused", "copied")
    )
    items = billed("gcp", State({}), Facts(data_disks=(kept, unused), superseded_disks=(copied,)))
    assert [(item.what, item.hourly > 0) for item in items] == [("data disk", True), *[("leftover disk", True)] * 2]


def test_time_is_counted_once_and_keeps_the_price_that_it_had():
    ledger, small, large = Ledger(), Billed("machine", "vm", "", 1, since=HOUR), Billed("machine", "vm", "", 10, HOUR)
    ledger.add(small, 0, HOUR / 2)  # a boot of the machine that the image was made from
    ledger.add(small, HOUR, 2 * HOUR)
    for _ in range(2):
        ledger.add(large, HOUR, 3 * HOUR)
        ledger.add(large, 5 * HOUR, 6 * HOUR)
    assert (ledger.running_hours, ledger.total, len(ledger.spans)) == (3, 12, 2)
    ledger.add(Billed("boot disk", "vm", "", 1), HOUR, 2 * HOUR)
    ledger.add(Billed("boot disk", "vm", "", 2), HOUR, 6 * HOUR)
    assert ledger.total == 12 + 1 + 8


def test_an_unknown_price_is_never_zero():
    ledger = Ledger()
    ledger.add(Billed("data disk", "disk", "", None), 0, HOUR)
    assert (ledger.total, ledger.unpriced) == (0, ["data disk"])
    ledger.add(Billed("machine", "vm", "", None), 0, HOUR)
    assert ledger.total is None


def test_the_ledger_outlives_a_vm_and_one_that_cannot_be_read_is_left_alone(target):
    now = time.time()
    for instance_id, run in (("1", (now - 9 * HOUR, now - 7 * HOUR)), ("2", (now - HOUR, now))):
        state = state_with(instance_id=instance_id)
        spending.record_nodes(target, "gcp", [(Holding(0, state, recorded_facts(state)), [run])])
    assert spending.record_nodes(target, "gcp", [(Holding(0, State({}), Facts()), [])]).running_hours == pytest.approx(
        3
    )
    spending.ledger_path(target).write_text('{"format": 2}')
    spending.update_ledger(target, state_with("TERMINATED"))
    assert spending.ledger_path(target).read_text() == '{"format": 2}'


def test_a_glance_is_read_through_greetings_and_either_layout_of_boots():
    seen = parse_usage(
        "Welcome!gpurig|gpu|97, 14000, 15360, Tesla T4\n"
        "gpurig|gpu|[N/A], [N/A], [N/A], NVIDIA H100\n"
        "gpurig|gpu|NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.\n"
        "gpurig|boot|IDX BOOT ID FIRST ENTRY LAST ENTRY\n"
        "gpurig|boot| -1 aa Thu 1970-01-01 01:00:00 UTC\N{EM DASH}Thu 1970-01-01 02:00:00 UTC\n"
        "gpurig|boot|  0 bb Thu 1970-01-01 03:00:00 UTC Thu 1970-01-01 03:00:09 UTC\n"
        "gpurig|time|14400\n"
    )
    assert seen.gpus == [GpuUse("Tesla T4", 97, 14000, 15360), GpuUse("NVIDIA H100", None, None, None)]
    assert seen.boots == [(HOUR, 2 * HOUR), (3 * HOUR, 4 * HOUR)]
    assert parse_usage("gpurig|uptime|60\ngpurig|time|100\n").boots == [(40, 100)]
    with pytest.raises(ConnectionError):
        parse_usage("gpurig|uptime|60\n")


@pytest.fixture
def cloud(target, monkeypatch):
    """A VM that ssh does not reach, and that stops once Google is asked to."""

    def unreachable(_):
        raise ConnectionError("Connection timed out")

    def stop_it(state, asked):
        config = {key: SimpleNamespace(value=value) for key, value in gcp_settings(server).items()}
        monkeypatch.setattr(stop, "refreshed_state", lambda *_: state_with("TERMINATED") if server.requests else state)
        return stop.CloudStop(SimpleNamespace(get_all_config=lambda: config), target, print).run(state, asked.extend)

    monkeypatch.setattr(stop, "read_usage", unreachable)
    monkeypatch.setattr(stop, "POLL_SECONDS", 0)
    with serving() as server:
        server.replies["/stop"], server.stop = {"status": "RUNNING"}, stop_it
        yield server


def test_without_ssh_google_stops_it_with_its_local_ssd(cloud):
    asked = []
    assert cloud.stop(state_with(), asked).state == "stopped"
    [request] = cloud.requests
    assert request.path == "/compute/v1/projects/lab/zones/us-central1-a/instances/rig/stop"
    assert (request.method, request.values["discardLocalSsd"], len(asked)) == ("POST", "true", 1)


def test_a_machine_that_does_not_power_off_is_stopped_from_outside(cloud, monkeypatch):
    monkeypatch.setattr(stop, "read_usage", lambda _: MachineUsage([], [], [], False))
    monkeypatch.setattr(stop, "list_jobs", lambda _: [])
    monkeypatch.setattr(stop, "run_with_timeout", lambda *_: "")
    monkeypatch.setattr(stop, "SHUTDOWN_SECONDS", -1)
    cloud.replies["/stop"] = google_error(403, "Required 'compute.instances.stop' permission")
    with refused_with(
        "still-billed", "gcp-t4-exla", r"not powered off.*compute.instances.stop.*--discard-local-ssd=true"
    ):
        cloud.stop(state_with(), [])


def test_an_expired_login_does_not_keep_a_machine_running(target, monkeypatch):
    def expired(*_):
        raise automation.CommandError("error: oauth2: invalid_grant")

    sent = []
    monkeypatch.setattr(stop, "refreshed_state", expired)
    monkeypatch.setattr(stop, "read_usage", lambda _: MachineUsage([], [], [], False))
    monkeypatch.setattr(stop, "list_jobs", lambda _: [])
    monkeypatch.setattr(stop, "run_with_timeout", lambda _, command: sent.append(command))
    # The state is stale: somebody has started the machine since.
    outcome = stop.CloudStop(None, target, print).run(state_with("TERMINATED"), pytest.fail)
    assert (outcome.state, sent[0].endswith("poweroff")) == ("unknown", True)
    assert (outcome.problems[0].code, "invalid_grant" in outcome.problems[0].message) == ("not-checked", True)


def test_no_cloud_is_asked_about_a_stand_in(cloud):
    with refused_with("still-billed", "gcp-t4-exla", "no cloud to ask"):
        cloud.stop(state_with(address="127.1.2.3"), [])
    assert cloud.requests == []


def test_google_tells_when_the_last_run_ended(cloud):
    times = {"lastStartTimestamp": "1969-12-31T17:00:00.000-08:00", "lastStopTimestamp": "1970-01-01T03:00:00.000Z"}
    cloud.replies["instances/rig"] = times
    assert providers()["gcp"].last_run(recorded_vm(state_with()), gcp_settings(cloud)) == (HOUR, 3 * HOUR)


def test_aws_stops_an_instance_and_tells_when(cloud):
    vm = RecordedVm("aws", "i-1", "us-east-1a", None, {}, "running")
    instance = "<launchTime>1970-01-01T01:00:00Z</launchTime><reason>User initiated (1970-01-01 03:00:00 GMT)</reason>"
    cloud.replies["StopInstances"] = "<R/>"
    cloud.replies["DescribeInstances"] = (
        f"<R><reservationSet><item><instancesSet><item>{instance}</item></instancesSet></item></reservationSet></R>"
    )
    providers()["aws"].stop(vm, aws_settings(cloud))
    assert cloud.requests[0].values.items() >= {"Action": "StopInstances", "InstanceId.1": "i-1"}.items()
    assert providers()["aws"].last_run(vm, aws_settings(cloud)) == (HOUR, 3 * HOUR)


@pytest.mark.parametrize(("target", "hour", "is_it"), [("ours", 2, True), ("ours", 0, False), ("other", 2, False)])
def test_google_tells_whether_this_stop_was_a_preemption(cloud, target, hour, is_it):
    vm = recorded_vm(state_with())._replace(id="ours")
    times = {"lastStartTimestamp": "1970-01-01T01:00:00.000Z", "lastStopTimestamp": "1970-01-01T03:00:00.000Z"}
    operation = {"targetId": target, "insertTime": f"1970-01-01T0{hour}:00:00.000Z"}
    cloud.replies["instances/rig"] = times
    cloud.replies["operations"] = lambda asked: (
        {"items": [operation]} if "pageToken" in asked.values else {"nextPageToken": "2"}
    )
    assert providers()["gcp"].was_preempted(vm, gcp_settings(cloud)) == is_it
    assert "compute.instances.preempted" in cloud.requests[-1].values["filter"]


@pytest.mark.parametrize("code", ["Server.SpotInstanceShutdown", "Client.UserInitiatedShutdown"])
def test_aws_tells_whether_it_interrupted_an_instance(cloud, code):
    instance = f"<item><stateReason><code>{code}</code></stateReason></item>"
    cloud.replies["DescribeInstances"] = (
        f"<R><reservationSet><item><instancesSet>{instance}</instancesSet></item></reservationSet></R>"
    )
    vm = RecordedVm("aws", "i-1", "us-east-1a", None, {}, "stopped")
    assert providers()["aws"].was_preempted(vm, aws_settings(cloud)) == code.startswith("Server")


def test_both_clouds_hand_back_what_a_stopped_machine_has_told_them(cloud):
    cloud.replies["getGuestAttributes"] = {
        "queryValue": {"items": [{"namespace": "gpurig", "key": "jobs", "value": "ends"}]}
    }
    cloud.replies["GetConsoleOutput"] = "<R><output>ZW5kcw==</output></R>"
    vm = RecordedVm("aws", "i-1", "us-east-1a", None, {}, "stopped")
    assert providers()["gcp"].told_ends(recorded_vm(state_with()), gcp_settings(cloud)) == "ends"
    assert providers()["aws"].told_ends(vm, aws_settings(cloud)) == "ends"
