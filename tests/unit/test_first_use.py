"""A newcomer has a cloud account, and has never used Pulumi."""

import json
import os

import pytest
import yaml
from support.index import write
from support.needs import need_program
from typer.testing import CliRunner

from gpurig.base.problems import Refused
from gpurig.cli import first_use
from gpurig.cli.app import app
from gpurig.config import stackfile
from gpurig.project.stack_text import with_setting
from gpurig.state.account import Account, record_account
from gpurig.state.target import Target

PASSPHRASE = "PULUMI_CONFIG_PASSPHRASE"
STACK = "# mine\nconfig:\n    gpurig:machine: {cloud: gcp, gpu: L4}\n"


@pytest.fixture
def newcomer(tmp_path, monkeypatch):
    need_program("pulumi")
    gcloud = {"active_config": "work", "configurations/config_work": "[core]\nproject = from-gcloud\n"}
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(write(tmp_path / "gcloud", gcloud)))
    monkeypatch.setenv("PULUMI_HOME", str(tmp_path / "pulumi"))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv(PASSPHRASE, "restored afterwards")
    for name in ("PULUMI_BACKEND_URL", "PULUMI_ACCESS_TOKEN", "GOOGLE_APPLICATION_CREDENTIALS", PASSPHRASE):
        monkeypatch.delenv(name, raising=False)
    files = {"Pulumi.yaml": "name: gpurig\nruntime: python\n", "stacks/Pulumi.train.yaml": STACK}
    monkeypatch.chdir(write(tmp_path / "project", files))
    return tmp_path / "project"


def set_up():
    return first_use.set_up(Target.of(stackfile.load("train")))


def test_without_a_terminal_everything_missing_is_named_at_once(newcomer):
    with pytest.raises(Refused) as refused:
        set_up()
    assert [one.path for one in refused.value.problems] == ["gcp:project", "pulumi", PASSPHRASE, "gcp"]
    assert "gcp:project: from-gcloud" in refused.value.problems[0].fix


def test_a_terminal_is_asked_for_it(newcomer, monkeypatch):
    monkeypatch.setattr(first_use.sys.stdin, "isatty", lambda: True)
    monkeypatch.setattr(first_use.typer, "confirm", lambda *_, **__: True)
    monkeypatch.setattr(first_use.typer, "prompt", lambda _, default="typed", **__: default)
    assert set_up().file.config["gcp:project"] == "from-gcloud"
    edited = (newcomer / "stacks/Pulumi.train.yaml").read_text()
    assert edited == STACK.replace("config:\n", "config:\n    gcp:project: from-gcloud\n")
    assert os.environ[PASSPHRASE] == "typed"
    monkeypatch.setattr(first_use.sys.stdin, "isatty", lambda: False)
    assert set_up().name == "train"


def test_status_mentions_the_login_only_once_a_cloud_was_used(newcomer, monkeypatch):
    def problems():
        return [one["path"] for one in json.loads(CliRunner().invoke(app, ["status", "--json"]).stdout)["problems"]]

    monkeypatch.setenv("GPURIG_HOME", str(newcomer.parent / "home"))
    assert problems() == []
    record_account("gpurig", Account("gcp", {}))
    assert "pulumi" in problems()


def test_init_writes_gclouds_project_and_examples_that_work(newcomer, monkeypatch):
    monkeypatch.chdir(write(newcomer.parent / "code", {"requirements.txt": "six"}))
    said = CliRunner().invoke(app, ["init", "--from", "gcp-l4-tensorflow"], catch_exceptions=False).stdout
    assert "gcp:project: from-gcloud" in said and "gpurig run --pull" in said
    path = stackfile.find("gcp-l4-tensorflow")
    path.write_text(path.read_text().replace("# gpurig:", "gpurig:").replace("#   /mnt", "  /mnt"))
    file = stackfile.load(str(path))
    assert (file.config["gcp:project"], len(file.spec.buckets), len(file.spec.env)) == ("from-gcloud", 2, 1)


@pytest.mark.parametrize("value", ["my-project", "123", "a: b # c", "x\ny"])
def test_a_setting_stays_text(value):
    edited = with_setting(b"config: # all\r\n\r\n# first\r\n  a: 1\r\n", "gcp:project", value)
    assert edited is None if "\n" in value else yaml.safe_load(edited)["config"] == {"gcp:project": value, "a": 1}
    assert with_setting(b"config: {a: 1}\n", "gcp:project", value) is None
