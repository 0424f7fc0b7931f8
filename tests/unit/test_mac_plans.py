"""What is planned for a Mac, and what is refused with its successor."""

import subprocess
import sys

import pytest
from support.mac import FOUND
from support.plans import codes_of, plan_of, refused_with

from gpurig.catalog import catalog
from gpurig.catalog.mac import mac_facts
from gpurig.config import stackfile
from gpurig.config.parse import parse_spec
from gpurig.plan.facts import Facts
from gpurig.plan.payload import build_payloads
from gpurig.planner import make_plan
from gpurig.planner.resolve import make_lock
from gpurig.spec.builds import is_commit

METAL, EGPU = "mac-metal", "mac-egpu"
TENSORFLOW, PYTORCH = "software.frameworks.tensorflow", "software.frameworks.pytorch"
LATE_HIGH_SIERRA = Facts(host=FOUND[EGPU]._replace(os="macos-10.13.6", os_build="17G14042"))


@pytest.mark.parametrize(
    ("stack", "override", "found", "code", "path", "told"),
    [
        (METAL, "", {"architecture": "x86_64"}, "unsupported", "machine.address", "This is an Intel Mac.* or mac-egpu"),
        (METAL, "", {"os": "macos-13.6"}, "incompatible", "machine.os", "needs 14"),
        (METAL, "machine.gpu=GTX-1070", {}, "unsupported", "machine.os", "`gpu: metal`.* Linux machine"),
        (METAL, "software.cuda=12", {}, "unsupported", "software.cuda", "Metal"),
        (METAL, f"{PYTORCH}.version=2.1", {}, "unsupported", PYTORCH, "2.2.2 or later"),
        (METAL, f"{TENSORFLOW}=latest", {}, "unsupported", TENSORFLOW, "Write pytorch"),
        (METAL, "software.frameworks.jax=latest", {}, "unsupported", "software.frameworks.jax", "Linux machine"),
        (METAL, "software.docker=true", {}, "unsupported", "software.docker", ""),
        (METAL, "network.mtu=1400", {}, "unsupported", "network.mtu", ""),
        (METAL, "steps.mine=ls", {}, "unsupported", "steps", ""),
        (METAL, "env.NAME=value", {}, "unsupported", "env", ""),
        (METAL, "buckets={/mnt/data: 's3://some-data'}", {}, "unsupported", "buckets", ""),
        (METAL, "services.web={run: [serve], port: 8000}", {}, "unsupported", "services", ""),
        (EGPU, "", {"os": "macos-10.14.6"}, "incompatible", "machine.os", "mac-metal"),
        (EGPU, "machine.gpu=RTX-2080", {}, "incompatible", "machine.gpu", "Pascal"),
        (EGPU, "machine.gpu=metal", {}, "unsupported", "machine.gpu", "`os: macos`"),
        (EGPU, "software.cuda=12", {}, "unsupported", "software.cuda", ": 9.0"),
        (EGPU, "software.driver=580", {}, "unsupported", "software.driver", ": 387"),
        (EGPU, "software.environments=[homebrew]", {}, "unsupported", "software.environments.homebrew", "conda-forge"),
        (EGPU, f"{TENSORFLOW}.version=2", {}, "unsupported", TENSORFLOW, "mac-metal"),
        (EGPU, f"{TENSORFLOW}.build=false", {}, "unsupported", f"{TENSORFLOW}.build", "No wheel"),
        (EGPU, f"{PYTORCH}.version=1.0.1", {}, "missing-key", f"{PYTORCH}.build.revision", ""),
    ],
)
def test_what_a_mac_cannot_have_is_refused_with_its_key_and_a_way_forward(stack, override, found, code, path, told):
    with refused_with(code, path, told):
        plan_of(*filter(None, [override]), stack=stack, facts=Facts(host=FOUND[stack]._replace(**found)))


def test_an_unnamed_driver_is_the_one_for_the_macs_build_and_a_lock_keeps_it():
    spec = parse_spec(stackfile.load(EGPU, ["software.driver=latest"]).config)
    assert make_plan(EGPU, spec, Facts(host=FOUND[EGPU])).software.driver.version == "387.10.10.10.25.161"
    lock = make_lock(EGPU, spec, LATE_HIGH_SIERRA, None).lock
    assert lock.software.recipes == {}
    plan = make_plan(EGPU, spec, Facts(host=FOUND[EGPU]), lock)
    assert plan.steps[0].parameters["MACOS_BUILD"] == "17G14042"
    assert ("limitation", "software") in codes_of(plan.problems)


def test_only_what_goes_into_a_wheel_builds_it_again():
    def build(*overrides):
        steps = plan_of(*overrides, stack=EGPU).steps
        [step] = [step for step in steps if step.name == "tensorflow"]
        return step.parameters["BUILD_KEY"], build_payloads(steps)["tensorflow"].inputs_hash

    (key, inputs), (same_key, other_inputs) = build(), build(f"{TENSORFLOW}.packages=[scipy]")
    assert (key == same_key, inputs == other_inputs) == (True, False)
    assert key not in (build("machine.gpu=M40")[0], build(f"{TENSORFLOW}.build.env={{TF_NEED_S3: 1}}")[0])


def test_whatever_is_fetched_from_an_address_has_a_checksum_and_known_sources():
    facts = mac_facts()
    downloads = [*facts.web_drivers.values(), *facts.cudnn.values(), facts.toolkit, facts.bazel]
    assert all(len(one.sha256) == 64 and one.url.startswith("https://") for one in downloads if one.url)
    entries = [*downloads, *facts.builds.values(), facts.metal, facts.teams]
    assert {source for entry in entries for source in entry.sources} <= catalog().sources.keys()


@pytest.mark.slow
def test_other_plans_load_nothing_about_macs():
    code = "import sys; from support.plans import plan_of; plan_of(); print([m for m in sys.modules if '.mac' in m])"
    loaded = subprocess.check_output([sys.executable, "-c", f"import sys; sys.path.append('tests'); {code}"], text=True)
    assert not any(name in loaded for name in (".mac'", ".mac_"))


@pytest.mark.parametrize("name", ["tensorflow", "pytorch"])
def test_the_catalogs_tags_are_held_to_their_commits(name):
    def commit(*settings):
        [step] = [step for step in plan_of(*settings, stack=EGPU).steps if step.name == name]
        return step.parameters["COMMIT"]

    assert is_commit(commit())
    assert commit(f"software.frameworks.{name}.build={{repository: ~/fork}}") == ""
    assert commit(f"software.frameworks.{name}.build={{revision: v1.0.1}}") == ""
