"""Which GPU a stack gets that asks for memory or lists several, and that it keeps it."""

import pytest
from support.plans import codes_of, draft, refused_with, spec_of

from gpurig.base.problems import Refused
from gpurig.plan.chosen_gpu import as_planned, taking
from gpurig.plan.facts import DiskFacts, Facts, HostFacts, VmFacts
from gpurig.plan.lock import Lock
from gpurig.plan.payload import build_payloads
from gpurig.planner import draft_plan, make_plan
from gpurig.planner.held_versions import Held
from gpurig.spec.gpus import Gpu

TORCH = {"frameworks": {"pytorch": "latest"}}


def stack(gpu, cloud="gcp", software=TORCH, limit=None, **machine):
    return spec_of({"cloud": cloud, "gpu": gpu, **machine}, software=software, limits={"hourlyCost": limit})


def plan(spec, facts=None, lock=None):
    return make_plan("test", spec, facts, lock)


def deployed(made):
    zone = made.machine.zone
    return Facts(vm=VmFacts(made.vm.settings, made.boot_disk_gb), vm_zone=zone)


def lock_of(spec):
    made = plan(spec)
    return Lock.of(as_planned(spec, made.machine), made.machine.type, made.machine.zone, made.software)


def passed_over(made):
    return " ".join(one.message for one in made.problems if (one.code, one.path) == ("limitation", "machine.gpu"))


@pytest.mark.parametrize(
    ("spec", "chosen", "passed"),
    [
        (stack("24GB+"), "L4", ""),
        (stack("24GB+:2"), "L4:2", ""),
        (stack("25GB+"), "A100", ""),
        (stack("16GB+", "aws"), "T4", ""),
        (stack("24GB+", "gke"), "L4", ""),
        (stack("24GB+", cpus=40), "RTX-PRO-6000", "L4: The largest type"),
        (stack("24GB+", software={"cuda": "11.2"}), "A100", "L4: CUDA supports"),
        (stack("24GB+", type="g2-standard-24"), "L4:2", ""),
        (stack(["A10G", "L4"]), "L4", "A10G: The catalog has no GCP machine"),
        (stack(["A10G", "L4"], "aws"), "A10G", ""),
        (stack(["K80", "V100", "L4"], software={"cuda": "13.0"}), "L4", "retired K80. Passed over V100: CUDA 12.9"),
        (stack(["L4", "T4"], zones="europe-west1-d"), "T4", "L4: It is not offered in europe-west1-d"),
        (stack(["A100", "L4"], limit=1), "L4", "A100: This stack costs"),
    ],
)
def test_the_best_gpu_that_works_is_chosen_and_the_others_are_explained(spec, chosen, passed):
    made = plan(spec)
    assert str(Gpu(made.machine.gpu, made.machine.gpu_count)) == chosen
    assert passed in passed_over(made) and bool(passed) == bool(passed_over(made))


@pytest.mark.parametrize("cloud", ["gcp", "aws", "gke"])
def test_a_choice_builds_just_what_the_named_gpu_does(cloud):
    assert plan(stack("24GB+", cloud))._replace(reasons={}) == plan(stack("L4", cloud))._replace(reasons={})


@pytest.mark.parametrize(
    ("spec", "code", "said"),
    [
        (stack("141GB+"), "unsupported", "has 8 of such GPUs.*nearest GPU that works is RTX-PRO-6000"),
        (stack("999GB+"), "unsupported", "largest GPU on GCP has 180 GB"),
        (stack("24GB+:3"), "unsupported", "nearest GPU that works is L4:4"),
        (stack(["A10G", "L40S"]), "unsupported", "nearest GPU that works is L4 "),
        (stack("24GB+", software={"cuda": "10.2"}), "incompatible", 'works is T4 .*software.cuda to "11.8"'),
        (stack(["L5", "T4"]), "not-in-catalog", "Did you mean L4"),
        (stack("24GB+", "sandbox"), "unsupported", "sandbox has no GPU"),
        (stack("24GB+", "host", address="mac", os="macos"), "unsupported", "Write metal"),
    ],
)
def test_where_nothing_fits_there_is_one_error(spec, code, said):
    with refused_with(code, "machine.gpu", said) as refused:
        plan(spec)
    assert len(refused.value.problems) == 1


@pytest.mark.parametrize("mistake", [{"zones": "nowhere"}, {"labels": {"A B": "c"}}])
def test_a_mistake_in_another_key_is_reported_as_with_a_named_gpu(mistake):
    def problems(gpu):
        with pytest.raises(Refused) as refused:
            plan(stack(gpu, **mistake))
        return refused.value.problems

    assert problems("24GB+") == problems("L4")


def test_the_cheapest_is_shown_if_all_are_over_budget():
    made = draft({"cloud": "gcp", "gpu": ["A100", "L4"]}, limits={"hourlyCost": 0.1})
    assert (made.machine.gpu, codes_of(made.errors)) == ("L4", [("over-budget", "limits.hourlyCost")])


