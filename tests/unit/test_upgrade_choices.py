import json
import os

import pytest
import typer
from support.plans import refused_with
from support.ssh import NOWHERE

from bootstrap.upgrade import choose, grub, record
from bootstrap.upgrade.system import Failure
from gpurig.base import paths
from gpurig.cli.upgrade import check_host_allows, wait_minutes
from gpurig.machine import upgrade
from gpurig.machine.upgrade import deployed_steps
from gpurig.spec import Machine
from gpurig.state import SentStep, State

POLICY = """\
libcuda1:
  Installed: 535.216.01-1~deb12u1
  Candidate: 535.261.03-1
  Version table:
     550.163.01-1 500
        500 http://example.org/debian bookworm/non-free amd64 Packages
     535.309.01-2~bpo12+1 100
        100 http://example.org/debian bookworm-backports/non-free amd64 Packages
     535.261.03-2 500
        500 http://example.org/other bookworm/non-free amd64 Packages
     535.261.03-1 600
        600 http://example.org/debian bookworm/non-free amd64 Packages
 *** 535.216.01-1~deb12u1 100
        100 /var/lib/dpkg/status
     535.183.01-1 1000
        500 http://example.org/debian bookworm/non-free amd64 Packages
linux-headers-gone:
  Installed: (none)
  Candidate: (none)
  Version table:
"""
SIMULATION = """\
Remv libnvidia-old [580.1-1]
Inst linux-image-6.8.0-1100-gcp (6.8.0-1100.107 Ubuntu:24.04/noble-updates [amd64])
Inst linux-image-gcp [6.8.0-1099.106] (6.8.0-1100.107 Ubuntu:24.04/noble-updates [amd64]) [linux-gcp:amd64 ]
Conf linux-image-gcp (6.8.0-1100.107 Ubuntu:24.04/noble-updates [amd64])
"""
MENU = """\
if [ "${next_entry}" ] ; then
   set default="${next_entry}"
else
   set default="DEFAULT"
fi
menuentry 'Ubuntu' --class os $menuentry_id_option 'gnulinux-simple-ab12' {
\tlinux\t/boot/vmlinuz-6.8.0-10-gcp root=PARTUUID=1 ro
}
submenu 'Erweiterte Optionen' $menuentry_id_option 'gnulinux-advanced-ab12' {
\tmenuentry 'Ubuntu, mit Linux 6.8.0-10-gcp' --class os $menuentry_id_option 'gnulinux-6.8.0-10-gcp-advanced-ab12' {
\t}
\tmenuentry 'Ubuntu (Rettung)' --class os $menuentry_id_option 'gnulinux-6.8.0-1-gcp-recovery-ab12' {
\t}
\tmenuentry 'Ubuntu, mit Linux 6.8.0-1-gcp' --class os $menuentry_id_option 'gnulinux-6.8.0-1-gcp-advanced-ab12' {
\t}
}
"""


def test_the_driver_stays_in_its_branch_and_follows_apts_priorities():
    offers, installed = choose.parse_offers(POLICY), {"libcuda1": "535.216.01-1~deb12u1"}
    assert offers.pop("linux-headers-gone") == []
    assert choose.choose_driver(offers, ["libcuda1"], "535", "535.216.01") == ("535.261.03", [])
    assert choose.driver_requests(offers, installed, "535.261.03") == ["libcuda1=535.261.03-1"]
    assert choose.choose_driver(offers, ["libcuda1"], "535.216.01", "535.216.01") == ("535.216.01", [])
    assert choose.driver_requests(offers, installed, "535.216.01") == []


def test_fabric_manager_holds_the_driver_back_and_a_dropped_library_does_not():
    offers = {"nvidia-open": ["580.100-1", "580.20-1", "580.9-1"], "libnvidia-old": ["580.9-1"]}
    assert choose.choose_driver(offers, ["nvidia-open"], "580", "580.9") == ("580.100", [])
    offers["nvidia-fabricmanager"] = ["580.20-1", "580.9-1"]
    warning = "Driver 580.100 is out, but not yet as nvidia-fabricmanager."
    assert choose.choose_driver(offers, ["nvidia-open"], "580", "580.9") == ("580.20", [warning])


