"""`gpurig diff` against a git revision."""

import json
import shutil

import pytest
from support.review import STACK, commit, diff, git, reruns, stacks_of, write

from gpurig.base import paths

WITH_SCRIPT = STACK + "  gpurig:steps: {setup: {script: setup.sh}}\n"


@pytest.mark.more
def test_every_affected_stack_of_a_project_in_a_subfolder(tmp_path, monkeypatch):
    project = tmp_path / "infra structure"
    stacks = {"same": STACK, "deleted": STACK, "scripted": WITH_SCRIPT, "broken": "config: ["}
    write(project, {f"stacks/Pulumi.{name}.yaml": text for name, text in stacks.items()})
    write(project, {"Pulumi.yaml": "", "setup.sh": "true", "requirements.txt": "gpurig==0.1.0 # pinned"})
    commit(tmp_path, {".gitattributes": "*.sh export-ignore"})
    monkeypatch.chdir(project)
    (project / "stacks/Pulumi.deleted.yaml").rename(project / "stacks/Pulumi.new.yaml")
    write(project, {"setup.sh": "false", "requirements.txt": "gpurig @ git+https://token@example.com/gpurig@v2"})
    write(project, {"vendor/gpurig-0.1.0-py3-none-any.whl": "built again"})

    def files():
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}

    before, result = files(), diff("--base", "HEAD", "--json")
    assert files() == before
    report = json.loads(result.stdout)
    found = {stack["stack"]: stack for stack in report["stacks"]}
    assert [stack["status"] for stack in found.values()] == ["unchanged", "deleted", "new", "unchanged", "changed"]
    assert list(reruns(found["scripted"])) == ["setup", "verify"]
    assert [line.split("`")[1] for line in report["markdown"].split("\n\n")[0].splitlines()] == [
        *("deleted", "new", "scripted")
    ]
    assert "`gpurig==0.1.0` to `gpurig @ git+https://example.com/gpurig@v2`" in report["notes"][0]
    assert ("`vendor`" in report["notes"][1], result.exit_code) == (True, 0)
    assert "gpurig down deleted" in diff("deleted", "--base", "HEAD").stdout
    assert "neither a file nor a revision" in diff("same", "--base=--all").stderr
    assert "Did you mean same?" in diff("sam", "--base", "HEAD").stderr


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """A repository that holds gpurig itself."""
    for name in ("gpurig", "bootstrap", "components"):
        shutil.copytree(paths.ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    commit(tmp_path, {"Pulumi.yaml": "", "stacks/Pulumi.rig.yaml": STACK})
    monkeypatch.chdir(tmp_path)
    return tmp_path


def append(path, text):
    path.write_text(path.read_text() + text)


@pytest.mark.more
def test_changed_scripts_catalog_and_planner_reach_an_untouched_stack(checkout):
    append(checkout / "bootstrap/steps/cudnn.sh", "true\n")
    append(checkout / "bootstrap/runner.py", "\n")
    append(checkout / "gpurig/planner/cost.py", "HOURS_A_MONTH = 1000\n")
    clouds = checkout / "gpurig/catalog/clouds.toml"
    clouds.write_text(clouds.read_text().replace("default_mtu = 1460", "default_mtu = 1500"))
    stack = stacks_of("rig", "--base", "HEAD")["rig"]
    assert list(reruns(stack)) == ["mtu", "cudnn", "exla", "verify"]
    assert reruns(stack)["cudnn"] == "a change in `steps/cudnn.sh`"
    # The edit of the runner sends no other step again.
    assert [step["name"] for step in stack["steps"]] == list(reruns(stack))
    assert stack["machine"]["effect"] == "stop first"
    assert stack["cost"]["before"]["monthly"] != stack["cost"]["after"]["monthly"]
    assert b"pycache" not in git(checkout, "status", "--porcelain", "--untracked-files=all")


@pytest.mark.more
def test_what_no_plan_shows_is_noted(checkout):
    planner = checkout / "gpurig/planner/__init__.py"
    whole = planner.read_text()
    commit(checkout, {planner: "raise RuntimeError('unfinished')"})
    assert "unfinished" in diff("--base", "HEAD~").stderr
    planner.write_text(whole)
    append(checkout / "components/rig.py", "pass\n")
    shown = diff("--base", "HEAD").stdout
    assert "`RuntimeError: unfinished`" in shown and "change in `components`" in shown


@pytest.mark.more
@pytest.mark.parametrize(
    ("export", "said"), [(None, "too old to export"), ("print(end='{\"format\": 1}')", "format 1")]
)
def test_a_base_whose_plans_cannot_be_read_is_planned_by_this_gpurig(checkout, export, said):
    file = checkout / "gpurig/review/plan_export.py"
    whole = file.read_text()
    file.unlink()
    commit(checkout, {file: export} if export else {})
    write(checkout, {file: whole, "stacks/Pulumi.rig.yaml": STACK.replace("100GB", "200GB")})
    report = json.loads(diff("--base", "HEAD", "--json").stdout)
    assert said in report["notes"][0] and "planned both sides" in report["notes"][0]
    assert {"name": "data disk", "before": "100 GB", "after": "200 GB"} in report["stacks"][0]["values"]
