"""Faults of the kept kernel module. The steps, DKMS and the headers are real, and NVIDIA's packages a stand-in."""

import base64
import hashlib
import shutil
import subprocess

from support import killing

from gpurig.base import paths
from gpurig.remote import modules

_REPOSITORY, _URL = "good/debian12/x86_64", "http://127.0.0.1:8000"
_ON_DISK = "/data/.gpurig/downloads/modules"
_SERVE = """
base64 --decode <<<'{archive}' | tar -xzC /var/tmp
systemctl is-active --quiet downloads ||
  systemd-run --unit downloads python3 -m http.server --bind 127.0.0.1 --directory /var/tmp/public 8000
until (: </dev/tcp/127.0.0.1/8000); do sleep 0.1; done
"""
_NEWER_KERNEL = f"""
echo 'deb [trusted=yes] {_URL}/kernels/ ./' >/etc/apt/sources.list.d/kernels.list
apt-get update && apt-get install --yes linux-image-cloud-amd64
"""
# In place of the program that carries the module: passes on its first bytes, and waits.
_STALL = """
install /dev/stdin /usr/local/bin/{program} <<'SCRIPT'
#!/bin/bash
[[ "$PWD $*" == *{folder}* ]] || exec /usr/bin/{program} "$@"
rm "$0"
/usr/bin/{program} "$@" | /usr/bin/head -c 500
echo $$ >/var/tmp/faults/{number}.reached
until [[ -e /var/tmp/faults/{number}.go ]]; do sleep 0.2; done
exit 1
SCRIPT
"""


def _downloads(rig):
    """Makes the stack install the stand-in driver. Returns the lines that serve it in a guest."""
    folder = rig.project.folder / "nvidia"
    if not folder.exists():
        shutil.copytree(paths.ROOT / "tests/standins/nvidia", folder)
        for what in (("repository", _REPOSITORY, "nvidia", "nvidia", "580.126.20", "590.48.01"), ("kernel", "900")):
            subprocess.run(["bash", folder / "build.sh", *what], check=True, capture_output=True)
    keyring = hashlib.sha256((folder / "public" / _REPOSITORY / "cuda-keyring_1.1-1_all.deb").read_bytes())
    rig.project.set(
        "software.driver={source: nvidia, version: '580'}",
        f"mirrors={{nvidia: '{_URL}/good', nvidiaKeyringSha256: '{keyring.hexdigest()}'}}",
        "disks.data=30GB",
    )
    archive = subprocess.run(["tar", "-czC", folder, "public"], check=True, capture_output=True).stdout
    return _SERVE.format(archive=base64.b64encode(archive).decode())


def _start_anew(rig, lines="", keeps_disk=False):
    """Starts the `up` of a new machine, whose `prepare` begins with these lines."""
    rig.down(*([] if keeps_disk else ["--delete-data"]))
    rig.write_step("prepare", early=_downloads(rig) + lines, real=True)
    for step in ("system_packages", "driver"):
        rig.write_step(step, real=True)
    return rig.start()


def _copies():
    return sorted(modules.cache().glob("*.tar.zst"))


def _has_built(rig):
    return "Building module" in rig.sh(f"cat {rig.records}/steps/driver/log")


def _kept_copy(rig):
    """Returns the deployer's copy of the module that a first machine built."""
    shutil.rmtree(modules.cache(), ignore_errors=True)
    _start_anew(rig).wait().must_finish()
    rig.fill_data()
    [copy] = _copies()
    assert _has_built(rig)
    return copy


def _finish(rig, run, builds, keeps_disk=False):
    run.wait().must_finish()
    assert _has_built(rig) == builds, "it built the module" if not builds else "it took the module"
    if not keeps_disk:
        rig.fill_data()
    return run


def _for_another_kernel(copy):
    """Replaces the copy with one whose sum is right, and whose modules are not for this kernel."""
    archive = subprocess.run(["zstd", "-dc", copy], check=True, capture_output=True).stdout
    assert b"vermagic=6" in archive
    other = subprocess.run(["zstd"], input=archive.replace(b"vermagic=6", b"vermagic=5"), capture_output=True).stdout
    copy.unlink()
    copy.with_name(f"{copy.name[:64]}.{hashlib.sha256(other).hexdigest()}.tar.zst").write_bytes(other)


def damaged(rig, fault):
    copy = _kept_copy(rig)
    on_disk = fault.variant.startswith("data disk's")
    if on_disk:
        rig.sh(f"truncate --size -1 {_ON_DISK}/{copy.name}")
    if fault.variant == "another kernel's":
        _for_another_kernel(copy)
    elif fault.variant != "data disk's":
        copy.write_bytes(copy.read_bytes()[: int(copy.stat().st_size * fault.moment * 0.99)])
    bad = _copies() if fault.variant == "another kernel's" else []
    run = _finish(rig, _start_anew(rig, keeps_disk=on_disk), fault.variant != "data disk's", on_disk)
    # A machine with a used disk gives the deployer nothing.
    assert len(_copies()) == (fault.variant != "data disk's and deployer's") and not set(bad) & set(_copies())
    rig.sh(f'cd {_ON_DISK}; name=$(echo *); sha256sum --check <<<"${{name:65:64}}  $name"')
    return run


def killed_copy(rig, fault):
    direction, _, victim = fault.variant.partition(", ")
    shutil.rmtree(modules.cache(), ignore_errors=True)
    if direction == "send":
        _kept_copy(rig)
    before, program = _copies(), "cat" if direction == "send" else "head"
    run = _start_anew(rig, _STALL.format(program=program, folder=modules.ON_MACHINE, number=fault.number))
    run.until(lambda: rig.has_reached(fault), "the copy began")
    if victim == "all":
        assert killing.kill(killing.all_but_the_cloud(run.pid)), "the fault missed: it had ended"
    rig.sh(f"kill -KILL {rig.note(f'{fault.number}.reached').read_text()}")
    run.wait()
    if victim == "all":
        run = rig.start()
    # The next `up` sends the module again. It fetches none, since the machine is no longer new by then.
    _finish(rig, run, builds=fault.variant != "send, all")
    assert len(_copies()) == len(before)
    return run


def moved_kernel(rig, fault):
    copy, keeps_disk = _kept_copy(rig), fault.variant == "same disk"
    run = _finish(rig, _start_anew(rig, _NEWER_KERNEL, keeps_disk), True, keeps_disk)
    assert "6.1.0-900-cloud-amd64, x86_64: installed" in rig.sh("dkms status")
    assert copy in _copies() and len(_copies()) == 2 - keeps_disk
    return run


def undone_driver(rig, fault):
    """Another driver's packages go in, `up` ends before the `driver` step, and the edit is reverted."""
    _kept_copy(rig)
    real = rig.script("system_packages").read_text()
    rig.project.set("software.driver.version=590")
    rig.write_step("system_packages", late="fail 'it broke'", real=True)
    rig.up().must_fail("step-failed", "it broke")
    assert "590.48.01: added" in rig.sh("dkms status"), "the fault missed"
    rig.project.set("software.driver.version=580")
    rig.script("system_packages").write_text(real)
    return _finish(rig, rig.start(), builds=False, keeps_disk=True)


def check(rig):
    assert rig.sh("dpkg --audit") == "", "dpkg has unfinished work"
    assert rig.sh("dkms status").count(": installed") == 1
    for copy in _copies():
        assert hashlib.sha256(copy.read_bytes()).hexdigest() in copy.name, "the deployer keeps a damaged copy"