@pytest.mark.parametrize(
    ("spec", "tried"),
    [
        (stack(["L4", "A10G", "A100"]), ["A100"]),
        (stack(["L4", "A100"], limit=2), []),
        (stack(["L4", "V100"], software={"cuda": "13.0"}), []),
        (stack("24GB+"), []),
        (stack("24GB+", limit=4), ["A100"]),
        (stack("24GB+", "aws"), ["A10G"]),
        (stack("16GB+", "aws", limit=100), ["L4", "A10G", "L40S"]),
        (stack(["L4", "A100"], "gke"), []),
    ],
)
def test_the_plan_names_and_prices_the_gpus_that_up_may_go_on_to(spec, tried):
    shown = plan(spec).reasons["gpu"].partition(" tries ")[2]
    assert [one.partition(" at $")[0] for one in shown.split(", then ") if one] == tried


@pytest.mark.parametrize("cloud", ["gcp", "aws", "gke"])
@pytest.mark.parametrize("request_", ["16GB+", ["L4", "RTX-PRO-6000"]])
def test_a_machine_keeps_a_gpu_that_meets_the_request(cloud, request_):
    before = stack("RTX-PRO-6000", cloud)
    made, spec = plan(before), stack(request_, cloud)
    facts = deployed(made)
    held = Held.of(before, Facts(), made.machine.type, made.machine.zone, made.software)
    # The last is a lock that was made anew, or by someone who never saw the machine.
    for lock in (None, lock_of(before), held.lock_for(spec, facts), lock_of(spec)):
        again = plan(spec, facts, lock)
        assert (again.machine, again.changes) == (made.machine, ())
        assert cloud == "gke" or build_payloads(again.steps) == build_payloads(plan(before, facts).steps)


def test_a_gpu_that_no_longer_meets_the_request_is_replaced_with_a_warning():
    made = plan(stack("24GB+"), deployed(plan(stack("T4"))))
    assert (made.machine.gpu, made.vm.must_replace) == ("L4", True)


def test_software_that_does_not_run_on_the_machines_gpu_is_refused_and_replaces_nothing():
    with refused_with("incompatible", None, "keeps its V100"):
        plan(stack(["V100", "L4"], software={"cuda": "13.0"}), deployed(plan(stack("V100"))))


def test_a_lock_fits_every_request_that_its_gpu_meets():
    lock = lock_of(stack("A100"))
    for request in ("24GB+", ["L4", "A100"], "A100"):
        assert plan(stack(request), lock=lock).machine.gpu == "A100"
    for request in ("41GB+", "24GB+:2", ["L4", "T4"]):
        with refused_with("lock", "machine.gpu"):
            plan(stack(request), lock=lock)


def test_a_lock_is_not_used_on_a_gpu_that_its_versions_do_not_run_on():
    spec = stack(["L4", "V100"])
    with refused_with("lock", "machine.gpu", "gpu: V100"):
        plan(spec, deployed(plan(stack("V100"))), lock_of(spec))


def test_held_versions_do_not_keep_a_gpu_that_was_only_tried():
    tried, spec = stack("A100"), stack(["L4", "A100"])
    held = Held(lock_of(tried), "", "")
    assert plan(spec, lock=held.lock_for(spec, Facts())).machine.gpu == "L4"
    taken = taking(spec, Gpu("A100", 1))
    assert plan(taken, lock=held.lock_for(taken, Facts())).software == held.lock.software


@pytest.mark.parametrize(
    ("zone", "kind", "chosen"),
    [("europe-west1-d", "pd-ssd", "T4"), ("us-central1-b", "hyperdisk-balanced", "RTX-PRO-6000")],
)
def test_a_kept_disk_rules_out_a_gpu_even_if_it_is_locked(zone, kind, chosen):
    spec, facts = stack(["L4", "T4", "RTX-PRO-6000"]), Facts(data_disks=(DiskFacts("d", zone, 100, False, True, kind),))
    for lock in (None, lock_of(spec)):
        made = plan(spec, facts, lock)
        assert (made.machine.gpu, made.machine.zone) == (chosen, zone)
        assert made.problems[0].severity == "warning" and "L4" in passed_over(made)


def host(*gpus, on_bus=0):
    found = HostFacts("id", "ada", "debian-12", "x86_64", "2.36", "6.1", True, "/opt/x", False, 100, gpus, on_bus)
    return Facts(host=found._replace(driver="580.65.06" if gpus else None))


@pytest.mark.parametrize(
    ("request_", "gpus", "is_checked"),
    [
        ("24GB+", ["NVIDIA L4"] * 2, True),
        (["T4", "L4"], ["NVIDIA L4"], True),
        ("24GB+", ["NVIDIA GeForce RTX 4090"], False),
    ],
)
def test_a_hosts_gpu_must_meet_the_request(request_, gpus, is_checked):
    made = draft_plan("test", stack(request_, "host", address="box"), host(*gpus))
    assert made.machine.gpu_count == len(gpus)
    assert (("not-checked", "machine.gpu") not in codes_of(made.problems)) == is_checked


@pytest.mark.parametrize(
    ("facts", "code"), [(host("Tesla T4"), "incompatible"), (host(), "incompatible"), (host(on_bus=1), "missing-key")]
)
def test_a_host_without_such_a_gpu_is_refused(facts, code):
    with refused_with(code, "machine.gpu"):
        draft_plan("test", stack("24GB+", "host", address="box"), facts)
