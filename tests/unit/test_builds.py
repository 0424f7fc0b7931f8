"""Plans with builds from source, and with the user's own steps."""

import pytest
from support.plans import codes_of, draft, refused_with, spec_of
from support.steps import hashes, sandbox_plan, step_of

from gpurig.plan.findings import Findings
from gpurig.plan.lock import software_request
from gpurig.planner.installers.framework_builds import check_retired

L4 = {"cloud": "gcp", "gpu": "L4"}
BUILD = {"repository": "https://example.com/a", "revision": "a" * 40}


def built(in_work=(), **changes):
    return sandbox_plan(software={"environments": {"work": {"packages": in_work}}, "builds": {"a": BUILD | changes}})


def inputs(plan):
    return step_of(plan, "build-a").parameters["INPUTS"]


def framework(name, version, build=True, machine=L4):
    return draft(machine, software={"frameworks": {name: {"version": version, "build": build}}})


def test_a_change_of_the_environment_installs_the_wheel_again_but_does_not_build_it():
    before, after = built(), built(["numpy"])
    assert hashes(before)["build-a"] != hashes(after)["build-a"]
    assert inputs(before) == inputs(after) == inputs(built(repository="/data/a", minutes=5))


def test_whatever_shapes_the_wheel_builds_it_again(tmp_path):
    (patch := tmp_path / "p").write_text("--- a/x\n+++ b/x\n")
    changes = {"revision": "b" * 40, "patches": str(patch), "tools": "cmake=4", "packages": "cython", "command": "make"}
    changes |= {"env": {"A": "b"}, "answers": [True], "configure": "./other"}
    assert len({inputs(built()), *(inputs(built(**{key: value})) for key, value in changes.items())}) == 9


def test_answers_and_tools_are_taken_as_people_write_them():
    step = step_of(built(answers=[True, None, False, "7.5"], tools="bazel 7.4.1, cmake>=3.27,<4"), "build-a")
    assert (step.texts["configure"], step.texts["answers"]) == ("./configure", "y\n\nn\n7.5\n")
    assert step.parameters["CONDA"].split()[-2:] == ["bazel=7.4.1", "cmake>=3.27,<4"]


def test_a_patch_keeps_only_the_line_ends_of_the_file_that_it_patches(tmp_path):
    (tmp_path / "saved").write_bytes(b"+++ b/x\r\n+a\r\n")
    (tmp_path / "meant").write_bytes(b"+++ b/x\n+a\r\n")
    texts = step_of(built(patches=[str(tmp_path / "saved"), str(tmp_path / "meant")]), "build-a").texts
    assert (texts["patches/000-saved"], texts["patches/001-meant"]) == ("+++ b/x\n+a\n", "+++ b/x\n+a\r\n")


@pytest.mark.parametrize(
    ("changes", "code", "key", "why"),
    [
        ({"repository": "https://me:token@example.com/a"}, "insecure", "repository", ""),
        ({"repository": "git@example.com:a"}, "invalid-value", "repository", "neither an https"),
        ({"revision": "main"}, "invalid-value", "revision", "main moves"),
        ({"revision": "abc1234"}, "invalid-value", "revision", "not a whole commit id"),
        ({"revision": 1.1}, "invalid-value", "revision", "Put it in quotes"),
        ({"revision": None}, "missing-key", "revision", ""),
        ({"tools": ["other::bazel"]}, "invalid-value", "tools", "not a package of conda-forge"),
        ({"tools": ["python=3.9"]}, "invalid-value", "tools", "uses the Python version of work"),
        ({"patches": __file__}, "invalid-value", "patches", "is not a patch"),
        ({"into": "wrok"}, "invalid-value", "into", "Write one of work"),
    ],
)
def test_a_build_that_cannot_be_repeated_or_placed_is_refused(changes, code, key, why):
    with refused_with(code, f"software.builds.a.{key}", why):
        built(**changes)


def test_a_tag_is_warned_of():
    problems = [problem for problem in built(revision="v1").problems if "builds" in problem.path]
    assert codes_of(problems) == [("limitation", "software.builds.a.revision")]


def test_a_lock_notices_other_tools():
    one, two = (spec_of(L4, software={"builds": {"a": BUILD | {"tools": f"cmake={version}"}}}) for version in (3, 4))
    assert software_request(one) != software_request(two)


