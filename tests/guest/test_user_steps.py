"""The user's own scripts under the real runner."""

import pytest
from support.machine import booted
from support.plans import draft
from support.scenario import Scenario
from support.steps import prepare_lightly, sandbox_plan

from gpurig.plan.payload import build_payloads

pytestmark = [pytest.mark.guest, pytest.mark.more]
ODD = 'it\'s "$(touch ran)" `id`\n\\n ü'
day = Scenario()


@pytest.fixture
def machine():
    with booted("user-steps") as machine:
        prepare_lightly(machine)
        yield machine


@day.chapter
def a_script_runs_as_the_login_user_at_home_with_its_variables_as_text(machine, tmp_path):
    script = tmp_path / "mine.py"
    script.write_text("#!/usr/bin/python3\nimport os\nopen('seen', 'w').write(os.environ['PATH'])\n", newline="\r\n")
    names = ("ODD", "WORK", "STATE", "GPURIG", "LOGIN_USER", "AS_ROOT")
    values = " ".join(f'"${name}"' for name in names)
    run = f'printf "%s|" "$(id -un)" "$PWD" "$HF_HOME" "${{STEP-}}" {values} >seen\r\n'
    steps = {"a": {"run": run, "env": dict.fromkeys(names, ODD)}, "b": {"script": str(script), "env": {"PATH": "/no"}}}
    plan = sandbox_plan(steps=steps)
    machine.step(plan, "a")
    assert machine.run("cat seen").split("|") == [
        "gpurig",
        "/home/gpurig",
        "/data/cache/huggingface",
        "",
        *[ODD] * 6,
        "",
    ]
    assert "already done" in machine.step(plan, "a")
    machine.step(plan, "b")
    assert machine.run("cat seen; find . -name ran") == "/no"


@day.chapter
def no_other_user_can_read_a_variable_or_a_mirrors_address(machine):
    look = "{ cat /proc/[0-9]*/cmdline /proc/[0-9]*/environ; grep -rh . /var/lib/gpurig /opt/gpurig/env.d; } 2>&1"
    run = f'sudo -u nobody sh -c "{look}" >seen || true; echo "$MODE $UV_DEFAULT_INDEX" >got; echo "$HF_TOKEN"'
    prepare_lightly(machine, mirrors={"pypi": "https://pypi.example/h1dden"})
    machine.step(sandbox_plan(steps={"a": {"run": run, "env": {"HF_TOKEN": "h1dden-token", "MODE": "h1dden"}}}), "a")
    assert machine.run("cat got") == "h1dden https://pypi.example/h1dden"
    assert machine.attempt("grep -ac h1dden seen").stdout == "0\n"
    assert "h1dden" not in machine.run("sudo journalctl --output verbose --all")
    assert machine.run("cat /var/lib/gpurig/steps/a/log").splitlines()[1] == "[secret]"


@day.chapter
def root_keeps_out_of_the_caches_and_the_first_failing_command_ends_a_script(machine):
    run = 'echo "$(id -un) in $PWD, cache ${PIP_CACHE_DIR-none}"\n(exit 7) | cat\necho went on'
    done = machine.attempt_step(sandbox_plan(steps={"mine": {"run": run, "root": True}}), "mine")
    assert done.returncode == 1
    assert "Step mine failed: your script ended with status 7" in done.stdout
    assert "root in /root, cache none" in done.stdout
    assert "went on" not in done.stdout


@day.chapter
def docker_is_refused_in_a_guest_that_is_a_container(machine):
    done = machine.attempt_step(sandbox_plan(software={"docker": True}), "containers")
    assert (done.returncode, "machine.backend: qemu" in done.stdout) == (1, True)


@day.chapter
def on_a_host_scripts_have_the_real_home_and_a_missing_docker_is_not_installed(machine):
    steps = {name: {"run": 'echo "$(id -un) $HOME"; false', "root": name == "b"} for name in "ab"}
    plan = draft({"cloud": "host", "address": "unused", "user": "gpurig"}, software={"docker": True}, steps=steps)
    machine.run(f"sudo install -d -o gpurig {plan.host.folder}/state/steps && sudo chown -R gpurig {plan.host.folder}")
    machine.run(f"touch {plan.host.folder}/env.sh")
    payloads = build_payloads(plan.steps)
    for name, said in (("a", "| gpurig /home/gpurig"), ("b", "| root /root"), ("containers", "the host has no Docker")):
        assert said in machine.attempt(payloads[name].command, payloads[name].stdin).stdout


def test_a_users_scripts_on_one_machine(request):
    day.run(request)
