"""gpurig as a user installs it, outside the checkout and with no Pulumi CLI."""

import json
import os
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager, nullcontext
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from support.baking import IDENTITY, SEARCH, USE, lines_of
from support.needs import need_program, need_sandbox

from gpurig.base import paths
from gpurig.sandbox.host import ROOT_PATH

pytestmark = [pytest.mark.engine, pytest.mark.guest, pytest.mark.slow, pytest.mark.usefixtures("new_home")]
UV = Path(sys.executable).with_name("uv")
UP = ("--yes", "--set", "machine.backend=nspawn", "--json")
RECORDS = "sudo grep -r '' /var/lib/gpurig/steps/{driver,cuda,cudnn,jax}/record.json; dpkg-query --show | md5sum"


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def source_copy(folder):
    names = run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=paths.ROOT).splitlines()
    for name in (name for name in names if (paths.ROOT / name).exists()):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(paths.ROOT / name, folder / name)
    return folder


def install(venv, *requirement, **options):
    run(UV, "venv", "--python", sys.executable, venv)
    run(
        UV,
        "pip",
        "install",
        "--python",
        venv,
        "--constraints",
        paths.ROOT / "requirements.lock",
        *requirement,
        **options,
    )


def new_project(tmp_path, requirement):
    """Returns a function that runs one of the environment's programs in it."""
    need_sandbox("nspawn")
    install(tmp_path / "venv", requirement)
    environment = os.environ | {"PATH": ROOT_PATH}
    run(tmp_path / "venv/bin/gpurig", "init", "my project", "--from", "gcp-t4-exla", cwd=tmp_path, env=environment)

    def inside(program, *arguments, **variables):
        folder = tmp_path / "my project"
        return run(
            program, *arguments, cwd=folder, env=environment | {"PATH": f"{folder}/.venv/bin:{ROOT_PATH}"} | variables
        )

    return inside


def committed(source):
    git = ("git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com")
    for command in (["init"], ["add", "--all"], ["commit", "--message", "All"], ["update-server-info"]):
        run(*git, *command)
    return source


def built_wheel(tmp_path):
    run(UV, "build", "--wheel", "--out-dir", tmp_path / "dist", source_copy(tmp_path / "source"))
    [wheel] = (tmp_path / "dist").glob("*.whl")
    return wheel


@contextmanager
def served_repository(tmp_path):
    """Yields a git URL on loopback."""
    committed(source_copy(tmp_path / "source"))
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"git+http://127.0.0.1:{server.server_port}/source/.git"
        finally:
            server.shutdown()