def test_tensorflow_gets_its_bazel_and_the_gpus_compute_capability():
    step = step_of(framework("tensorflow", "2.19", {"env": {"CC_OPT_FLAGS": "-O3"}}), "build-tensorflow")
    assert {"bazel=6.5.0", "openjdk=11", "clang=18"} <= set(step.parameters["CONDA"].split())
    assert {"HERMETIC_CUDA_COMPUTE_CAPABILITIES=8.9", "CC_OPT_FLAGS=-O3"} <= set(step.texts["variables"].split("\0"))
    assert step.built_on == ("tensorflow",)


def test_pytorch_is_built_for_the_cuda_of_its_wheel():
    plan = framework("pytorch", "2.12")
    step, cuda = step_of(plan, "build-pytorch"), plan.software.toolkits["pytorch"].cuda
    assert f"cuda-version={cuda}" in step.parameters["CONDA"].split()
    assert "TORCH_CUDA_ARCH_LIST=8.9\0" in step.texts["variables"]


@pytest.mark.parametrize(
    ("name", "version", "why"),
    [
        ("tensorflow", "2.17", "Recipes start at 2.18"),
        ("tensorflow", "2.22", "Its Bazel is not known"),
        ("jax", "latest", "recipes for TensorFlow and PyTorch"),
    ],
)
def test_a_framework_without_a_recipe_is_refused(name, version, why):
    with refused_with("unsupported", f"software.frameworks.{name}.build", why):
        sandbox_plan(software={"frameworks": {name: {"version": version, "build": True}}})


def test_a_retired_build_is_told_why_and_its_successor():
    findings = Findings()
    check_retired(spec_of(L4, software={"frameworks": {"tensorflow": {"version": "0.8", "build": True}}}), findings)
    (problem,) = findings.errors
    assert (problem.code, problem.path) == ("retired", "software.frameworks.tensorflow.build")
    assert "Bazel 0.2.2" in problem.fix
    assert 'successor is version "2.21"' in problem.fix


def test_naming_the_bazel_builds_a_newer_tensorflow():
    step = step_of(framework("tensorflow", "2.22", {"tools": "bazel=7.7.1"}), "build-tensorflow")
    assert [tool for tool in step.parameters["CONDA"].split() if "bazel" in tool] == ["bazel=7.7.1"]


def test_user_steps_are_ordered_by_after_alone_and_come_before_verify():
    steps = {"a": {"run": "x", "after": "z, work"}, "z": "y"}
    one, two = (
        sandbox_plan(steps=dict(items), software={"environments": "work"})
        for items in (steps.items(), reversed(steps.items()))
    )
    assert one.steps == two.steps
    assert [step.name for step in one.steps][-3:] == ["z", "a", "verify"]
    assert step_of(one, "a").built_on == ("env-work", "z")
    assert "env-work" in step_of(one, "z").after


def test_a_user_step_reruns_with_its_text_and_with_what_it_names():
    before, after = (
        hashes(sandbox_plan(steps={"a": text, "b": {"run": "x", "after": "a"}, "c": "x"})) for text in "12"
    )
    assert [name for name in before if before[name] != after[name]] == ["a", "b", "verify"]


@pytest.mark.parametrize(
    ("steps", "path", "why"),
    [
        ({"a": {"run": "x", "after": "drivr"}}, "steps.a.after", "Did you mean driver. Choose from: ready"),
        ({"a": {"run": "x", "after": "b"}, "b": {"run": "x", "after": "a"}}, "steps", "a after b after a"),
        ({"a": {"run": "x", "after": "verify"}}, "steps.a.after", "verify comes after"),
        ({"exla": "x"}, "steps.exla", "keeps this name"),
        ({"build-a": "x"}, "steps.build-a", "my-build-a"),
        ({"a": None}, "steps.a", "one of run and script"),
        ({"a": {"run": "x", "env": {"A-B": "c"}}}, "steps.a.env", "cannot be a variable's name"),
    ],
)
def test_a_user_step_that_cannot_run_is_refused(steps, path, why):
    with refused_with("invalid-value", path, why):
        sandbox_plan(steps=steps)


def test_root_on_a_host_takes_sudo_and_is_not_undone():
    host, steps = {"cloud": "host", "address": "lab"}, {"a": {"run": "x", "root": True}, "b": "x"}
    plan = draft(host, steps=steps)
    assert (step_of(plan, "a").as_root, step_of(plan, "b").as_root) == (True, False)
    assert ("limitation", "steps.a.root") in codes_of(plan.problems)
    with refused_with("credentials", "steps.a.root"):
        draft(host | {"sudo": False}, steps=steps)
