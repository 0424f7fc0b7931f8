"""The shipped stacks install exact packages without a lock, and stay easy to edit."""

import re
from dataclasses import replace

import pytest
from support.plans import plan_of, refused_with
from support.shipped import SERVER, STACKS, cloud_of

from gpurig.config import stackfile
from gpurig.config.parse import parse_spec
from gpurig.plan.facts import Facts
from gpurig.planner import make_plan, resolve, tested
from gpurig.planner.rebuild_tested import shipped_recipes

LINUX = [stack for stack in STACKS if cloud_of(stack) != "gke" and not stack.startswith("mac-")]


def unpinned(plan):
    steps = [step for node in plan.nodes for step in node.steps]
    return {f"{s.name} {kind}" for s in steps for kind in ("CONDA", "PYPI") if s.parameters.get(f"{kind}_PINS") == ""}


@pytest.fixture
def newer_index(monkeypatch):
    for name in ("conda_pins", "pypi_pins"):
        monkeypatch.setattr(resolve, name, lambda wanted, *_: ("newer==1 --hash=sha256:0",))


@pytest.mark.parametrize("stack", LINUX)
def test_no_step_of_a_shipped_stack_is_left_to_the_days_index(stack):
    plan = plan_of(stack=stack, facts=Facts(host=SERVER) if cloud_of(stack) == "host" else None)
    assert unpinned(plan) == set(), "run `python -m gpurig.planner.rebuild_tested --missing`, then its slow test"


def test_every_set_is_a_shipped_stacks_and_holds_only_names_versions_and_hashes():
    asked, sets = set(), tested.tested_sets()
    for recipes, glibc in shipped_recipes():
        for recipe in recipes.values():
            asked |= {tested.conda_request(recipe), tested.known_pypi_request(recipe, recipes, glibc, sets)}
    assert sets.keys() <= asked
    pin = re.compile(r"\S+ \S+ \S+ [0-9a-f]{64}|[\w.-]+==[\w.+!]+( --hash=sha256:[0-9a-f]{64})+")
    assert [line for lines in sets.values() for line in lines if not pin.fullmatch(line)] == []


@pytest.mark.parametrize(
    ("edit", "resolved_anew"),
    [
        ("machine.nodes=4", set()),
        ("software.frameworks.pytorch={version: '2.14', packages: [einops]}", {"pytorch PYPI", "ray PYPI"}),
        ("software.cudnn=9.12", {"cudnn PYPI"}),
        ("mirrors.conda=https://example.com/conda-forge", {"cuda CONDA", "pytorch CONDA"}),
    ],
)
def test_an_edit_frees_only_the_packages_that_it_touches(edit, resolved_anew):
    assert unpinned(plan_of(edit, stack="aws-l4-cluster")) == resolved_anew


def test_a_host_whose_glibc_is_older_than_the_sets_resolves_for_itself():
    old = SERVER._replace(os="centos-7", glibc="2.17")
    assert "theano CONDA" in unpinned(plan_of(stack="host-theano", facts=Facts(host=old)))


def test_a_set_whose_wheels_need_a_newer_glibc_is_not_given_to_another_system():
    assert "env-vllm PYPI" in unpinned(plan_of("machine.os=ubuntu-22.04", stack="gcp-l4-vllm"))


def test_a_first_lock_takes_the_tested_packages_and_an_update_the_newest(newer_index):
    spec = parse_spec(stackfile.load("aws-l4-cluster").config)
    lock = resolve.make_lock("mine", spec, Facts(), None).lock
    assert make_plan("mine", spec, lock=lock).steps == make_plan("mine", spec).steps
    updated = resolve.make_lock("mine", spec, Facts(), None, newest=True).lock
    for name in ("pytorch", "ray"):
        assert updated.software.recipes[name].pypi_pins == ("newer==1 --hash=sha256:0",)
    assert resolve.make_lock("mine", spec, Facts(), updated).lock == updated


def test_a_lock_whose_tensorflow_cannot_import_is_refused_before_anything_is_billed():
    spec = parse_spec(stackfile.load("gcp-l4-tensorflow").config)
    lock = resolve.make_lock("mine", spec, Facts(), None).lock
    recipes = lock.software.recipes
    pins = tuple(re.sub(r"^numpy==\S+", "numpy==2.6.0", pin) for pin in recipes["tensorflow"].pypi_pins)
    recipes["tensorflow"] = replace(recipes["tensorflow"], pypi_pins=pins)
    with refused_with("lock", "software", r"tensorflow .* numpy==2.6.0.*gpurig lock --update"):
        make_plan("mine", spec, lock=lock)
