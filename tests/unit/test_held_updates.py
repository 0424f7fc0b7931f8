"""`status` on a held kernel and driver, with the real apt and dpkg on a database of the test's own."""

import os
import subprocess
import time
from types import SimpleNamespace

import pytest
from support.needs import need_program

from gpurig.base import paths
from gpurig.engine import node_status
from gpurig.engine.stack_status import Status
from gpurig.machine.usage import parse_usage
from gpurig.state import State

KERNEL = "linux-image-cloud-amd64"


def aged(file, text, days):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    os.utime(file, (time.time() - days * 86400 - 60,) * 2)


def seen(root, installed_days, offered, lists_days=1, want="hold"):
    need_program("apt-cache")
    fields = "Architecture: all\nMaintainer: m\nDescription: d\n"
    names = (KERNEL, "nvidia-driver", "postgresql")
    installed = (f"Package: {name}\nStatus: {want} ok installed\nVersion: 1\n{fields}\n" for name in names)
    aged(root / "dpkg/status", "".join(installed), 0)
    for name in names:
        aged(root / f"dpkg/info/{name}.list", "/.\n", installed_days)
    offers = (f"Package: {name}\nVersion: {1 + (name in offered)}\nFilename: f\nSize: 1\n{fields}\n" for name in names)
    aged(root / "var/lib/apt/lists/_repo_._Packages", "".join(offers), lists_days)
    aged(root / "var/lib/apt/lists/_repo_._Release", "Suite: s\n", lists_days)
    aged(root / "etc/apt/sources.list", "deb [trusted=yes] file:/repo ./\n", 0)
    aged(root / "apt.conf", f'Dir "{root}/";\nDir::State::status "{root}/dpkg/status";\n', 0)
    variables = {"PATH": os.environ["PATH"], "APT_CONFIG": root / "apt.conf", "DPKG_ADMINDIR": root / "dpkg"}
    script = paths.BOOTSTRAP / "tools/glance.sh"
    return parse_usage(subprocess.check_output(["bash", script], env=variables, text=True))


def warnings(glance, monkeypatch):
    monkeypatch.setattr(node_status, "read_usage", lambda *_: glance)
    monkeypatch.setattr(node_status, "list_jobs", lambda *_: [])
    told = Status(SimpleNamespace(name="rig", arguments="rig", kind="cloud"), "host", "running")
    machine = {"urn": "machine", "type": "gpurig:test:Machine", "outputs": {"access": {"address": "rig"}}}
    node_status.ask_the_machine(told, State({"resources": [machine]}))
    assert {problem.code for problem in told.problems} <= {"insecure"}
    return [f"{problem.message} {problem.fix}" for problem in told.problems]


def test_an_old_pair_with_a_newer_one_waiting_is_told(tmp_path, monkeypatch):
    [told] = warnings(seen(tmp_path, 45, [KERNEL, "postgresql"]), monkeypatch)
    assert "45 days" in told and KERNEL in told and "gpurig upgrade rig" in told
    assert "nvidia" not in told and "postgresql" not in told


def test_old_package_lists_do_not_pass_for_no_news(tmp_path, monkeypatch):
    [told] = warnings(seen(tmp_path, 45, [], lists_days=40), monkeypatch)
    assert "has not looked" in told and "gpurig upgrade rig" in told


@pytest.mark.parametrize(
    ("days", "offered", "want"), [(29, [KERNEL], "hold"), (45, ["postgresql"], "hold"), (45, [KERNEL], "install")]
)
def test_a_recent_or_current_pair_or_one_that_updates_itself_is_not(tmp_path, monkeypatch, days, offered, want):
    assert warnings(seen(tmp_path, days, offered, want=want), monkeypatch) == []
