"""Downloads that the data disk keeps for the next VM."""

import hashlib

import pytest
from support.machine import booted
from support.plans import rehearsal_plan

from gpurig.base import paths

pytestmark = [pytest.mark.guest, pytest.mark.slow]
KEPT = "/data/.gpurig/downloads"


@pytest.fixture(scope="module")
def machine():
    with booted("kept-downloads") as machine:
        machine.step(rehearsal_plan(), "prepare")
        machine.copy(paths.BOOTSTRAP / "lib", "/tmp/work/lib")
        machine.run("rm /tmp/work/lib/notes.sh")
        yield machine


def in_a_step(machine, lines, needed_gib=0):
    start = f"cd /tmp/work; WORK=$PWD; . lib/common.sh; . lib/apt.sh; RETRY_SECONDS=0 KEPT_NEEDS_GIB={needed_gib}\n"
    return machine.run("sudo tee /tmp/script >/dev/null && sudo bash /tmp/script", start + lines)


def cache_of(machine, mirror="''", **options):
    return in_a_step(machine, f"with_cache tool {mirror} CACHE printenv CACHE", **options)


def test_the_data_disk_is_used_only_with_room_without_a_mirror_and_in_a_folder_of_roots(machine):
    assert cache_of(machine) == f"{KEPT}/tool"
    assert cache_of(machine, needed_gib=2) == "/opt/gpurig/cache/tool"
    assert cache_of(machine, mirror="https://token@mirror.test") == "/opt/gpurig/secrets/cache/tool"
    machine.run(f"sudo chown $USER {KEPT}")
    assert cache_of(machine) == "/opt/gpurig/cache/tool"
    machine.run(f"sudo chown root {KEPT}")


def test_a_cache_is_emptied_only_if_an_earlier_boot_did_not_flush_it(machine):
    fill, look = (
        "with_cache tool '' CACHE sh -c 'mkdir -p $CACHE/x'; wait",
        "with_cache tool '' CACHE sh -c 'ls $CACHE; :'",
    )
    in_a_step(machine, fill)
    assert "unflushed" not in machine.run(f"sudo ls {KEPT}")
    machine.run(f"sudo touch {KEPT}/tool.unflushed.$(cat /proc/sys/kernel/random/boot_id).other")
    assert in_a_step(machine, look) == "x"
    machine.run(f"sudo touch {KEPT}/tool.unflushed.earlier-boot.other")
    assert "No such file" in in_a_step(machine, look)


def test_a_kept_package_is_taken_only_with_the_sum_in_apts_index(machine):
    again = "apt_get purge hello; apt-get clean; apt_install hello; hello"
    assert "Get:" in in_a_step(machine, "apt_install hello")
    assert "Get:" not in in_a_step(machine, again)
    machine.run(f"sudo sh -c 'printf junk | dd of=$(echo {KEPT}/apt/hello_*) bs=1 seek=9000 conv=notrunc'")
    assert "Get:" in in_a_step(machine, again)
    assert "Get:" not in in_a_step(machine, again)


def test_a_kept_file_is_taken_only_with_its_sum(machine):
    sha256 = hashlib.sha256(b"whole").hexdigest()
    fetch = f"apt_install curl; fetch_checked file:///tmp/source {sha256} got; cat got"
    machine.run("printf whole >/tmp/source")
    in_a_step(machine, fetch)
    machine.run(f"sudo truncate --size 2 {KEPT}/files/{sha256}")
    assert in_a_step(machine, fetch).endswith("whole")
    machine.run("rm /tmp/source")
    assert in_a_step(machine, fetch) == "whole"
