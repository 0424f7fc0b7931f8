"""When a plan takes Ubuntu's signed module, and what that allows."""

import json

import pytest
from support.plans import codes_of, draft, refused_with, spec_of

from components import versions
from gpurig.plan import SYSTEM_PACKAGES
from gpurig.plan.facts import DriverFacts, Facts
from gpurig.plan.lock import Lock
from gpurig.plan.payload import build_payloads
from gpurig.planner import draft_plan, resolve
from gpurig.planner.baking import Contents
from gpurig.planner.gpus.kept import carried_over
from gpurig.planner.held_versions import Held
from gpurig.state import State

L4 = {"cloud": "gcp", "gpu": "L4", "os": "ubuntu-24.04"}
B200 = L4 | {"gpu": "B200:8", "provisioning": "spot"}
SERVER = L4 | {"cloud": "server"}
SECURE = {"shielded": {"secureBoot": True}}
BUILT = DriverFacts("ubuntu-24.04", "nvidia", "580", "open")


def with_driver(machine=L4, **driver):
    return spec_of(machine, software={"driver": driver})


def lock_of(spec, facts=None):
    plan = draft_plan("test", spec, facts)
    return Lock.of(spec, plan.machine.type, plan.machine.zone, plan.software)


def parameters(plan, name):
    return next(step.parameters for step in plan.steps if step.name == name)


@pytest.mark.parametrize("cloud", ["gcp", "aws"])
@pytest.mark.parametrize("system", ["ubuntu-22.04", "ubuntu-24.04", "ubuntu-26.04"])
def test_a_clouds_ubuntu_gets_the_signed_module_and_the_versions_that_nvidias_would(cloud, system):
    machine = L4 | {"cloud": cloud, "os": system}
    plan, built = draft(machine), draft_plan("test", with_driver(machine, source="nvidia")).software
    assert (plan.software.driver.source, built.driver.source) == ("signed", "nvidia")
    assert (plan.software.driver.version, plan.software.cuda) == (built.driver.version, built.cuda)
    assert "REPOSITORY" not in parameters(plan, "driver") and "signed" in plan.reasons["driver"]


@pytest.mark.parametrize(("gpu", "suffix"), [("T4", "-open"), ("V100", "")])
def test_the_packages_follow_the_flavour(gpu, suffix):
    plan = draft(L4 | {"gpu": gpu})
    for given in (parameters(plan, step) for step in ("prepare", SYSTEM_PACKAGES, "driver")):
        assert given["SIGNED_MODULE"] == f"linux-modules-nvidia-580-server{suffix}"
        assert f"nvidia-headless-no-dkms-580-server{suffix}" in given["PACKAGES"].split()


@pytest.mark.parametrize(
    ("machine", "sections", "why"),
    [
        (L4, {"software": {"driver": "610"}}, "only of 580 and 595"),
        (L4, {"software": {"cuda": "13.3"}}, "only of 580 and 595"),
        (L4, {"software": {"driver": "580.178.04"}}, "current build"),
        (L4, {"mirrors": {"nvidia": "https://mirror.example/nvidia"}}, "mirror"),
        (B200, {}, "nvlsm"),
        (L4 | {"image": "my-project/my-image"}, {}, "kernel"),
        (SERVER, {}, "kernel"),
    ],
)
def test_elsewhere_the_default_is_nvidias_and_the_plan_says_why(machine, sections, why):
    plan = draft(machine, **sections)
    assert plan.software.driver.source == "nvidia" and why in plan.reasons["driver"].partition("since")[2]


@pytest.mark.parametrize("source", ["nvidia", "distro", "runfile"])
def test_a_source_that_is_written_out_is_taken(source):
    plan = draft_plan("test", with_driver(source=source))
    assert plan.software.driver.source == source and "signed" not in plan.reasons["driver"]


@pytest.mark.parametrize(
    ("machine", "driver", "code", "match"),
    [
        (L4, {"version": "570"}, "incompatible", "only of 580 and 595"),
        (L4, {"version": "580.178.04"}, "unsupported", "current build"),
        (L4 | {"os": "debian-12"}, {}, "incompatible", "debian-12 has no signed modules.*source to nvidia"),
        (B200, {}, "incompatible", "nvlsm.*source to nvidia"),
    ],
)
def test_signed_is_refused_where_there_is_none(machine, driver, code, match):
    with refused_with(code, None, match):
        draft_plan("test", with_driver(machine, source="signed", **driver))


def test_a_branch_that_only_ubuntu_has_is_pointed_to():
    with refused_with("incompatible", None, "source to signed"):
        draft(L4 | {"gpu": "V100", "os": "ubuntu-26.04"})


def test_a_rehearsal_installs_what_its_debian_guest_can():
    plan = draft(L4, software={"driver": {"source": "signed"}}, rehearsal={"sshPort": 22, "asGuest": True})
    assert (plan.machine.os, plan.software.driver.source) == ("debian-12", "nvidia")


