import pytest
from pulumi import automation
from support.plans import codes_of
from support.shipped import STACKS, cloud_of

from gpurig.cli.output.watching import Watcher
from gpurig.config import stackfile
from gpurig.config.parse import parse_spec
from gpurig.engine.capacity import needs_capacity
from gpurig.engine.move import why_unverified
from gpurig.plan.facts import DiskFacts, Facts, SubnetFacts, VmFacts, split_superseded
from gpurig.planner import make_plan
from gpurig.planner.machine import fallback_zones
from gpurig.state import pulumi_errors

STOCK_OUTS = {
    "The zone 'projects/p/zones/us-east1-c' does not have enough resources available to fulfill": "us-east1-c",
    "A g2-standard-4 VM instance is currently unavailable in the us-west1-b zone. Consider trying your request in the"
    " us-west1-a zone(s)": "us-west1-b",
    "InsufficientInstanceCapacity: We currently do not have sufficient g6.xlarge capacity in the Availability Zone you"
    " requested (us-east-1d).": "us-east-1d",
    "StartInstances, api error InsufficientInstanceCapacity: Insufficient capacity.": None,
    "StartInstances, api error IncorrectSpotRequestState: You can't start the Spot Instance 'i-1'": None,
    "You can't start the Spot Instance 'i-1' because there is no available Spot capacity.": None,
}
QUOTA_ERRORS = [
    "Quota 'GPUS_ALL_REGIONS' exceeded.  Limit: 1.0 globally.",
    "Quota 'CPUS' exceeded.  Limit: 24.0 in region us-west1.",
    "The GPUS-ALL-REGIONS-per-project quota maximum has been exceeded",
    "VcpuLimitExceeded: You have requested more vCPU capacity than your current vCPU limit of 0 allows",
    "MaxSpotInstanceCountExceeded: Max spot instance count exceeded",
]


def spec_with(machine):
    return parse_spec(stackfile.load("gcp-t4-exla", [f"machine={machine}"]).config)


def elsewhere(machine, failed, **found):
    spec, facts = spec_with(machine), Facts(**found)
    return fallback_zones(spec.machine, make_plan("lab", spec, facts).machine, facts, failed)


def disk(zone, serial, copy_of=None):
    return DiskFacts(zone, zone, 100, False, True, "pd-balanced", serial, copy_of, "2026-12-25T07:00:00.000-08:00")


@pytest.mark.parametrize(("text", "zone"), STOCK_OUTS.items())
def test_a_stock_out_is_known_by_its_text_which_may_name_the_zone(text, zone):
    assert pulumi_errors.is_stock_out(text)
    assert pulumi_errors.zone_in(text) == zone
    assert not pulumi_errors.is_stock_out(f"Step mine failed: it ended\n  | {text}")


@pytest.mark.parametrize("text", QUOTA_ERRORS)
def test_a_quota_error_is_no_stock_out_even_beside_one(text):
    assert pulumi_errors.is_over_quota(text)
    assert not pulumi_errors.is_stock_out(text + next(iter(STOCK_OUTS)))
    assert pulumi_errors.explain(f"error: {text}")[0].code == "quota"


def test_a_crash_of_the_program_is_told_by_its_exception():
    output = "error: Program failed with an unhandled exception:\n  Traceback\n    x = y['zone']\n  KeyError: 'zone'\n"
    [problem] = pulumi_errors.explain(output)
    assert (problem.code, problem.path, "KeyError: 'zone'" in problem.message) == ("pulumi-error", "program", True)


def test_named_zones_are_tried_in_order_where_they_offer_the_machine():
    machine = "{cloud: gcp, gpu: T4, zones: [us-central1-b, us-east1-b, us-east1-c, us-central1-a]}"
    assert elsewhere(machine, "us-central1-b")[-2:] == ["us-east1-c", "us-central1-a"]
    assert elsewhere("{cloud: gcp, gpu: T4, zones: [us-central1-b, africa-south1-a]}", "us-central1-b") == []


@pytest.mark.parametrize("stack", [stack for stack in STACKS if cloud_of(stack) == "gcp"])
def test_a_shipped_stack_tries_every_zone_of_its_region_that_has_the_machine(stack):
    spec = parse_spec(stackfile.load(stack).config)
    machine = make_plan(stack, spec).machine
    others, in_region = (
        fallback_zones(wanted, machine, Facts(), machine.zone)
        for wanted in (spec.machine, spec.machine.model_copy(update={"zones": ()}))
    )
    assert sorted(others) == in_region != []


def test_without_named_zones_the_machine_stays_in_its_region():
    zones = elsewhere("{cloud: gcp, gpu: T4}", "us-central1-a")
    assert zones
    assert all(zone.startswith("us-central1-") and zone != "us-central1-a" for zone in zones)


def test_on_aws_a_region_stands_for_its_zones_and_a_subnet_for_one():
    machine, offering = (
        "{cloud: aws, gpu: T4, zones: [us-west-2, us-east-1b]}",
        ("us-east-1a", "us-east-1b", "us-west-2a", "us-west-2c"),
    )
    assert elsewhere(machine, "us-west-2a", offering_zones=offering) == ["us-west-2c", "us-east-1b"]
    subnet = SubnetFacts("subnet-1", "vpc-1", "us-west-2a")
    assert elsewhere(machine, "us-west-2a", offering_zones=offering, subnet=subnet) == []


