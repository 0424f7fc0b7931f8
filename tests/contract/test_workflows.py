"""The GitHub workflows: this repository's own, and those of a new project."""

import os
import re
import subprocess
import sys

import pytest
import yaml
from contract import tools
from support.github import serving
from support.needs import need_program
from support.review import STACK, commit, git, write

from gpurig.base import paths
from gpurig.review import workflows

ACTIONLINT = "actionlint==1.7.12"


def committed():
    return {f".github/workflows/{file.name}": file.read_text() for file in paths.ROOT.glob(".github/workflows/*")}


each_set = pytest.mark.parametrize("files", [workflows.files, committed])


def test_this_repositorys_own_are_in_step_with_the_templates():
    """Those that run on a schedule have no template, since no user gets them."""
    found = {
        name: text for name, text in committed().items() if "schedule" not in yaml.load(text, yaml.BaseLoader)["on"]
    }
    assert found == workflows.own_files(), "Run `python -m gpurig.review.workflows`."


@each_set
def test_no_fork_has_secrets_and_only_the_comment_may_write(files):
    beyond_reading = {}
    for text in files().values():
        workflow = yaml.load(text, yaml.BaseLoader)
        assert workflow["permissions"] == {} and "pull_request_target" not in text
        for name, job in workflow["jobs"].items():
            beyond_reading[name] = {key for key, level in job["permissions"].items() if level != "read"}
            if "secrets." in str(job) or "id-token" in job["permissions"]:
                assert "&& github.event.pull_request.head.repo.full_name == github.repository" in job["if"]
            for step in job["steps"]:
                assert "${{" not in step.get("run", "")
                assert "run" in step or re.fullmatch(r"[\w/-]+@[0-9a-f]{40}", step["uses"])
                if "checkout" in step.get("uses", ""):
                    assert step["with"]["persist-credentials"] == "false"
    assert {name: more for name, more in beyond_reading.items() if more} == {
        "preview": {"id-token"},
        "comment": {"pull-requests"},
    }


def test_the_schedule_runs_every_shard_of_the_slow_tier_and_no_users_project_has_one():
    workflow = yaml.load(committed()[".github/workflows/slow.yml"], yaml.BaseLoader)
    [job] = workflow["jobs"].values()
    shards = job["strategy"]["matrix"]["shard"]
    assert workflow["on"]["schedule"] and job["strategy"] == {"fail-fast": "false", "matrix": {"shard": shards}}
    assert shards == [str(number + 1) for number in range(len(shards))]
    assert not any("schedule:" in text for text in workflows.files().values())


@pytest.mark.contract
@each_set
def test_actionlint_passes(files, tmp_path):
    def fetch(folder):
        tools._fetch("actionlint", sys.executable, "-c", tools._FETCH, folder, ACTIONLINT)

    actionlint = tools.cached("actionlint", ACTIONLINT, fetch) / "bin" / "actionlint"
    write(tmp_path, files())
    command = [actionlint, "-shellcheck", need_program("shellcheck"), *files()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.more
def test_the_workflows_own_lines_take_a_pull_request_to_its_comment(tmp_path):
    """As the runner would: a shallow clone of the merge, and each `run` but the installation in bash."""
    origin, clone, temporary = tmp_path / "origin", tmp_path / "clone", tmp_path / "temporary"
    diskless = STACK.replace("data: 100GB", "data: none")
    commit(origin, {"Pulumi.yaml": "", "stacks/Pulumi.rig.yaml": diskless, "stacks/Pulumi.other.yaml": STACK})
    tests = (paths.ROOT / "gpurig/project/templates/test_stacks.py.txt").read_text().replace("@BUDGET@", "5")
    commit(origin, {"tests/test_stacks.py": tests})
    git(origin, "switch", "--create", "proposal")
    commit(origin, {"stacks/Pulumi.rig.yaml": diskless.replace("T4", "L4")})
    git(origin, "switch", "-")
    commit(origin, {"stacks/Pulumi.other.yaml": STACK.replace("100GB", "200GB")})
    git(origin, "merge", "proposal", "--message", "merge")
    git(tmp_path, "clone", "--depth=2", origin.as_uri(), clone)
    (clone / ".venv").symlink_to(sys.prefix)
    temporary.mkdir()
    # In place of the artifact's upload and download.
    (temporary / "downloaded").symlink_to(temporary)
    jobs = {name: job for text in workflows.files().values() for name, job in yaml.safe_load(text)["jobs"].items()}
    with serving() as github:
        environment = (
            os.environ | github.environment | {"FAIL_ON": "replace,data,budget", "RUNNER_TEMP": str(temporary)}
        )
        environment |= {name: str(temporary / name) for name in ("GITHUB_STEP_SUMMARY", "GITHUB_OUTPUT")}
        statuses = [
            subprocess.run(["bash", "-ec", step["run"]], cwd=clone, env=environment, check=False).returncode
            for job in ("test", "report", "comment")
            for step in jobs[job]["steps"]
            if "run" in step and step["name"] != "Install"
        ]
    assert statuses == [0, 1, 0, 0]
    summary = (temporary / "GITHUB_STEP_SUMMARY").read_text()
    assert summary.startswith("**`rig`: Replaces the machine. All data") and "other" not in summary
    assert [comment["body"].partition("\n")[2] for comment in github.comments] == [summary]
