"""Which Pulumi CLI an environment gets. Scripts stand in for the CLIs, and a file for Pulumi's download."""

import hashlib
import os
import platform
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

from gpurig import pulumi_cli
from gpurig.config import stackfile
from gpurig.engine import workspace
from gpurig.pulumi_cli import release
from gpurig.state.target import Target

pytestmark = pytest.mark.skipif(os.name == "nt", reason="gpurig installs no CLI on Windows")


def cli(folder, version):
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("pulumi", "pulumi-language-python"):
        script = f'case $1 in version) echo v{version} ;; *) echo "${release.ONLY_PLUGINS_IN_USE}" ;; esac'
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    return {program.name: program for program in folder.iterdir()}


def said(*arguments):
    return subprocess.check_output(["pulumi", *arguments], text=True).strip()


@pytest.fixture
def computer(tmp_path, monkeypatch):
    """With an activated environment, and no CLI yet."""
    prefix, theirs = tmp_path / "venv", tmp_path / "theirs"
    (prefix / "bin").mkdir(parents=True)
    cli(tmp_path / "release/pulumi", "3.259.0")
    archive = tmp_path / "3.259.0-linux-x64.tar.gz"
    shutil.make_archive(str(archive).removesuffix(".tar.gz"), "gztar", tmp_path / "release")
    (tmp_path / "table").write_text(
        f'version = "3.259.0"\nurl = "{tmp_path.as_uri()}/{{version}}-{{platform}}.tar.gz"\n'
        f'sha256.linux-x64 = "{hashlib.sha256(archive.read_bytes()).hexdigest()}"'
    )
    monkeypatch.setattr(release, "TABLE", tmp_path / "table")
    monkeypatch.setattr(pulumi_cli, "_from_conda_forge", lambda folder: cli(folder / "bin", "3.125.0"))
    monkeypatch.setattr(sys, "prefix", str(prefix))
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    monkeypatch.setenv("PATH", f"{prefix}/bin:{theirs}")
    monkeypatch.setenv("GPURIG_HOME", str(tmp_path / "Ada's home"))
    monkeypatch.delenv(release.ONLY_PLUGINS_IN_USE, raising=False)
    return SimpleNamespace(bin=prefix / "bin", theirs=theirs, archive=archive)


def test_a_current_cli_that_is_installed_later_is_not_hidden_by_ours(computer):
    pulumi_cli.install()
    assert said("version") == "v3.125.0"
    cli(computer.theirs, "3.200.0")
    pulumi_cli.install()
    assert (said("version"), list(computer.bin.iterdir())) == ("v3.200.0", [])


def test_a_cli_that_does_not_run_takes_nothing_from_the_environment(computer):
    pulumi_cli.install()
    cli(computer.theirs, "3.200.0")["pulumi"].write_text("no program")
    pulumi_cli.install()
    assert said("version") == "v3.125.0"


def test_the_release_is_fetched_only_when_asked_for_and_outlasts_the_environment(computer):
    assert pulumi_cli.install() == []
    [warning] = pulumi_cli.age_warnings(pulumi_cli.in_use())
    assert warning.code == "incompatible" and "v3.125.0" in warning.message and "--current" in warning.fix
    assert pulumi_cli.install(current=True) == pulumi_cli.age_warnings(pulumi_cli.in_use()) == []
    assert (said("version"), list(computer.bin.iterdir())) == ("v3.259.0", [computer.bin / "pulumi"])
    computer.archive.unlink()
    (computer.bin / "pulumi").unlink()
    pulumi_cli.install()
    assert said("version") == "v3.259.0"


def test_the_release_goes_ahead_of_an_old_cli_of_the_user_s(computer):
    cli(computer.theirs, "3.99.0")
    pulumi_cli.install(current=True)
    assert said("version") == "v3.259.0"


@pytest.mark.parametrize(("is_cut", "reason"), [(True, "checksum"), (False, "No such file")])
def test_a_download_that_fails_leaves_nothing_and_conda_forge_s_is_used(computer, is_cut, reason):
    computer.archive.write_bytes(computer.archive.read_bytes()[:-9]) if is_cut else computer.archive.unlink()
    [warning] = pulumi_cli.install(current=True)
    assert (warning.code, reason in warning.message, said("version")) == ("download-failed", True, "v3.125.0")
    assert list(release.launcher().parents[1].iterdir()) == []


def test_a_cli_that_the_user_put_into_the_environment_is_left_alone(computer):
    cli(computer.bin, "3.99.0")
    [warning] = pulumi_cli.install(current=True)
    assert (said("version"), "v3.99.0" in warning.message) == ("v3.99.0", True)


def test_neither_bare_pulumi_nor_gpurig_downloads_plugins_that_the_stack_does_not_use(computer, tmp_path):
    pulumi_cli.install(current=True)
    assert said("up") == "true"
    opened = workspace.write_project(Target.of(stackfile.load("gcp-t4-exla")), tmp_path)
    assert opened.env_vars[release.ONLY_PLUGINS_IN_USE] == "true"