def test_an_ami_or_a_subnet_on_gcp_holds_the_machine_to_its_region():
    machine = "{cloud: aws, gpu: T4, zones: [us-east-1, us-west-2], image: ami-0123456789abcdef0}"
    assert elsewhere(machine, "us-east-1a", offering_zones=("us-east-1a", "us-east-1b", "us-west-2a")) == ["us-east-1b"]
    machine = "{cloud: gcp, gpu: T4, zones: [us-central1-a, us-east1-c, us-central1-b]}"
    subnet = SubnetFacts("projects/p/regions/us-central1/subnetworks/lab", "projects/p/global/networks/lab")
    assert elsewhere(machine, "us-central1-a", subnet=subnet) == ["us-central1-b"]


def test_a_vm_that_fell_back_stays_until_the_stack_names_another_place():
    spec = spec_with("{cloud: gcp, gpu: T4}")
    landed = make_plan("lab", spec, Facts(fallback_zone="us-central1-f"))
    facts = Facts(vm_zone="us-central1-f", vm=VmFacts(landed.vm.settings, 50))
    again = make_plan("lab", spec, facts)
    assert (again.machine.zone, again.vm.settings) == ("us-central1-f", landed.vm.settings)
    assert not needs_capacity(again, facts)
    assert needs_capacity(again, facts._replace(vm_stopped=True))
    assert make_plan("lab", spec, facts._replace(default_zone="us-east1-c")).vm.must_replace
    assert make_plan("lab", spec_with("{cloud: gcp, gpu: T4, zones: us-central1-a}"), facts).vm.must_replace


def test_the_last_copy_is_the_stacks_disk_and_its_originals_are_said_to_be_billed():
    first, second, third = (
        disk("us-central1-a", "1", "0"),
        disk("us-central1-b", "2", "1"),
        disk("us-central1-f", "3", "2"),
    )
    kept, superseded = split_superseded([first, third, second])
    assert (kept, superseded) == ((third,), (first, second))
    plan = make_plan("lab", spec_with("{cloud: gcp, gpu: T4}"), Facts(data_disks=kept, superseded_disks=superseded))
    assert plan.machine.zone == "us-central1-f"
    assert codes_of(plan.problems).count(("still-billed", "disks.data")) == 2


@pytest.mark.parametrize(
    ("status", "survey", "is_proved"),
    [
        (0, "Welcome\n1798200000\n12\n", True),
        (0, "1798211000\n0\n", False),
        (0, "0\n12\n", False),
        (1, "1798200000\n3\n", False),
        (0, "", False),
    ],
)
def test_a_copy_is_proved_only_by_a_file_system_that_is_older_than_the_disk_and_can_be_listed(
    status, survey, is_proved
):
    assert (why_unverified(disk("us-central1-b", "2", "1"), status, survey) is None) == is_proved


def test_a_step_is_shown_from_start_to_end_and_remembered_values_are_not():
    lines = []
    watcher = Watcher("gpurig-lab", lines.append, every_line=True)
    step = "urn:pulumi:lab::gpurig::gpurig:index:Rig$gpurig:index:Bootstrap$command:remote:Command::gpurig-lab-driver"
    key = "urn:pulumi:lab::gpurig::gpurig:index:Rig$command:local:Command::gpurig-lab-ssh-key"

    def send(kind, **fields):
        watcher(automation.EngineEvent.from_json({"sequence": 0, "timestamp": 0, kind: fields}))

    for urn in (key, step):
        metadata = {"op": "create", "urn": urn, "type": urn.split("$")[-1].split("::")[0], "provider": ""}
        send("resourcePreEvent", metadata=metadata)
        for message in ("building the module\n", "result: {}\n"):
            send("diagnosticEvent", urn=urn, message=message, severity="info", color="never")
        send("resOutputsEvent", metadata=metadata)
    assert [line.partition(" in ")[0] for line in lines] == [
        "driver: started",
        "driver: building the module",
        "driver: done",
    ]
    assert list(watcher.step_seconds) == ["driver"]


def test_a_guests_answer_is_not_shown_as_progress():
    lines = []
    watcher = Watcher("gpurig-lab", lines.append, every_line=True)
    urn = "urn:pulumi:lab::gpurig::gpurig:index:Rig$gpurig:sandbox:Machine$command:local:Command::gpurig-lab-guest"
    events = [
        {"resourcePreEvent": {"metadata": {"op": "create", "urn": urn, "type": "command:local:Command"}}},
        {"diagnosticEvent": {"urn": urn, "message": "Installing slirp4netns\n", "severity": "info#err"}},
        {"diagnosticEvent": {"urn": urn, "message": '{"id": "0bbe", "address": "127.0.0.1"}\n', "severity": "info"}},
    ]
    for event in events:
        watcher(automation.EngineEvent.from_json({"sequence": 0, "timestamp": 0} | event))
    assert lines == ["guest: creating", "guest: Installing slirp4netns"]
