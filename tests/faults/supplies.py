"""Faults in what a step needs: downloads, apt's lock, room on a disk."""

import re
import subprocess
from pathlib import Path

import rattler
from support.killing import wait_for
from support.needs import need_program

from faults.rig import FAULTS, GUEST_FILES
from gpurig.base import paths
from gpurig.sandbox.host import as_root

# What the clients say, in the end of the log that is shown.
_DETAILS = {
    "corrupt": "expected checksum|hash (sum )?mismatch",
    # The last is apt's word for a body that ends early.
    "truncated": "bytes remaining|end of file|closed connection|connection failed|unexpected eof|undetermined error",
    "stalled": "too slow|time(d )?out|stalled|connection failed",
}
_HOLD = "import fcntl, sys, time; fcntl.lockf(f := open(sys.argv[1], 'w'), fcntl.LOCK_EX); time.sleep(1800)"


def _bring_kit(kit):
    """The libraries, and this machine's installers: real ones would cost a guest more than all its faults."""
    programs, curl = kit / "installers/bin", need_program("curl")
    programs.mkdir(parents=True)
    linked = re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", curl], text=True))
    _copy(kit, paths.BOOTSTRAP / "lib", paths.BOOTSTRAP / "tools", GUEST_FILES / "server.py")
    _copy(kit / "installers", Path(rattler.__file__).parent, curl, *linked)
    _copy(programs, need_program("uv"))
    there = f"{FAULTS}/kit/installers"
    launchers = {
        "python": f"env PYTHONPATH={there} python3",
        "curl": f"{there}/ld-linux-x86-64.so.2 --library-path {there} {there}/curl",
    }
    for name, command in launchers.items():
        (programs / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (programs / name).chmod(0o755)


def _serve(rig, fault, mode):
    if not rig.note("kit").exists():
        _bring_kit(rig.note("kit"))
    folder = rig.note(str(fault.number))
    folder.mkdir()
    folder.chmod(0o777)
    (folder / "mode").write_text(mode)
    rig.sh(f"systemd-run --quiet python3 {FAULTS}/kit/server.py {FAULTS}/{fault.number} fault{fault.number}")
    wait_for((folder / "url").exists, "the server")
    return folder


def _copy(destination, *sources):
    subprocess.run(as_root(["cp", "--recursive", "--dereference", *map(str, sources), str(destination)]), check=True)


def bad_download(rig, fault):
    how, (client, _, once) = fault.kind.split()[0], fault.variant.partition(", ")
    folder = _serve(rig, fault, f"{how} {once or 'always'}")
    rig.edit(fault, f"install_with {client} {fault.number}")
    run = rig.up()
    assert (folder / "spoiled").exists(), "the fault missed: nothing was downloaded"
    if not once:
        run.must_fail("step-failed", "download|checksum")
        run.must_say(_DETAILS[how])
        rig.mends.append(lambda: (folder / "mode").write_text("well"))
    return run


def apt_lock(rig, fault):
    lock, unit = f"/var/{fault.variant}", f"holder{fault.number}"
    _serve(rig, fault, "well")
    rig.sh(
        f'systemd-run --quiet --unit {unit} python3 -c "{_HOLD}" {lock}\n'
        f"until lslocks --notruncate | grep -q {lock}; do sleep 0.1; done"
    )
    rig.edit(fault, f"install_with apt {fault.number}")
    run = rig.start()

    def is_waiting():
        rig.open_gates(run)
        return "waiting for another apt" in run.said

    run.until(is_waiting, "it said that it waits")
    rig.sh(f"! test -e /usr/share/fault{fault.number}; systemctl stop {unit}")
    return rig.wait(run)


def full_disk(rig, fault):
    """A small file system of the guest's own takes the folder's place, and is filled."""
    folder = f"{rig.folder}/small" if fault.variant == "install folder" else rig.records
    rig.sh(
        f"mkdir -p /mnt/small; mount -t tmpfs -o size=$(($(du -sk {folder} | cut -f1) + 8000))k small /mnt/small\n"
        f"cp -a {folder}/. /mnt/small; mount --bind /mnt/small {folder}"
    )

    def fill():
        rig.sh(
            f"rm -f /mnt/small/{fault.step}; mountpoint -q /mnt/small\n"
            "! head -c 1G /dev/zero >/mnt/small/filler; (($(stat -f -c %a /mnt/small) == 0))"
        )

    def make_room():
        # The jobs' folder is mounted from the data disk.
        empty = f"find {folder} -mindepth 1 -maxdepth 1 ! -name jobs -exec rm -rf {{}} +"
        rig.sh(f"rm /mnt/small/filler; umount -l {folder}; {empty}; cp -a /mnt/small/. {folder}")
        rig.sh("umount -l /mnt/small")

    if fault.variant == "records, before":
        rig.edit(fault, f"head -c 4M /dev/zero >large # {fault.number}")
        fill()
        run = rig.up()
    else:
        rig.edit(fault, f"gate {fault.number}; head -c 1M /dev/zero >{folder}/large; rm {folder}/large")
        run = rig.start()
        rig.reach(run, fault)
        fill()
        rig.let_go(fault.number)
        run.wait()
    rig.mends.append(make_room)
    run.must_fail("step-failed", "No space left|is full")
    return run