def test_only_packages_of_the_drivers_build_move_with_it():
    installed = {
        "libnvidia-compute-580-server": "1:580.9.01-0ubuntu1",
        "nvidia-firmware-580-server-580.9.01": "580.9.01-0ubuntu1",
        "nvidia-driver-pinning-580": "580-1",
        "nvidia-container-toolkit": "1.20.0-1",
    }
    assert choose.following(installed, "580.9.01") == ["libnvidia-compute-580-server"]


def test_the_next_kernel_is_read_from_a_simulation_and_gets_the_old_ones_extras():
    changes, old, new = choose.parse_changes(SIMULATION), "6.8.0-999-gcp", "6.8.0-1100-gcp"
    assert changes == {
        "libnvidia-old": ("580.1-1", None),
        f"linux-image-{new}": (None, "6.8.0-1100.107"),
        "linux-image-gcp": ("6.8.0-1099.106", "6.8.0-1100.107"),
    }
    assert choose.newest_kernel(changes, old) == new
    assert choose.newest_kernel(changes, "6.11.0-1-gcp") == "6.11.0-1-gcp"
    assert choose.counterparts([f"linux-modules-extra-{old}", "linux-gcp"], old, new) == [f"linux-modules-extra-{new}"]


def test_debian_13s_kernels_are_put_in_order():
    old, new = "6.12.48+deb13-cloud-amd64", "6.12.101+deb13-cloud-amd64"
    assert choose.newest_kernel({f"linux-image-{new}": (None, "1")}, old) == new


def test_grub_entries_are_found_by_id_with_or_without_a_submenu():
    assert grub.entry_of(MENU, "6.8.0-1-gcp") == "gnulinux-advanced-ab12>gnulinux-6.8.0-1-gcp-advanced-ab12"
    assert grub.entry_of(MENU.replace("submenu", "#"), "6.8.0-1-gcp") == "gnulinux-6.8.0-1-gcp-advanced-ab12"
    with pytest.raises(Failure, match="no entry"):
        grub.entry_of(MENU, "6.8.0-2-gcp")


@pytest.mark.parametrize(
    ("default", "saved", "kernel", "follows"),
    [
        ("0", "saved_entry=1>2", "6.8.0-10-gcp", True),
        ("${saved_entry}", "", "6.8.0-10-gcp", True),
        ("${saved_entry}", "saved_entry=gnulinux-simple-ab12", "6.8.0-10-gcp", True),
        ("${saved_entry}", "saved_entry=1>2", "6.8.0-10-gcp", False),
        ("1>0", "", "6.8.0-10-gcp", False),
        ("0", "", "6.8.0-11-generic", False),
    ],
)
def test_a_default_that_would_not_follow_the_upgrade_is_noticed(default, saved, kernel, follows):
    assert grub.boots_first_entry(MENU.replace("DEFAULT", default), saved, kernel) == follows


def test_a_record_of_the_first_format_opens_and_a_later_one_is_refused(tmp_path):
    text = (paths.ROOT / "tests/formats/upgrade-record-1.json").read_text()
    (tmp_path / "record.json").write_text(text)
    found = record.load(tmp_path)
    assert (found.phase, found.old.driver) == ("installed", "580.126.20")
    assert found.added == ["linux-image-6.1.0-59-cloud-amd64"]
    (tmp_path / "record.json").write_text(text.replace('"format": 1', '"format": 2'))
    with pytest.raises(Failure, match="newer gpurig"):
        record.load(tmp_path)


def state_with(**steps):
    jobs = {
        name: {"step": name, "hash": "", "script": "steps/x.sh", "parameters": {}} | job for name, job in steps.items()
    }
    return State(
        {
            "resources": [
                {"urn": name, "type": "command:local:Command", "inputs": {"create": name, "stdin": json.dumps(job)}}
                for name, job in jobs.items()
            ]
        }
    )


