"""The wheel's contents, `init`, and the command line's own options."""

import io
import json
import os
import subprocess
import sys
import sysconfig
import tomllib
import zipfile
from importlib.metadata import PathDistribution, version

import pytest
from support.index import write
from support.shipped import STACKS
from typer.testing import CliRunner

from gpurig import pulumi_cli
from gpurig.base import paths
from gpurig.cli.app import app
from gpurig.config import stackfile
from gpurig.project.pin import packaged_files, pin_of

COMMIT = "0123456789abcdef0123456789abcdef01234567"


def gpurig(*arguments, status=0):
    result = CliRunner().invoke(app, [*map(str, arguments)], prog_name="gpurig", catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


@pytest.fixture(autouse=True)
def no_download(monkeypatch):
    monkeypatch.setattr(pulumi_cli, "install", lambda: None)


def test_the_wheel_would_hold_every_tracked_file_of_the_product():
    settings = tomllib.loads((paths.ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    folders = settings["package-dir"]
    packed = {path.relative_to(paths.ROOT).as_posix() for path in packaged_files().values()}
    listing = subprocess.run(["git", "ls-files", *folders.values()], capture_output=True, text=True, check=False)
    if not listing.stdout:
        pytest.skip("this is no git checkout")
    assert {path for path in listing.stdout.splitlines() if not path.endswith(".lock.json")} - packed == set()


def test_a_new_project_plans_its_stack_and_a_second_init_changes_nothing(tmp_path, monkeypatch):
    folder = tmp_path / "my machines"
    reply = json.loads(gpurig("init", folder, "--from", "aws-l4-pytorch", "--json").stdout)
    assert {".github/workflows/pull-request.yml", "stacks/Pulumi.sandbox.yaml", ".venv"} <= set(reply["written"])
    own = (paths.ROOT / "Pulumi.yaml").read_text().replace("name: gpurig", f"name: {reply['project']}")
    assert (folder / "Pulumi.yaml").read_text() == own
    twin = json.loads(gpurig("init", tmp_path / "twin" / folder.name, "--from", "aws-l4-pytorch", "--json").stdout)
    assert reply["project"].startswith("gpurig-my-machines-") and twin["project"] != reply["project"]
    monkeypatch.chdir(folder)
    assert stackfile.names_starting("") == ["aws-l4-pytorch", "sandbox"]
    assert json.loads(gpurig("plan", "aws-l4-pytorch", "--json").stdout)["machine"]["gpu"] == "L4"

    (folder / "README.md").write_text("mine")
    reply = json.loads(gpurig("init", ".", "--from", "gcp-t4-exla", "--json").stdout)
    assert (reply["written"], reply["kept"]) == (["stacks/Pulumi.gcp-t4-exla.yaml"], ["README.md"])
    assert (folder / "README.md").read_text() == "mine"


@pytest.mark.parametrize(
    ("before", "project", "example"),
    [
        ({}, ".", True),
        ({"Pulumi.yaml": "name: gpurig-mine", "stacks/x": "", "requirements.txt": "./g.whl"}, "examples/lora", True),
        ({"requirements.txt": "torch==2.6.0"}, ".", False),
        ({"requirements.txt": "torch==2.6.0", "__main__.py": "print()"}, ".", False),
    ],
)
def test_the_lora_stack_gets_its_example_unless_there_is_other_code(tmp_path, monkeypatch, before, project, example):
    monkeypatch.chdir(write(tmp_path, before))
    gpurig("init", "--from", "aws-l4-lora")
    assert json.loads(gpurig("init", "--from", "aws-l4-lora", "--json").stdout)["written"] == []
    installed = stackfile.load("aws-l4-lora").spec.software.project
    assert installed.path.resolve() == (tmp_path / project).resolve()
    assert ("peft" in [need.name for need in installed.dependencies.needs]) == example
    assert [(installed.path / name).exists() for name in ("train.py", "data.jsonl", ".gitignore")] == [example] * 3
    assert json.loads(gpurig("plan", "aws-l4-lora", "--json").stdout)["problems"] == []


@pytest.mark.parametrize(("before", "client"), [({}, "client.py"), ({"requirements.txt": "rich"}, ".gpurig/client.py")])
def test_the_vllm_stack_gets_its_client(tmp_path, monkeypatch, before, client):
    monkeypatch.chdir(write(tmp_path, before))
    assert client in json.loads(gpurig("init", "--from", "gcp-l4-vllm", "--json").stdout)["written"]
    assert "vllm 0.36" in gpurig("plan", "gcp-l4-vllm").stdout


@pytest.mark.parametrize("theirs", ["Pulumi.yaml", "__main__.py", "stacks/Pulumi.sandbox.yaml"])
def test_init_writes_nothing_into_another_program_or_over_a_stack(tmp_path, theirs):
    (tmp_path / "stacks").mkdir()
    (tmp_path / theirs).write_text("name: theirs\n")
    [problem] = json.loads(gpurig("init", tmp_path, "--json", status=1).stdout)["problems"]
    assert (problem["code"], problem["path"]) == ("conflict", str(tmp_path / theirs))
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [tmp_path / theirs]


def test_init_takes_the_lock_along_and_names_the_files_that_it_does_not(tmp_path):
    stack = "config: {gpurig:machine: {cloud: sandbox}, gpurig:steps: {mine: {script: setup.sh}}}"
    for name, text in {"Pulumi.mine.yaml": stack, "setup.sh": "true", "mine.lock.json": "{}"}.items():
        (tmp_path / name).write_text(text)
    assert "There is no setup.sh" in gpurig("init", tmp_path / "new", "--from", tmp_path / "Pulumi.mine.yaml").output
    assert (tmp_path / "new/stacks/mine.lock.json").exists()


def installed(folder, origin):
    files = {"gpurig/a.py": "a", "gpurig/a.pyc": "", "gpurig-1.2.dist-info/METADATA": "Name: gpurig\nVersion: 1.2\n"}
    files |= {"gpurig-1.2.dist-info/direct_url.json": json.dumps(origin)} if origin else {}
    for name, text in (files | {"gpurig-1.2.dist-info/RECORD": "".join(f"{name},,\n" for name in files)}).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    return PathDistribution(folder / "gpurig-1.2.dist-info")


@pytest.mark.parametrize(
    ("origin", "requirement"),
    [
        (
            {
                "url": "ssh://git@example.com/g.git",
                "vcs_info": {"vcs": "git", "commit_id": COMMIT},
                "subdirectory": "s",
            },
            f"gpurig @ git+ssh://git@example.com/g.git@{COMMIT}#subdirectory=s",
        ),
        (
            {"url": "https://example.com/g.whl", "archive_info": {"hashes": {"sha256": "ab"}}},
            "gpurig @ https://example.com/g.whl#sha256=ab",
        ),
    ],
)
def test_the_pin_names_where_gpurig_came_from(tmp_path, origin, requirement):
    assert pin_of(installed(tmp_path, origin)) == (requirement, {})


@pytest.mark.parametrize(
    "origin",
    [
        None,
        {"url": "file:///gone.whl", "archive_info": {}},
        {"url": "file:///src/g", "vcs_info": {"vcs": "git", "commit_id": COMMIT}},
    ],
)
def test_without_an_address_the_project_gets_a_wheel_of_its_own(tmp_path, origin):
    pin = pin_of(installed(tmp_path, origin))
    assert pin.requirement == "./vendor/gpurig-1.2-py3-none-any.whl"
    names = zipfile.ZipFile(io.BytesIO(pin.files[pin.requirement[2:]])).namelist()
    assert sorted(names) == ["gpurig-1.2.dist-info/METADATA", "gpurig-1.2.dist-info/RECORD", "gpurig/a.py"]


def test_a_project_made_from_a_checkout_runs_without_it(tmp_path):
    project, site = tmp_path / "project", tmp_path / "site"
    gpurig("init", project, "--from", "gcp-t4-exla")
    with zipfile.ZipFile(project / (project / "requirements.txt").read_text().strip()) as wheel:
        wheel.extractall(site)
    # The others may be private, or name the owner's project.
    assert [path.name for path in site.glob("gpurig/stacks/*.yaml")] == ["Pulumi.sandbox.yaml"]
    # Without `site`, the hook that leads to the checkout is not installed.
    path = os.pathsep.join([str(site), sysconfig.get_path("purelib")])
    command = [sys.executable, "-S", "-m", "gpurig", "plan", "gcp-t4-exla"]
    assert b"n1-standard-8" in subprocess.check_output(command, cwd=project, env=os.environ | {"PYTHONPATH": path})


def test_version():
    assert gpurig("--version").stdout == f"gpurig {version('gpurig')}\n"


@pytest.mark.parametrize(("line", "offered"), [("diff m", "mine"), ("init new --from aws-l4-p", "aws-l4-pytorch")])
def test_stack_names_are_completed(line, offered, tmp_path, monkeypatch):
    (tmp_path / "stacks").mkdir()
    for name in ("Pulumi.yaml", "stacks/Pulumi.mine.yaml"):
        (tmp_path / name).touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("_GPURIG_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", f"gpurig {line}")
    monkeypatch.setenv("COMP_CWORD", str(len(line.split())))
    assert gpurig().stdout.split() == [offered]


@pytest.mark.parametrize(
    ("theirs", "stacks"),
    [
        ({"requirements.txt": "torch==2.6.0"}, "stacks"),
        ({"requirements.txt": "torch==2.6.0", "__main__.py": "print()"}, ".gpurig/stacks"),
        # setuptools would take stacks/ for a second package.
        ({"setup.py": "setup(install_requires=['torch==2.6.0'])", "demo/__init__.py": ""}, ".gpurig/stacks"),
    ],
)
def test_init_among_the_users_code_touches_none_of_it_and_its_stacks_use_it(tmp_path, monkeypatch, theirs, stacks):
    theirs = theirs | {"README.md": "mine", ".gitignore": ".venv/", ".github/workflows/tests.yml": "mine"}
    monkeypatch.chdir(write(tmp_path, theirs))
    for _ in range(2):
        reply = json.loads(gpurig("init", "--from", "aws-l4-pytorch", "--json").stdout)
        assert (reply["kept"], reply["problems"]) == ([], [])
    assert {name: (tmp_path / name).read_text() for name in theirs} == theirs
    assert not os.path.lexists(tmp_path / ".venv") and len(list((tmp_path / stacks).glob("Pulumi.*"))) == 1
    assert "gpurig run sandbox --pull" in gpurig("init", "--from", "sandbox").stdout
    for stack in ("sandbox", "aws-l4-pytorch"):
        assert json.loads(gpurig("plan", stack, "--json").stdout)["software"]["frameworks"] == {"pytorch": "2.6.0"}
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "one"]):
        subprocess.run([*git, *command], check=True)
    write(tmp_path, {name: text.replace("2.6.0", "2.7.1") for name, text in theirs.items()})
    assert "2.7.1" in gpurig("diff", "--base", "HEAD").stdout
    workflow = (tmp_path / ".github/workflows/gpurig-tests.yml").read_text()
    assert "-r .gpurig/requirements.txt" in workflow and f" in {stacks}/" in workflow
    assert " .gpurig/.venv/bin/pytest .gpurig/tests " in workflow and not (tmp_path / "tests").exists()
    assert (tmp_path / (tmp_path / ".gpurig/requirements.txt").read_text().strip()).is_file()


def run_tests(folder, *arguments):
    """Runs the project's tests as its README says, but with this environment's own plugins left out."""
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-P", "-m", "pytest", *arguments]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.more
def test_the_new_tests_pass_beside_the_users_own_which_stay_as_they_were(tmp_path):
    theirs = {"requirements.txt": "torch==2.6.0", "conftest.py": "import theirs", "theirs.py": "", "yaml.py": "1 / 0"}
    theirs |= {"pytest.ini": "[pytest]\npythonpath = .\n", "tests/test_stacks.py": "def test_mine(): assert 1"}
    assert ".gpurig/.venv/bin/pytest .gpurig/tests " in gpurig("init", write(tmp_path, theirs)).stdout
    status, output = run_tests(tmp_path, ".gpurig/tests")
    assert status == 0 and "2 passed, 1 skipped" in output, output
    assert " 1 passed in " in run_tests(tmp_path)[1]


@pytest.mark.slow
def test_the_fixtures_take_chosen_stacks_and_say_why_a_stack_or_a_folder_cannot_be_tested(tmp_path):
    test = (
        'import pytest\npytest_plugins = ["gpurig.testing.fixtures"]\n%s\ndef test_it(stack_run): assert stack_run.plan'
    )
    status, output = run_tests(write(tmp_path, {"test_mine.py": test % ""}))
    assert status == 2 and "This folder is in no gpurig project" in output and "Traceback" not in output
    gpurig("init", tmp_path)
    chosen = '@pytest.mark.parametrize("stack_file", ["sandbox", "typo"], indirect=True)'
    status, output = run_tests(write(tmp_path, {"test_mine.py": test % chosen}), "test_mine.py")
    assert "1 passed, 1 error" in output and "Pulumi.typo.yaml: No such stack" in output, output
    print(output)


@pytest.mark.parametrize(("limits", "budget"), [("", 17), (", gpurig:limits: {hourlyCost: 15}", 5)])
def test_the_tests_budget_admits_the_first_stack(tmp_path, limits, budget):
    stack = f"config: {{gpurig:machine: {{cloud: aws, type: g6.48xlarge}}{limits}}}"
    gpurig("init", tmp_path / "new", "--from", write(tmp_path, {"Pulumi.big.yaml": stack}) / "Pulumi.big.yaml")
    assert f"\nBUDGET = {budget}\n" in (tmp_path / "new/tests/test_stacks.py").read_text()
    assert json.loads(gpurig("init", tmp_path / "new", "--json").stdout)["problems"] == []


@pytest.mark.slow
@pytest.mark.parametrize("stack", STACKS)
def test_the_new_tests_pass_for_every_shipped_stack(tmp_path, stack):
    gpurig("init", tmp_path, "--from", stack)
    status, output = run_tests(tmp_path, "-v", *([".gpurig/tests"] if (tmp_path / ".gpurig").exists() else []))
    assert status == 0 and f"test_no_port_is_open_to_the_world[{stack}] PASSED" in output, output
