"""Locks of the user's own packages, made by the real uv from an index on loopback."""

import shutil
from dataclasses import replace

import pytest
from support.index import repository, serving, write
from support.plans import refused_with, spec_of

from gpurig.plan.facts import Facts
from gpurig.planner import make_plan, resolve


@pytest.fixture
def index(tmp_path, monkeypatch):
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(resolve, "conda_pins", lambda wanted, *_: wanted)
    with serving(tmp_path / "index") as index:
        for name in ("ipykernel", "numpy"):
            index.wheel(name, "1.0")
        for version in ("2.4.1", "2.13.0", "2.14.1", "2.16.0"):
            index.wheel("torch", version)
        index.wheel("torch", "2.14.1+cu126", under="torch/cu126")
        for name in ("nvidia-cudnn-cu12", "nvidia-cudnn-cu13"):
            for version in ("9.10.2.21", "9.14.0.64"):
                index.wheel(name, version)
        yield index


@pytest.fixture
def lock(index, tmp_path):
    def make(gpu, text, before=None, framework=None, **options):
        section = {"requirements": str(write(tmp_path, {"requirements.txt": text}) / "requirements.txt")}
        software = (
            {"environments": {"a": section}} if framework is None else {"frameworks": {"pytorch": section | framework}}
        )
        mirrors = {"pypi": index.url, "pytorch": f"{index.url}/torch"}
        spec = spec_of({"cloud": "gcp", "gpu": gpu}, software=software, mirrors=mirrors, limits={"hourlyCost": 99})
        made, problems = resolve.make_lock("a", spec, Facts(), before, **options)
        recipe = make_plan("a", spec, lock=made).software.recipes["env-a" if framework is None else "pytorch"]
        return made, recipe, " ".join(map(str, problems))

    return make


def versions(recipe):
    return {pin.split()[0] for pin in recipe.pypi_pins}


@pytest.mark.parametrize("framework", [None, {}])
def test_the_packages_choose_an_unnamed_framework(index, lock, framework):
    index.wheel("server", "0.2.5", "torch>=2")
    index.wheel("server", "0.36.0", "torch==2.13.0")
    _, recipe, said = lock("L4", "server", framework=framework)
    assert ({"server==0.36.0", "torch==2.13.0"} < versions(recipe), recipe.parameters["VERSION"], said) == (
        True,
        "2.13.0",
        "",
    )
    _, recipe, said = lock("L4", "server", framework={"version": "2.16"})
    assert "server==0.2.5" in versions(recipe)
    assert "requirements.txt:1 has server, which resolves to 0.2.5; the newest is 0.36.0" in said


def test_a_torch_that_only_comes_with_a_package_is_fitted_to_the_gpu(index, lock):
    index.wheel("tuner", "1.0", "torch>=2")
    assert "torch==2.14.1+cu126" in versions(lock("V100", "tuner")[1])
    for name, needs, gpu in (("old", "torch==2.4.1", "RTX-PRO-6000"), ("new", "torch>=2.16", "V100")):
        index.wheel(name, "1.0", needs)
        with refused_with("incompatible", "software.environments.a.requirements") as refused:
            lock(gpu, name)
        assert refused.match(f"(?s)bring torch {needs[7:]}.*nearest")


def test_a_list_of_gpus_goes_past_one_that_the_resolved_packages_do_not_run_on(index, lock):
    index.wheel("new", "1.0", "torch>=2.16")
    made, _, said = lock(["V100", "L4"], "new")
    assert made.gpu == ("L4", 1)
    assert "Passed over V100" in said and "L4 at $" in said


def test_a_lock_for_an_added_package_leaves_the_others_and_the_driver(index, lock):
    index.wheel("old", "1.0")
    before, _, _ = lock("L4", "old")
    index.wheel("old", "2.0")
    index.wheel("added", "1.0")
    older = replace(before.software.driver, version="570")
    before = before.model_copy(update={"software": replace(before.software, driver=older)})
    after, recipe, _ = lock("L4", "old\nadded", before, keeps_toolkits=True)
    assert {"old==1.0", "added==1.0"} < versions(recipe)
    assert after.software.driver == older


def test_a_mirror_that_lacks_the_variant_does_not_get_pypis_wheel(index, lock):
    shutil.rmtree(index.folder / "torch/cu126")
    with refused_with("incompatible", "mirrors.pytorch", r"2\.13\.0\+cu126"):
        lock("V100", "torch==2.13.0")


def test_a_conflict_between_packages_names_their_lines(index, lock):
    index.wheel("left", "1.0", "numpy>=2")
    with refused_with("incompatible", "software.environments.a.requirements", r"left \(requirements.txt:2\)"):
        lock("L4", "numpy<2\nleft")


def test_the_python_with_the_most_wheels_is_taken_and_the_rest_is_said(index, lock):
    index.wheel("top", "1.0", "fast==1.0", "plain")
    index.wheel("fast", "1.0", tag="cp310-cp310-manylinux_2_28_x86_64")
    for name in ("fast", "plain"):
        index.source(name, "1.0")
    _, recipe, said = lock("L4", "top")
    assert (recipe.python, [pin.split()[0] for pin in recipe.pypi_pins if "# source" in pin]) == (
        "3.10",
        ["plain==1.0"],
    )
    assert "no wheel, and are built on the machine: plain 1.0." in said


def test_an_old_python_is_not_taken_for_its_wheels_if_it_has_no_framework_for_the_gpu(index, lock):
    index.wheel("top", "1.0", "fast==1.0", "torch")
    index.wheel("fast", "1.0", tag="cp38-cp38-manylinux_2_28_x86_64")
    index.source("fast", "1.0")
    assert lock("RTX-PRO-6000", "top")[1].python == "3.12"


def test_a_repository_is_pinned_to_a_commit(lock, tmp_path):
    commit = repository(tmp_path / "tool", "tool")
    address = f"git+file://{tmp_path}/tool"
    assert f"tool @ {address}@{commit} # source" in lock("L4", f"{address}@v1")[1].pypi_pins


def test_locking_again_moves_no_framework_that_still_fits(index, lock):
    index.wheel("tuner", "1.0", "torch>=2")
    first, recipe, _ = lock("L4", "tuner\ntorch<2.14")
    assert lock("L4", "tuner\ntorch<2.14", first)[0] == first
    assert versions(lock("L4", "tuner", first)[1]) == versions(recipe)
    assert "torch==2.16.0" in versions(lock("L4", "tuner")[1])


def test_a_lock_plans_a_few_times_and_pins_the_versions_that_it_judged(index, lock, monkeypatch):
    index.wheel("tuner", "1.0", "torch>=2", "helper")
    index.wheel("helper", "1.0")
    plans, draft_plan, resolve_pins = [], resolve.draft_plan, resolve.resolve_pins

    def after_a_release(*arguments):
        monkeypatch.setenv("UV_NO_CACHE", "1")
        index.wheel("helper", "2.0")
        return resolve_pins(*arguments)

    monkeypatch.setattr(resolve, "draft_plan", lambda *arguments: plans.append(1) or draft_plan(*arguments))
    monkeypatch.setattr(resolve, "resolve_pins", after_a_release)
    assert "helper==1.0" in versions(lock("L4", "tuner")[1])
    assert len(plans) <= 6
