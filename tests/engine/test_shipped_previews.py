"""Every shipped stack in a plain `pulumi preview`. No guest is needed, and `ssh` leads to no machine."""

import json
import os
import shutil

import pytest
from support.mac import FOUND, StandInMac
from support.project import Project
from support.shipped import SERVER, STACKS, cloud_of

from gpurig.base import paths

pytestmark = [pytest.mark.engine, pytest.mark.more]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("project"))
    # With the real steps in place of the light ones.
    shutil.copytree(paths.BOOTSTRAP, project.folder / "bootstrap", dirs_exist_ok=True)
    shutil.copytree(paths.ROOT / "examples", project.folder / "examples", ignore=shutil.ignore_patterns(".venv"))
    project.environment["GOOGLE_PROJECT"] = "test"
    return project


@pytest.mark.parametrize("stack", [stack for stack in STACKS if stack != "gcp-t4-exla"])
def test_it_previews_down_to_verify(project, stack, tmp_path, monkeypatch):
    if stack in FOUND:
        path = StandInMac(tmp_path, stack).path
    else:
        (path := tmp_path).joinpath("ssh").write_text(
            f"#!/bin/sh\necho 'gpurig-found: {json.dumps(SERVER._asdict())}'\n"
        )
        (path / "ssh").chmod(0o755)
    monkeypatch.setitem(project.environment, "PATH", f"{path}{os.pathsep}{project.environment['PATH']}")
    project.pulumi("stack", "init", stack)
    steps = json.loads(project.pulumi("preview", "--stack", stack, "--json"))["steps"]
    names = [step["urn"].rpartition(f"{stack}-")[2] for step in steps]
    assert "verify" in names
    assert ("vm" in names) == (cloud_of(stack) in ("gcp", "aws"))
    assert project.cloud.ids() == []