def test_secure_boot_is_allowed_with_a_signed_module_alone():
    assert draft(L4 | SECURE).vm.shielded.secure_boot
    for spec, remedy in (
        (with_driver(L4 | SECURE, source="distro"), "source to signed"),
        (with_driver(L4 | SECURE, version="610"), "source to signed"),
        (with_driver(B200 | SECURE), "image: accelerator"),
    ):
        with refused_with("incompatible", "machine.shielded.secureBoot", remedy):
            draft_plan("test", spec)


@pytest.mark.parametrize(("driver", "told"), [({}, "yes"), ({"source": "signed"}, "signed")])
def test_a_servers_first_step_is_told_of_a_signed_module(driver, told):
    assert parameters(draft_plan("test", with_driver(SERVER, **driver)), "ready")["INSTALLS_DRIVER"] == told


def test_a_lock_from_before_signed_modules_still_fits_and_keeps_its_driver():
    old = lock_of(with_driver(source="nvidia"))
    assert old.software_request["software.driver.source"] == "nvidia"
    assert draft_plan("test", spec_of(L4), lock=old).software == old.software


def test_a_signed_lock_fits_no_other_source():
    lock = lock_of(spec_of(L4))
    assert lock.changed_keys(spec_of(L4)) == lock.changed_keys(with_driver(source="signed")) == []
    assert lock.changed_keys(with_driver(source="nvidia")) == ["software.driver.source"]
    held = Held(lock, "", "")
    assert held.lock_for(with_driver(source="nvidia"), Facts()) is None
    assert draft_plan("test", spec_of(L4), lock=held.lock_for(spec_of(L4), Facts())).software == lock.software


def test_a_signed_lock_is_not_carried_to_a_gpu_that_it_cannot_serve():
    lock = lock_of(spec_of(L4))
    assert carried_over(lock, spec_of(B200 | {"gpu": "H200:8"})).software == lock.software
    assert carried_over(lock, spec_of(B200)) is None


@pytest.mark.parametrize(
    ("deployed", "machine", "source"),
    [
        (BUILT, L4, "nvidia"),
        (BUILT._replace(os=""), L4, "nvidia"),
        (BUILT._replace(os="debian-12"), L4, "signed"),
        (BUILT._replace(source="signed"), L4 | {"image": "my-project/my-image"}, "signed"),
    ],
)
def test_an_edit_leaves_a_deployed_machine_its_source(deployed, machine, source):
    plan = draft_plan("test", spec_of(machine, software={"cuda": "12.9"}), Facts(driver=deployed))
    assert plan.software.driver.source == source
    assert ("machine-change", "software.driver") not in codes_of(plan.problems)


def test_a_lock_for_an_edit_keeps_the_source_of_the_one_before(monkeypatch):
    monkeypatch.setattr(resolve, "conda_pins", lambda wanted, *_: tuple(wanted))
    monkeypatch.setattr(resolve, "pypi_pins", lambda recipe, *_: tuple(recipe.pypi))
    old, edited = lock_of(with_driver(source="nvidia")), spec_of(L4, software={"cuda": "12.9"})
    sources = [resolve.make_lock("test", edited, Facts(), before).lock.driver.source for before in (old, None)]
    assert sources == ["nvidia", "signed"]


def test_the_program_keeps_the_driver_of_a_state_that_holds_no_versions(monkeypatch):
    built, spec = draft_plan("test", with_driver(source="nvidia")), spec_of(L4)
    steps = [
        {
            "urn": f"urn::{built.name}-{name}",
            "type": "command:remote:Command",
            "custom": True,
            "inputs": {"stdin": one.stdin},
        }
        for name, one in build_payloads(built.steps).items()
    ]
    monkeypatch.setattr(versions, "last_state", lambda: State({"resources": steps}))
    plan = versions.Versions("test", spec, None).plan(draft_plan("test", spec), Facts())
    assert build_payloads(plan.steps) == build_payloads(built.steps)


def test_a_change_to_the_signed_module_announces_its_reboot():
    for spec, lock in ((with_driver(source="signed"), None), (spec_of(L4), lock_of(spec_of(L4)))):
        assert ("machine-change", "software.driver") in codes_of(
            draft_plan("test", spec, Facts(driver=BUILT), lock).problems
        )


@pytest.mark.parametrize(("source", "is_signed"), [("signed", True), ("nvidia", False)])
def test_an_image_knows_that_its_driver_is_signed(source, is_signed):
    payloads = build_payloads(draft_plan("test", with_driver(source=source)).steps)
    contents = Contents.of({name: json.loads(payload.stdin) for name, payload in payloads.items()})
    assert "driver" in contents.held and contents.has_signed_driver == is_signed
