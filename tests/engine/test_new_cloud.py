"""docs/architecture.md says that a cloud takes two folders and one registry line. This adds one to a copy of gpurig."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from support.needs import need_program

from gpurig.base import paths
from gpurig.rehearsal import plugins

pytestmark = pytest.mark.engine

STACK = """config:
  gpurig:machine: {cloud: nimbus, gpu: L4}
  gpurig:software: {frameworks: {pytorch: latest}}
"""
# Any provider can answer a first preview, which only checks inputs.
PLUGIN = """import sys
from gpurig.rehearsal import command, server
server.serve(command.CommandStandIn(), "1.0.0", sys.argv[-1])
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    copy = tmp_path_factory.mktemp("copy")
    for name in ("gpurig", "components", "bootstrap"):
        shutil.copytree(paths.ROOT / name, copy / name)
    for name in ("Pulumi.yaml", "__main__.py"):
        shutil.copy(paths.ROOT / name, copy)
    (copy / ".venv").symlink_to(sys.prefix)

    shutil.copytree(paths.ROOT / "tests/standins/nimbus", copy, dirs_exist_ok=True)
    registry = copy / "gpurig/clouds/__init__.py"
    line = '"nimbus": "gpurig.clouds.nimbus.cloud:Nimbus",'
    registry.write_text(registry.read_text().replace("REGISTRY = {", f"REGISTRY = {{\n    {line}"))

    (copy / "stacks").mkdir()
    (copy / "stacks/Pulumi.first.yaml").write_text(STACK)
    folders = plugins.install(copy / "plugins", copy / "cloud")
    (launcher := copy / "plugins/pulumi-resource-nimbus").write_text(f"#!{sys.executable}\n{PLUGIN}\n")
    launcher.chmod(0o755)
    path = os.pathsep.join([*map(str, {copy / "plugins", folders["command"]}), os.environ["PATH"]])
    environment = os.environ | {"PYTHONPATH": str(copy), "PATH": path, "PULUMI_CONFIG_PASSPHRASE": "test"}

    def run(*command):
        done = subprocess.run(command, cwd=copy, env=environment, capture_output=True, text=True, check=False)
        assert done.stdout, done.stderr
        return done.stdout

    return run


def plan(run, *edits):
    return json.loads(run(sys.executable, "-m", "gpurig", "plan", "first", "--json", *(f"--set={e}" for e in edits)))


def test_it_plans_with_its_own_types_prices_and_limits(run):
    planned = plan(run)
    assert planned["problems"] == []
    assert (planned["machine"]["type"], planned["machine"]["zone"]) == ("storm", "north1")
    # The machine, 50 GB and 100 GB of disk, and the address.
    assert planned["cost"]["hourly"] == 1.0 + 0.15 + 0.05


def test_it_gets_nothing_that_it_has_not_declared(run):
    problems = plan(run, "machine.tags=[web]", "network.mtu=9000", "machine.provisioning=spot")["problems"]
    assert {one["path"] for one in problems if one["severity"] == "error"} == {"network.mtu", "machine.provisioning"}
    assert [(one["severity"], one["path"]) for one in plan(run, "machine.tags=[web]")["problems"]] == [
        ("warning", "machine.tags")
    ]


def test_it_previews_its_own_resources_and_every_step(run):
    pulumi = need_program("pulumi")
    run(pulumi, "stack", "init", "first")
    preview = json.loads(run(pulumi, "preview", "--stack", "first", "--json"))
    assert [one for one in preview.get("diagnostics", []) if one["severity"] == "error"] == []
    states = {step["urn"].rpartition("first-")[2]: step["newState"] for step in preview["steps"]}
    assert (states["vm"]["type"], states["vm"]["inputs"]["image"]) == ("nimbus:index:Server", "images/debian-12")
    assert {"ready", "prepare", "driver", "idle", "pytorch", "verify"} <= states.keys()
    assert {state["type"].partition(":")[0] for state in states.values()} <= {"nimbus", "command", "gpurig", "pulumi"}
