"""Nothing in a stack file that looks like ours is passed over, and every command reads it alike."""

import json
import os
import subprocess
import sys

import pytest
from support.plans import refused_with
from typer.testing import CliRunner

from gpurig.base import paths
from gpurig.cli.app import app
from gpurig.config import stackfile
from gpurig.planner.baking import helper_config
from gpurig.state.target import Target

PROJECT = "gpurig-my-machines-3fa9c1d2"
L4 = "config:\n  gcp:project: p\n  gpurig:machine: {cloud: gcp, gpu: L4}\n"


@pytest.fixture
def write(tmp_path, monkeypatch):
    (tmp_path / "stacks").mkdir()
    (tmp_path / "Pulumi.yaml").write_text(f"name: {PROJECT}\n")
    monkeypatch.chdir(tmp_path)

    def write(text, *overrides):
        (tmp_path / "stacks/Pulumi.dev.yaml").write_text(text, encoding="utf-8")
        return stackfile.load("dev", overrides)

    return write


def gpurig(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


@pytest.mark.parametrize(
    ("more", "code", "said"),
    [
        ("gpurig:limits: {hourlyCost: 0.1}", "unknown-key", "gpurig:limits: This is outside `config:`"),
        ("limits: {hourlyCost: 0.1}", "unknown-key", "limits: This is outside `config:`"),
        ("idle_stop: 60m", "unknown-key", "idle_stop: This is outside `config:`"),
        ("gcp:zone: us-east1-c", "unknown-key", "gcp:zone: This is outside `config:`"),
        ("Config:\n  gpurig:limits: {hourlyCost: 0.1}", "unknown-key", "Move its keys under `config:`"),
        ("  gpurg:limits: {hourlyCost: 0.1}", "unknown-key", "Write gpurig:limits."),
        ("  gpurg:limit: {hourlyCost: 0.1}", "unknown-key", "Write gpurig:limit."),
        ("  my-machines:disks: {data: 100GB}", "unknown-key", "Write gpurig:disks."),
        ("  gcp:Disks: {data: 100GB}", "unknown-key", "Write gpurig:disks."),
        ("  GCP:Zone: us-east1-c", "unknown-key", "Write gcp:zone."),
        (
            "  pulumi:tags:\n    gpurig:limits: {hourlyCost: 0.1}",
            "unknown-key",
            "gpurig:limits: This is indented under pulumi:tags",
        ),
        ("  machine: {cloud: aws, gpu: L4}", "invalid-value", "given twice, as gpurig:machine and as machine"),
        (
            f"  {PROJECT}:machine: {{gpu: T4}}",
            "invalid-value",
            f"given twice, as gpurig:machine and as {PROJECT}:machine",
        ),
        ("  gpurig:Machine: {gpu: T4}", "invalid-value", "given twice"),
        ("  gpurig:disks: {data: 0100}", "invalid-value", "disks.data: Pulumi does not read 0100 as it is typed"),
        ("  gpurig:disks: {data: 0x10}", "invalid-value", "does not read 0x10"),
        ("  gpurig:disks: {data: 090}", "invalid-value", "does not read 090"),
        (
            "  gpurig:steps: {a: {run: x, env: {DAY: 2026-01-31}}}",
            "invalid-value",
            "steps.a.env.DAY: Pulumi does not read",
        ),
        ("  gpurig:steps: {a: {run: x, env: {ID: 123e456}}}", "invalid-value", "does not read 123e456"),
        ("  aws:allowedAccountIds: [012345678901]", "invalid-value", "aws:allowedAccountIds: Pulumi does not read"),
        ("  gpurig:limits: {idleStop: 1:30}", "invalid-value", "'1:30' is not a duration"),
    ],
)
def test_what_would_be_dropped_or_misread_is_refused_and_still_loads_for_down(write, more, code, said):
    write(L4 + more)
    assert code in [problem["code"] for problem in json.loads(gpurig("plan", "dev", "--json").stdout)["problems"]]
    for command in (["plan", "dev"], ["up", "dev", "--yes"], ["diff", "dev", "--base", os.devnull]):
        result = gpurig(*command)
        assert result.exit_code == 1
        assert said.replace("`", "") in result.output.replace("`", "").replace("\\", "")


@pytest.mark.parametrize(
    "more",
    [
        "encryptionsalt: v1:a\nsecretsprovider: passphrase\nencryptedkey: abc",
        "  pulumi:tags: {team: a}\n  aws:profile: a\n  kubernetes:context: a\n  command:a: b\n  random:a: b",
        "---",
        "...\n---\n# nothing more",
    ],
)
def test_what_is_pulumis_own_passes_without_a_word(write, more):
    write(L4 + more)
    result = gpurig("plan", "dev", "--json")
    assert (result.exit_code, json.loads(result.stdout)["problems"]) == (0, [])


@pytest.mark.parametrize("prefix", ["", f"{PROJECT}:", "GPURig:", "gpurig:config:"])
def test_the_projects_namespace_is_ours(write, prefix):
    file = write(L4 + f"  {prefix}limits: {{hourlyCost: 0.1}}")
    assert (file.spec.limits.hourly_cost, file.document["config"]["gpurig:limits"]) == (0.1, {"hourlyCost": 0.1})


def test_a_stray_key_and_a_wrong_value_are_reported_together(write):
    write(L4 + "  gpurig:disks: {data: lots}\nlimits: {}")
    problems = json.loads(gpurig("plan", "dev", "--json").stdout)["problems"]
    assert [(one["code"], one["path"]) for one in problems] == [
        ("unknown-key", "limits"),
        ("invalid-value", "disks.data"),
    ]


def test_a_key_that_nothing_reads_is_named(write):
    write("shared: &gpu L4\nconfig: {gcp:project: p, gpurig:machine: {cloud: gcp, gpu: *gpu}}")
    result = gpurig("plan", "dev")
    assert (result.exit_code, result.stderr) == (0, "warning: shared: Neither Pulumi nor gpurig reads this key.\n")


@pytest.mark.parametrize(("config", "status"), [(L4, 0), ("", 1), ("config: {gcp:project: p}\n", 1)])
def test_plan_says_that_it_does_not_open_an_environment(write, config, status):
    write(config + "environment: [team/gpus]")
    result = gpurig("plan", "dev")
    assert (result.exit_code, "gpurig does not open a Pulumi environment" in result.stderr) == (status, True)


def test_every_command_reads_keys_and_values_in_any_spelling(write):
    host = write("config: {Machine: {Cloud: \u201cHost\u201d, address: h.example, SUDO: off, OS: High Sierra}}")
    assert (Target.of(host).is_host, host.spec.machine.sudo) == (True, False)
    assert host.machine_value("os") == host.spec.machine.os != "High Sierra"
    # As `down` meets it.
    assert Target.of(write("config: {gpurig:Machine: {Cloud: sandbox, gpu: [?]}}")).kind == "sandbox"
    private = write(L4 + "  Network: {ssh_from: 10.0.0.0/8, PublicAddress: false}")
    helper = helper_config(private.config, "us-east1-c")
    assert helper["gpurig:network"] == {"sshFrom": "10.0.0.0/8", "publicAddress": False}


def test_a_job_gets_no_sudo_by_a_mistyped_key(write):
    with refused_with("unknown-key", "machine.sudoo"):
        _ = write("config: {machine: {cloud: host, address: h.example, sudoo: false}}").spec


def test_an_override_replaces_a_key_in_another_spelling(write):
    text = "config: {Machine: {cloud: gcp, GPU: L4}, steps: {a: {Run: x, ENV: {a: b}}}}"
    spec = write(text, "machine.gpu=T4", f"{PROJECT}:Steps.a.RUN=y", "steps.a.env.A=c").spec
    assert (spec.machine.gpu, spec.steps["a"].run, spec.steps["a"].env) == (("T4", 1), "y", {"a": "b", "A": "c"})


def test_words_stay_words_as_they_do_for_pulumi(write):
    spec = write(L4 + "  steps: {a: {run: x, root: yes, env: {A: no, ON: 1:30, C: =}}}").spec
    assert (spec.steps["a"].root, spec.steps["a"].env) == (True, {"A": "no", "ON": "1:30", "C": "="})
    assert list(write(L4 + "  software: {environments: {nlp: yes}}").spec.software.environments) == ["nlp"]


@pytest.mark.parametrize(
    ("more", "code", "said"),
    [
        ("---\nconfig: {limits: {}}", "bad-file", "line 5: A second document starts here"),
        (
            f"  software: {{environments: {{a: {{packages: [{'a, ' * 10_000}]}}}}}}",
            "too-large",
            "Put a long list of packages in a file",
        ),
    ],
    ids=["two documents", "packages"],
)
def test_the_message_fits_the_fault(write, more, code, said):
    with refused_with(code, None, said):
        write(L4 + more)


@pytest.mark.parametrize("command", ["up", "down", "rehearse", "start", "stop", "lock", "bake", "doctor", "diff"])
def test_outside_a_project_no_shipped_stack_is_acted_on(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    # A value that no command accepts, so that this builds nothing if the file is found after all.
    more = {"lock": [], "diff": ["--base", os.devnull]}.get(command, ["--set", "a"])
    result = gpurig(command, "mac-metal", *more, *(["--yes"] if command in ("up", "down") else []))
    assert (result.exit_code, "is in no gpurig project" in result.stderr) == (1, True)


@pytest.mark.parametrize("command", ["plan", "jobs", "sync"])
def test_outside_a_project_a_shipped_file_that_is_used_is_named(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    assert str(paths.ROOT / "stacks" / "Pulumi.sandbox.yaml") in gpurig(command, "sandbox").stderr
    monkeypatch.chdir(paths.ROOT / "docs")
    assert "Pulumi.sandbox.yaml" not in gpurig(command, "sandbox").stderr


def test_outside_a_project_a_path_leads_to_the_files_own(write, tmp_path, tmp_path_factory, monkeypatch):
    write(L4)
    (tmp_path / "Pulumi.yaml").write_text("name: gpurig\n")
    monkeypatch.chdir(tmp_path_factory.mktemp("code"))
    assert stackfile.load(str(tmp_path / "stacks/Pulumi.dev.yaml")).project == tmp_path


@pytest.mark.skipif(os.name == "nt", reason="needs a shell")
@pytest.mark.parametrize(("line", "status"), [("plan sandbox --json >&-", 0), ("up sandbox <&-", 2)])
def test_a_closed_stream_gives_no_traceback(line, status):
    done = subprocess.run(["sh", "-c", f'"$0" -m gpurig {line}', sys.executable], capture_output=True, check=False)
    assert (done.returncode, b"Traceback" in done.stderr) == (status, False)