def pytest_offline(venv, folder):
    """Returns the result of a plain `pytest` that has no network, home folder or Pulumi CLI."""
    command = [need_program("unshare"), "--user", "--map-root-user", "--net", venv / "bin/pytest"]
    return subprocess.run(command, cwd=folder, env={"HOME": "/nowhere"}, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_a_new_projects_tests_pass_offline_and_fail_once_ssh_is_open(tmp_path, origin):
    folder, colleague = tmp_path / "project", tmp_path / "colleague"
    with served_repository(tmp_path) if origin == "git" else nullcontext(built_wheel(tmp_path)) as requirement:
        install(tmp_path / "venv", requirement)
        assert "\n  pytest " in run(tmp_path / "venv/bin/gpurig", "init", folder, "--from", "gcp-t4-exla")
        assert ("git+http" in (folder / "requirements.txt").read_text()) == (origin == "git")
        install(colleague, "--requirements", "requirements.txt", cwd=folder)
    for venv, where in ((colleague, folder), (folder / ".venv", folder), (colleague, folder / "tests")):
        done = pytest_offline(venv, where)
        assert done.returncode == 0 and "5 passed, 1 skipped" in done.stdout, done.stdout + done.stderr

    stack = folder / "stacks/Pulumi.gcp-t4-exla.yaml"
    stack.write_text(stack.read_text() + "  gpurig:network: {sshFrom: 0.0.0.0/0}\n")
    done = pytest_offline(colleague, folder)
    assert done.returncode == 1 and "1 failed" in done.stdout
    assert "firewall opens tcp port 22 to 0.0.0.0/0" in done.stdout


def test_from_a_git_url_on_this_computer_the_project_gets_a_wheel_and_runs_with_gpurig_and_bare_pulumi(tmp_path):
    source = source_copy(tmp_path / "source")
    for step in ("prepare", "packages", "driver", "cuda", "cudnn", "environment"):
        (source / f"bootstrap/steps/{step}.sh").write_text("true\n")
    (source / "bootstrap/steps/verify.sh").write_text(
        "echo 'check|passed|all|light' | python3 tools/report.py >result.json"
    )
    inside = new_project(tmp_path, f"git+{committed(source).as_uri()}")
    assert inside("cat", "requirements.txt").startswith("./vendor/gpurig-")
    assert json.loads(inside("gpurig", "up", "sandbox", *UP))["verify"]["status"] == "verified"
    inside("gpurig", "down", "sandbox", "--yes", "--delete-data")

    plugins = inside("python", "-m", "gpurig.rehearsal", tmp_path / "stand-ins")
    bare = {"PULUMI_CONFIG_PASSPHRASE": "test", "PULUMI_HOME": str(tmp_path / "pulumi-home")}
    script = (
        'PATH=$0:$PATH; pulumi stack init "$1" && pulumi up --stack "$1" --yes && pulumi destroy --stack "$1" --yes'
    )
    assert "verified" in inside("sh", "-c", script, plugins, "sandbox", **bare)


def checks(report, status):
    return {check["name"] for check in report["checks"] if check["status"] == status}


def test_from_a_wheel_the_real_sandbox_builds_the_module_and_its_image_installs_nothing_again(tmp_path):
    wheel = built_wheel(tmp_path)
    inside = new_project(tmp_path, wheel)
    wheel.unlink()
    install(tmp_path / "colleague", "--requirements", "requirements.txt", cwd=tmp_path / "my project")
    assert "n1-standard-8" in inside(tmp_path / "colleague/bin/gpurig", "plan", "gcp-t4-exla")

    def ssh(stack, command):
        return inside("gpurig", "ssh", stack, "--", command)

    first = json.loads(inside("gpurig", "up", "sandbox", *UP))["verify"]
    assert checks(first, "passed") == {"mtu", "driver-module", "cuda-cpu", "jax-cpu"}
    assert checks(first, "not verified") == {"device-query", "cuda-gpu", "cudnn-gpu", "jax-gpu"}
    assert ssh("sandbox", "dkms status").endswith(": installed")
    assert {name.partition(".")[0] for name in ssh("sandbox", "ls /lib/modules/*/updates/dkms").split()} == {
        f"nvidia-current{part}" for part in ("", "-uvm", "-modeset", "-peermem")
    }
    assert "release 12.2" in ssh("sandbox", "nvcc --version")
    assert json.loads(inside("gpurig", "up", "sandbox", *UP))["changes"] == 0

    mine, records = ssh("sandbox", USE + IDENTITY), ssh("sandbox", RECORDS)
    print(inside("gpurig", "bake", "sandbox", "--name", "first"))
    inside("gpurig", "down", "sandbox", "--yes", "--delete-data")
    inside("cp", "stacks/Pulumi.sandbox.yaml", "stacks/Pulumi.theirs.yaml")
    second = json.loads(inside("gpurig", "up", "theirs", *UP, "--set", "machine.image=first"))["verify"]
    assert [(one["name"], one["status"]) for one in second["checks"]] == [
        (one["name"], one["status"]) for one in first["checks"]
    ]
    # A step that did any work would have written a new record.
    assert ssh("theirs", RECORDS) == records
    assert lines_of(ssh("theirs", f"python -c 'import jax' && mountpoint -q /data && {IDENTITY}")).isdisjoint(
        lines_of(mine)
    )
    assert ssh("theirs", SEARCH) == ""
