"""The part of the sandbox that runs as root: python -m gpurig.sandbox.admin ACTION GUEST_FOLDER"""

import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

from gpurig.clouds.aws.resources import EBS_DEVICE_PREFIX
from gpurig.sandbox import nspawn, qemu
from gpurig.sandbox.guest import Guest
from gpurig.sandbox.image import base_image, remove_tree, run
from gpurig.sandbox.link import attach, detach

BOOT_SECONDS = 300
_EBS_RULE = (
    f'KERNEL=="vd?", ATTR{{serial}}=="vol*", SYMLINK+="{EBS_DEVICE_PREFIX.removeprefix("/dev/")}$attr{{serial}}"\n'
)
# Runs the boot script as early as cloud-init's bootcmd: before D-Bus and ordinary services. Google's agent is later.
_BOOT_UNIT = """[Unit]
DefaultDependencies=no
After=local-fs.target
Before=sysinit.target

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/bin/sh /etc/stand-in-boot.sh
"""


def create(guest: Guest) -> None:
    wanted, root = guest.description, guest.folder / "root"
    _copy_root(wanted.baked or base_image(wanted.images, wanted.system), root)
    if f"\n{wanted.user}:" not in (root / "etc/passwd").read_text(encoding="utf-8"):
        run("chroot", root, "useradd", "--create-home", "--shell", "/bin/bash", "--", wanted.user)
    (root / "etc/sudoers.d/login").write_text(f"{wanted.user} ALL=(ALL) NOPASSWD: ALL\n", encoding="utf-8")
    keys = root / "home" / wanted.user / ".ssh"
    keys.mkdir(mode=0o700)
    (keys / "authorized_keys").write_text(f"{wanted.public_key}\n", encoding="utf-8")
    run("chroot", root, "chown", "--recursive", f"{wanted.user}:", f"/home/{wanted.user}")
    (root / "etc/udev/rules.d/66-ebs.rules").write_text(_EBS_RULE, encoding="utf-8")
    _set_boot_script(root, wanted.boot_script)
    host_key = _make_host_key(root / "etc/ssh", wanted.ecdsa_host_key)
    if wanted.runtime == "qemu":
        run("mkfs.ext4", "-q", "-d", root, guest.folder / "root.img", f"{wanted.boot_gb}G")
        remove_tree(root)
    (guest.folder / "host_key.pub").write_text(host_key, encoding="utf-8")


def _set_boot_script(root: Path, script: str) -> None:
    """Installs the boot script, even an empty one, so that it replaces any script in a baked image."""
    (root / "etc/stand-in-boot.sh").write_text(script, encoding="utf-8")
    (root / "etc/systemd/system/stand-in-boot.service").write_text(_BOOT_UNIT, encoding="utf-8")
    link = root / "etc/systemd/system/sysinit.target.wants/stand-in-boot.service"
    link.parent.mkdir(exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to("../stand-in-boot.service")


def _copy_root(source: Path, root: Path) -> None:
    if source.is_dir():
        run("cp", "--archive", "--reflink=auto", source, root)
    else:
        # A private mount namespace ensures that a killed copy leaves nothing mounted.
        script = 'mkdir "$1.disk" && mount -o loop,ro "$0" "$1.disk" && cp --archive "$1.disk" "$1"'
        run("unshare", "--mount", "sh", "-c", script, source, root)


def export(guest: Guest) -> None:
    """Writes the boot disk to boot.img, like a cloud's snapshot."""
    disk, size = guest.folder / "boot.img", f"{guest.description.boot_gb}G"
    disk.unlink(missing_ok=True)
    if guest.description.runtime == "qemu":
        run("cp", "--sparse=always", guest.folder / "root.img", disk)
    else:
        run("mkfs.ext4", "-q", "-d", guest.folder / "root", disk, size)
    owner = guest.folder.stat()
    os.chown(disk, owner.st_uid, owner.st_gid)


def _make_host_key(folder: Path, preset: str | None) -> str:
    """Writes the guest's host key, and returns its public key."""
    key = folder / ("ssh_host_ecdsa_key" if preset else "ssh_host_ed25519_key")
    if preset:
        key.touch(mode=0o600)
        key.write_text(preset, encoding="utf-8")
        key.with_suffix(".pub").write_text(run("ssh-keygen", "-y", "-f", key), encoding="utf-8")
    else:
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", key)
    return key.with_suffix(".pub").read_text(encoding="utf-8")


def start(guest: Guest) -> None:
    wanted, console = guest.description, guest.folder / "console.log"
    with console.open("w", encoding="utf-8") as log:
        command = guest.admin_command("supervise")
        supervisor = subprocess.Popen(
            command, cwd=guest.folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
        )
    (guest.folder / "supervisor.pid").write_text(str(supervisor.pid), encoding="utf-8")
    deadline = time.monotonic() + BOOT_SECONDS
    while not _ssh_answers(wanted.address, wanted.port):
        if supervisor.poll() is not None or time.monotonic() > deadline:
            stop(guest)
            tail = "\n".join(console.read_text(encoding="utf-8", errors="replace").splitlines()[-15:])
            sys.exit(f"It did not boot. The end of {console}:\n{tail}")
        time.sleep(0.1)


def _ssh_answers(address: str, port: int) -> bool:
    try:
        with socket.create_connection((address, port), timeout=10) as connection:
            return connection.recv(4) == b"SSH-"
    except OSError:
        return False


def supervise(guest: Guest) -> None:
    """Boots the guest, and again after each reboot, until it powers off or SIGTERM arrives."""
    # Not an Event: the handler would deadlock if it interrupted this thread while that holds the Event's lock.
    caught: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: caught.append(number))
    boot = qemu.boot if guest.description.runtime == "qemu" else nspawn.boot
    while boot(guest.description, lambda: bool(caught)) and not caught:
        pass
    unlink(guest)


def link(guest: Guest) -> None:
    """Attaches a running guest to its link. A stopped guest is attached when it boots."""
    supervisor, wanted = guest.supervisor(), guest.description.link
    containers = [one for one in supervisor.children() if one.name() == "systemd-nspawn"] if supervisor else []
    if wanted and containers:
        attach(wanted, containers[0].pid)


def unlink(guest: Guest) -> None:
    if guest.exists and (wanted := guest.description.link):
        detach(wanted)


def stop(guest: Guest) -> None:
    if supervisor := guest.supervisor():
        supervisor.terminate()
    while guest.supervisor():
        time.sleep(0.05)


def remove(guest: Guest) -> None:
    stop(guest)
    unlink(guest)
    remove_tree(guest.folder)


def main(action: str, folder: str) -> None:
    os.umask(0o022)
    actions = {one.__name__: one for one in (create, export, start, supervise, link, unlink, stop, remove)}
    try:
        actions[action](Guest(Path(folder)))
    except subprocess.CalledProcessError as error:
        sys.exit("\n".join([f"{' '.join(map(str, error.cmd))} failed:", *(error.output or "").splitlines()[-15:]]))
    except OSError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
