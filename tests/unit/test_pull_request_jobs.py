"""Whom the pull-request workflow trusts, and the identity that its preview runs with."""

import sys
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import yaml

from gpurig import stackfile
from gpurig.review import previews, workflows

JOBS = yaml.safe_load(workflows.files()[".github/workflows/pull-request.yml"])["jobs"]
# Takes its keys as the provider does: from the named profile alone, which must exist.
CLI = """
import botocore.session
print("error:", "|".join(botocore.session.Session(profile="lab").get_credentials().get_frozen_credentials()[:3]))
"""


def test_dependabot_s_pull_request_gets_no_preview_whoever_starts_the_run():
    assert "&& github.event.pull_request.user.login != 'dependabot[bot]'" in JOBS["preview"]["if"]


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
