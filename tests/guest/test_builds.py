"""A small project of our own through the source step, with real tools."""

import pytest
from support.machine import booted
from support.plans import spec_of
from support.scenario import Scenario
from support.steps import sandbox_plan, step_of

from gpurig.base import paths
from gpurig.plan.payload import build_payloads
from gpurig.planner import make_plan

pytestmark = pytest.mark.slow
PATCH = """\
--- a/greeter.c
+++ b/greeter.c
@@ -8,3 +8,3 @@
   PyObject *module = PyModule_Create(&definition);
-  if (module) PyModule_AddStringConstant(module, "text", "Hello, " WHOM ", from ninja " NINJA);
+  if (module) PyModule_AddStringConstant(module, "text", "Ahoy, " WHOM ", from ninja " NINJA);
   return module;
"""
COMMIT = """
cd project && git init --quiet && git add . && git -c user.name=a -c user.email=a@example.com commit --quiet -m first
git tag v1 && git branch topic && git rev-parse HEAD
"""
TEXT = "run-in work python -c 'import greeter; print(greeter.text)'"
GREETING = "Ahoy, it's $(me)!, from ninja 1.12"
life = Scenario()


@pytest.fixture
def machine():
    with booted("builds") as machine:
        plan = sandbox_plan(disks={"data": 1}, software={"environments": ["work"]})
        machine.prepare(plan)
        machine.step(plan, "env-work")
        machine.run("sudo apt-get install --yes --no-install-recommends git")
        machine.copy(paths.ROOT / "tests/standins/project", "project")
        yield machine


@pytest.fixture
def software(machine, tmp_path_factory):
    patch = tmp_path_factory.mktemp("patches") / "a greeting.patch"
    patch.write_text(PATCH, newline="\r\n")
    build = {
        "repository": "~/project",
        "revision": machine.run("bash -e", COMMIT).split()[-1],
        "patches": [str(patch)],
        "tools": ["ninja=1.12"],
        "answers": ["it's $(me)"],
        "env": {"PREFIX": "!"},
    }
    return lambda **changes: {"environments": ["work"], "builds": {"greeter": build | changes}}


def probe(machine, plan):
    machine.copy(paths.BOOTSTRAP / "probes", "probes")
    words = " ".join(step_of(plan, "build-greeter").probe)
    return machine.attempt(f"GPURIG=/opt/gpurig STATE=/var/lib/gpurig {words} 0")


@life.chapter
def the_patch_the_answer_and_the_pinned_tool_shape_the_wheel(machine, software):
    plan = sandbox_plan(software=software())
    assert "kept the wheel in /data/wheels/greeter/" in machine.step(plan, "build-greeter")
    assert machine.run(TEXT) == GREETING
    assert probe(machine, plan).stdout.startswith("check|passed|build-greeter|")
    assert machine.run("find /data/wheels /data/builds ! -user gpurig -o -name source") == ""


@life.chapter
def a_new_machine_reuses_the_kept_wheel(machine, software):
    machine.run("sudo rm -r /opt/gpurig/{env-work*,build-greeter} /var/lib/gpurig/steps/{env-work,build-greeter}")
    machine.run("mv project away")
    plan = sandbox_plan(software=software())
    machine.step(plan, "env-work")
    assert "reusing the wheel" in machine.step(plan, "build-greeter")
    assert machine.run(TEXT) == GREETING
    machine.run("mv away project")


@life.chapter
def another_wheel_of_the_same_version_fails_the_probe_until_the_step_runs_again(machine, software):
    other = sandbox_plan(software=software(revision="v1", patches=[]))
    machine.run("cp /opt/gpurig/build-greeter/built.json noted")
    assert "v1 is commit" in machine.step(other, "build-greeter")
    machine.run("sudo cp noted /opt/gpurig/build-greeter/built.json")
    plan = sandbox_plan(software=software())
    done = probe(machine, plan)
    assert (done.returncode, "is no longer what build-greeter built" in done.stdout) == (1, True)
    machine.run("truncate --size 100 /data/wheels/greeter/*/*.whl")
    assert "building greeter" in machine.step(plan, "build-greeter")
    assert machine.run(TEXT) == GREETING


@life.chapter
def each_failure_names_its_cause(machine, software):
    patch = software()["builds"]["greeter"]["patches"]
    needy = "sed -i '/^version/a dependencies = [\"absent\"]' pyproject.toml; python -m pip wheel --no-deps -w dist ."
    for changes, cause in (
        ({"revision": "topic"}, "has no commit or tag topic"),
        ({"patches": patch * 2}, "the patch a greeting.patch does not apply"),
        ({"answers": [], "configure": "./configure"}, "configure ended with status 1"),
        ({"command": "true"}, "the build left no wheel"),
        ({"command": f"{needy} --no-build-isolation"}, "Add what the wheel needs to the packages of work"),
    ):
        done = machine.attempt_step(sandbox_plan(software=software(**changes)), "build-greeter")
        assert (done.returncode, cause in done.stdout) == (1, True), done.stdout


@life.chapter
def on_a_host_it_builds_as_the_login_user_within_the_folder(machine, software):
    plan = make_plan("own", spec_of({"cloud": "host", "address": "unused", "user": "gpurig"}, software=software()))
    folder, payloads = plan.host.folder, build_payloads(plan.steps)
    # The installers that the machine has already stand in for those of a host's `prepare`.
    machine.run(
        f"sudo install -d -o gpurig {folder} && mkdir -p {folder}/{{env.d,bin}} && ln -sfT ../tools {folder}/tools"
    )
    machine.run(
        f"for f in env.sh activate.sh bin/run-in; do sed 's|/opt/gpurig/|{folder}/|g' /opt/gpurig/$f >{folder}/$f; done"
    )
    machine.run(f"chmod +x {folder}/bin/run-in && touch stamp")
    for name in ("env-work", "build-greeter"):
        output = machine.run(payloads[name].command, payloads[name].stdin)
    assert f"kept the wheel in {folder}/wheels/greeter/" in output
    assert machine.run(f"{folder}/bin/{TEXT}") == GREETING
    assert machine.run("find /data/wheels /data/cache ~ -newer stamp 2>/dev/null; true") == ""


@life.chapter
def the_pinned_bazel_runs_if_its_major_version_is_the_one_that_the_source_asks_for(machine, software, tmp_path):
    def attempt(asked):
        (patch := tmp_path / "bazel.patch").write_text(f"--- /dev/null\n+++ b/.bazelversion\n@@ -0,0 +1 @@\n+{asked}\n")
        command = 'touch WORKSPACE; "$JAVA_HOME/bin/java" -version; bazel --batch version; exit 9'
        wanted = software(patches=[str(patch)], tools=["bazel=7.4.1", "openjdk=21"], answers=[], command=command)
        return machine.attempt_step(sandbox_plan(software=wanted), "build-greeter").stdout

    assert "asks for Bazel 6.5.0, but the tools have 7.4.1" in attempt("6.5.0")
    output = attempt("7.7.0")
    assert all(part in output for part in ("Build label: 7.4.1", 'openjdk version "21', "status 9")), output


def test_a_project_is_built_from_source(request):
    life.run(request)
