"""Whom the pull-request workflow trusts, and the identity that its preview runs with."""

import json
import os
import subprocess
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import yaml
from support.needs import need_program

from gpurig.config import stackfile
from gpurig.review import previews, workflows

WORKFLOW = yaml.safe_load(workflows.files()[".github/workflows/pull-request.yml"])
JOBS = WORKFLOW["jobs"]
# Takes its keys as the provider does: from the named profile alone, which must exist.
CLI = """
import botocore.session
print("error:", "|".join(botocore.session.Session(profile="lab").get_credentials().get_frozen_credentials()[:3]))
"""


def test_dependabot_s_pull_request_gets_no_preview_whoever_starts_the_run():
    assert "&& github.event.pull_request.user.login != 'dependabot[bot]'" in JOBS["preview"]["if"]


def test_the_preview_waits_for_its_environment_and_for_the_guard():
    assert JOBS["preview"]["environment"] == JOBS["guard"]["env"]["ENVIRONMENT"]
    assert "&& needs.guard.result == 'success'" in JOBS["preview"]["if"]
    # Within the environment it could not tell that one's secrets from the repository's.
    assert "environment" not in JOBS["guard"]


@pytest.mark.parametrize(
    ("rules", "has_secrets", "said"),
    [
        (["wait_timer", "required_reviewers"], "false", None),
        (["required_reviewers"], "true", "any branch can read"),
        (["wait_timer"], "false", "required reviewers"),
        (None, "false", "required reviewers"),
    ],
)
def test_the_guard_passes_only_reviewers_and_no_secret_outside(tmp_path, rules, has_secrets, said):
    need_program("jq")
    found = json.dumps({"protection_rules": [{"type": rule} for rule in rules or ()]})
    answer = f"echo '{found}'" if rules else """echo '{"message": "Not Found"}'; exit 1"""
    (tmp_path / "gh").write_text(f'#!/bin/sh\n[ "$*" = "api repos/lab/rigs/environments/e" ] || exit 2\n{answer}\n')
    (tmp_path / "gh").chmod(0o755)
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "GITHUB_REPOSITORY": "lab/rigs", "ENVIRONMENT": "e"}
    [step] = JOBS["guard"]["steps"]
    command = ["bash", "-ec", step["run"]]
    done = subprocess.run(command, env=variables | {"HAS_SECRETS": has_secrets}, capture_output=True, text=True)
    assert done.returncode == bool(said) and (said or "") in done.stdout


def test_a_replacement_fails_the_check_by_default():
    assert "'replace,data,budget'" in WORKFLOW["env"]["FAIL_ON"]


def test_the_job_that_may_write_installs_nothing_from_the_branch():
    [checkout] = [step for step in JOBS["comment"]["steps"] if "checkout" in step.get("uses", "")]
    assert checkout["with"]["ref"] == "${{ github.event.pull_request.base.sha }}"


@pytest.mark.parametrize(("has_profile", "keys"), [(False, "job|a%b|c"), (True, "own|d|e")])
def test_the_environment_s_keys_stand_in_for_a_profile_that_is_not_there(tmp_path, monkeypatch, has_profile, keys):
    (tmp_path / "preview").write_text(CLI)
    if has_profile:
        (tmp_path / "own").write_text("[lab]\naws_access_key_id=own\naws_secret_access_key=d\naws_session_token=e")
    variables = {"ACCESS_KEY_ID": "job", "SECRET_ACCESS_KEY": "a%b", "SESSION_TOKEN": "c"}
    for name, value in (variables | {"SHARED_CREDENTIALS_FILE": str(tmp_path / "own")}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    workspace = SimpleNamespace(pulumi_command=SimpleNamespace(command=sys.executable), work_dir=tmp_path, env_vars={})
    monkeypatch.setattr(previews, "open_stack", lambda _: nullcontext(SimpleNamespace(workspace=workspace)))
    assert previews.run_preview(stackfile.load("aws-l4-pytorch", ["aws:profile=lab"])).errors == [keys]