@pytest.mark.parametrize(
    ("steps", "code", "path"),
    [
        ({"verify": {"script": "mac/verify.sh"}}, "unsupported", "machine.os"),
        ({"driver": {}}, "not-verified", ""),
        ({"verify": {}}, "unsupported", "software.driver"),
        ({"verify": {}, "driver": {"parameters": {"SOURCE": "preinstalled"}}}, "unsupported", "software.driver.source"),
        ({"verify": {}, "driver": {"script": "host/check-driver.sh"}}, "unsupported", "software.driver.source"),
    ],
)
def test_what_gpurig_does_not_own_is_refused(steps, code, path):
    with refused_with(code, path):
        deployed_steps(state_with(**steps))


def test_a_host_needs_both_permissions():
    host = {"cloud": "host", "address": "lab", "allowDriverChange": True}
    with refused_with("machine-change", "machine.allowReboot", "Write `allowReboot: true` under"):
        check_host_allows(Machine.model_validate(host))
    check_host_allows(Machine.model_validate(host | {"allowReboot": True}))


def test_the_wait_is_a_duration_or_zero():
    assert [wait_minutes(text) for text in ("0", "0m", " 90 min", "2H")] == [0, 0, 90, 120]
    with pytest.raises(typer.BadParameter):
        wait_minutes("soon")


def test_an_upgrade_tells_a_failed_step_from_a_machine_that_was_not_reached(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    said, step = [], SentStep("runner", {})

    def verify_through(script):
        (tmp_path / "ssh").write_text(f"#!/bin/sh\n{script}")
        (tmp_path / "ssh").chmod(0o755)
        upgrade.Machine(NOWHERE, step, step, True, said.append).verify()

    with pytest.raises(upgrade.StepFailed, match=r"^no GPU$") as failed:
        verify_through(
            "echo begun; echo 'Step verify failed: no GPU.'; echo 'The whole log is on the machine: /l'; false"
        )
    with pytest.raises(ConnectionError, match=r"^machine\.address: .* a host key is not known"):
        verify_through("echo 'Host key verification failed.' >&2; exit 255")
    assert (failed.value.log, said) == ("/l", ["begun"])


def test_a_signed_modules_build_is_read_from_its_dependencies():
    common = "nvidia-kernel-common-515-server"
    depends = f"linux-image-5.15.0-56-generic, {common} (<= 515.86.01-1), {common} (>= 515.86.01)"
    assert choose.needed_build(f"Version: 5.15.0-56.62+1\nDepends: debconf (>= 0.5), {depends}\n") == "515.86.01"
    assert choose.needed_build("") is None


@pytest.mark.parametrize(
    ("builds", "fabric", "chosen"),
    [
        ({"new": "580.3", "old": "580.2"}, "580.3-1", ("new", "580.3")),
        ({"new": "580.2", "old": "580.2"}, "580.3-1", ("new", "580.2")),
        ({"new": None, "old": "580.3"}, "580.3-1", ("old", "580.3")),
        ({"new": "580.3", "old": "580.2"}, "580.2-1", ("old", "580.2")),
        ({"new": "580.4", "old": "580.4"}, "580.3-1", ("old", "580.2")),
        ({"new": "580.1", "old": None}, "580.3-1", ("old", "580.2")),
    ],
)
def test_a_signed_module_decides_the_driver_for_its_kernel(builds, fabric, chosen):
    offers = {"nvidia-utils": ["580.3-1", "580.2-1"], "nvidia-fabricmanager-580": [fabric]}
    present, newest = record.Pair("old", "580.2"), record.Pair("new", "580.3")
    pair, warnings = choose.choose_signed(builds, offers, ["nvidia-utils"], present, newest)
    assert (pair, bool(warnings)) == (record.Pair(*chosen), pair != newest)
