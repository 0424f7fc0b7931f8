import json
import platform
import socket
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from gpurig.base import paths
from gpurig.cli.app import COMMANDS, app
from gpurig.engine.recovery import holders_are_dead
from gpurig.review import workflows
from gpurig.sandbox.host import cpu_virtualises
from gpurig.state.pulumi_errors import explain


def gpurig(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


@pytest.mark.parametrize("stack", [path.name.split(".")[1] for path in (paths.ROOT / "stacks").glob("Pulumi.*.yaml")])
def test_every_shipped_stack_plans(stack):
    result = gpurig("plan", stack, "--json", "--strict")
    plan = json.loads(result.stdout)
    assert result.exit_code == 0
    assert plan["machine"].keys() == {"cloud", "type", "gpu", "gpu_count", "zone"}
    assert plan["steps"][-1]["name"] == ("cluster-verify" if stack.endswith("-cluster") else "verify")


@pytest.mark.parametrize(
    ("arguments", "code", "path"),
    [
        (["up", "gcp-t4-exla", "--yes", "--set", "gcp:project="], "missing-key", "gcp:project"),
        (["up", "sandbox", "--yes", "--set", "disks.boot=1GB"], "invalid-value", "disks.boot"),
        (["up", "sandbx", "--yes"], "not-found", "sandbx"),
        (["rehearse", "gcp-t4-exla", "--skip", "nothing"], "usage", "--skip"),
        (["rehearse", "sandbox"], "usage", "machine.cloud"),
        (["ssh", "sandbox", "--", "true"], "no-machine", "sandbox"),
        (["plan", "sandbox", "--set", "gpu"], "usage", "--set"),
    ],
)
def test_a_problem_gives_status_1_and_one_json_object(arguments, code, path, monkeypatch):
    monkeypatch.setenv("PULUMI_CONFIG_PASSPHRASE", "test")
    result = gpurig(arguments[0], "--json", *arguments[1:])
    [problem] = json.loads(result.stdout)["problems"]
    assert (result.exit_code, problem["severity"], problem["code"], problem["path"]) == (1, "error", code, path)
    assert problem["fix"]


@pytest.mark.parametrize(("flags", "status", "severity"), [([], 0, "warning"), (["--strict"], 1, "error")])
def test_only_a_strict_plan_fails_for_a_stack_that_cannot_be_set_up(flags, status, severity):
    result = gpurig("plan", "gcp-l4-tensorflow", "--json", "--set", "machine.os=rocky-9", *flags)
    plan = json.loads(result.stdout)
    [problem] = (one for one in plan["problems"] if (one["code"], one["path"]) == ("unsupported", "machine.os"))
    assert (result.exit_code, problem["severity"], plan["cost"]["hourly"] > 0) == (status, severity, True)


def test_a_projects_workflow_plans_strictly():
    assert "gpurig plan --strict " in workflows.files()[".github/workflows/tests.yml"]


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_shows_no_value_after_a_flag(command):
    lines = gpurig(*command.split(), "--help").stdout.splitlines()
    assert ["--help", "-h", "Show"] in [line.split()[1:4] for line in lines]
    assert not [line for line in lines if "<bool>" in line]


def test_down_without_a_terminal_or_yes_is_wrong_usage():
    assert gpurig("down", "sandbox", "--delete-data").exit_code == 2


@pytest.mark.parametrize("system", ["Darwin", "Windows"])
def test_elsewhere_planning_works_and_the_sandbox_says_what_it_needs(monkeypatch, system):
    monkeypatch.setattr(platform, "system", lambda: system)
    assert gpurig("plan", "sandbox").exit_code == 0
    result = gpurig("up", "sandbox", "--yes")
    assert result.exit_code == 1
    assert "needs x86-64 Linux" in result.stderr


@pytest.mark.parametrize("line", ["--help", "plan sandbox", "check --gpu T4", "doctor --log -"])
def test_what_needs_no_machine_imports_no_pulumi(line):
    command = [sys.executable, "-X", "importtime", "-m", "gpurig", *line.split()]
    imported = subprocess.run(command, input="", capture_output=True, text=True, check=True).stderr
    assert " gpurig.cli.app" in imported
    assert " pulumi" not in imported


def test_a_lock_is_dead_only_if_every_holder_is_a_dead_process_of_this_host():
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as process:
        here = f"file://locks/1.json: created by me@{socket.gethostname()} (pid {process.pid}) at 2026-01-01\n"
        assert not holders_are_dead(here)
        process.kill()
    assert holders_are_dead(here)
    assert not holders_are_dead(here + "file://locks/2.json: created by me@elsewhere (pid 1) at 2026-01-01")
    assert not holders_are_dead("another update is in progress")


def test_the_cpus_flags_decide_whether_it_virtualises():
    assert cpu_virtualises("flags\t: fpu vmx sse")
    assert not cpu_virtualises("model name\t: svm\nflags\t: fpu hypervisor svm_lock")


def test_a_providers_listed_error_is_reported_with_its_cause():
    output = "  gcp:compute:Instance (vm):\n    error: 1 error occurred:\n    \t* Quota 'GPUS_ALL_REGIONS' exceeded.\n"
    assert [problem.message for problem in explain(output + "error: update failed")] == [
        "Quota 'GPUS_ALL_REGIONS' exceeded."
    ]
