"""Takes the keys, the identity and the data out of a copy of a machine's root: scrub.py FOLDER STEPS

STEPS is JSON: under "verified" each step's hash, and under "held" the steps that a new machine may skip.
"""

import json
import os
import re
import shutil
import sys
from collections.abc import Collection, Mapping
from pathlib import Path

STATE = "var/lib/gpurig"
UNITS = "etc/systemd/system"
# Everything else there is about one machine: logs, jobs, idle stop, its MTU and its data disk.
KEPT_STATE = ("steps", "driver", "driver-module", "driver-packages")
KEPT_UNITS = ("gpurig-persistence.service",)
KEPT_MOUNTS = ("/", "/boot", "/boot/efi", "/tmp", "/proc", "/dev/shm")
REMOVED = (
    # Who may log in, and as what the machine is known.
    *("etc/ssh/ssh_host_*", "etc/ssh/gpurig-keys", "etc/ssh/sshd_config.d/10-gpurig-*", "etc/ssh/authorized_keys*"),
    *("etc/shadow-", "etc/gshadow-", "etc/security/opasswd", "var/lib/dbus/machine-id", "var/lib/sudo/*/*"),
    *(f"var/lib/systemd/{name}" for name in ("random-seed", "credential.secret", "coredump/*", "timers/*", "linger/*")),
    # The clouds' agents. Without their state they take the next boot for a first one.
    *("var/lib/cloud/*", "etc/netplan/50-cloud-init.yaml", "etc/network/interfaces.d/50-cloud-init*"),
    *(
        "etc/google_instance_id",
        "etc/boto.cfg",
        "etc/oslogin_*.cache",
        "var/google-sudoers.d/*",
        "var/google-users.d/*",
    ),
    *("var/lib/amazon/ssm/*", "var/lib/dhcp/*", "var/lib/NetworkManager/*"),
    # The MTU of another network could keep SSH from getting through.
    *("etc/systemd/network/*.d/gpurig-mtu.conf", "etc/dhcp/*.d/gpurig-mtu", "etc/NetworkManager/*.d/90-gpurig-mtu"),
    # A cluster's node: who the others are, and Ray's logs.
    *("opt/gpurig/cluster.json", "opt/gpurig/env.d/cluster.sh", "var/lib/gpurig-ray"),
    # Mirrors' addresses, the caches that repeat them, and Ray's token.
    *("opt/gpurig/secrets", "etc/apt/gpurig-*.mirror"),
    # Common places for credentials.
    *("etc/apt/auth.conf", "etc/apt/auth.conf.d/*", "etc/wireguard/*", "etc/ssl/private/*", "var/lib/tailscale/*"),
    *("etc/docker/key.json", "var/lib/ubuntu-advantage/private/*"),
    # Work in our own folders.
    *("opt/gpurig/exla-*/project", "opt/gpurig/env-*/src-*"),
    # Keys that packages make for each machine, and make again when they are missing.
    *("var/lib/dkms/mok.*", "var/lib/shim-signed/mok/*", "var/lib/fwupd/pki/*"),
    # Data. Docker's images stay.
    *(f"{folder}/*" for folder in ("data", "scratch", "mnt", "media", "srv", "tmp", "var/tmp", "run", "lost+found")),
    *(f"var/{folder}/*" for folder in ("mail", "crash", "backups", "spool/cron/crontabs", "spool/cron/atjobs")),
    *(f"var/lib/docker/{name}" for name in ("volumes", "network", "swarm", "tmp", "engine-id")),
    *("var/log/journal/*", "var/cache/apt/archives/*.deb", "var/cache/gpurig", "opt/gpurig/wheels"),
)
# `prepare` writes data-owner once /data is ready. Links, because a copy might not be done when `build` looks.
WHEEL_UNITS = {
    "gpurig-wheels.path": f"[Path]\nPathExists=/{STATE}/data-owner\n\n[Install]\nWantedBy=multi-user.target\n",
    "gpurig-wheels.service": (
        "[Unit]\nDescription=Offer the image's wheels on /data\n\n[Service]\nType=oneshot\nRemainAfterExit=yes\n"
        "ExecStart=-cp --recursive --symbolic-link --no-clobber /opt/gpurig/wheels /data/\n"
        "ExecStart=chown --recursive --no-dereference --reference=/data /data/wheels\n"
        "ExecStart=systemctl disable --no-reload gpurig-wheels.path\n"
    ),
}


class UnfitError(Exception):
    """The copy is not of the machine as it was verified."""


def scrub(root: Path, verified: Mapping[str, str], held: Collection[str]) -> None:
    require_verified(root, verified)
    for pattern in REMOVED:
        for path in list(root.glob(pattern)):
            remove(path)
    for path in [*root.glob(f"{UNITS}/gpurig-*"), *root.glob(f"{UNITS}/*.wants/gpurig-*")]:
        if path.name not in KEPT_UNITS:
            remove(path)
    for path in list(root.glob("etc/apt/sources.list.d/*.list")):
        # Without its secret address, it would fail every `apt-get update`.
        if path.is_file() and b"mirror+file:/etc/apt/gpurig-" in path.read_bytes():
            remove(path)
    offer_wheels(root)
    keep_only(root / STATE, KEPT_STATE)
    keep_only(root / STATE / "steps", [f"{step}/record.json" for step in held])
    empty_homes(root)
    empty_logs(root)
    forget_mounts(root)
    if (hosts := root / "etc/hosts").is_file():
        hosts.write_bytes(re.sub(rb"(?m)^.* # gpurig cluster$\n?", b"", hosts.read_bytes()))
    shadow = root / "etc/shadow"
    shadow.write_bytes(re.sub(rb"(?m)^([^:\n]+):[^:\n]{3,}:", rb"\1:*:", shadow.read_bytes()))
    # Empty, not absent: systemd then makes a new one without also taking the boot for an installation.
    remove(root / "etc/machine-id")
    (root / "etc/machine-id").touch(mode=0o444)


def require_verified(root: Path, verified: Mapping[str, str]) -> None:
    for step, wanted in verified.items():
        path = root / STATE / "steps" / step / "record.json"
        record = json.loads(path.read_text()) if path.exists() else {}
        if (record.get("status"), record.get("hash")) != ("done", wanted):
            raise UnfitError(f"the step {step} changed while the machine was copied")
    if any(root.glob("var/lib/dpkg/updates/*")):
        raise UnfitError("packages were being installed while the machine was copied")
    if any(root.glob("var/lib/docker/containers/*")):
        raise UnfitError("a container was made while the machine was copied")


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def keep_only(folder: Path, kept: Collection[str]) -> None:
    """`kept` are paths within the folder."""
    for path in list(folder.iterdir()):
        within = [name.partition("/")[2] for name in kept if name.startswith(f"{path.name}/")]
        if within and path.is_dir() and not path.is_symlink():
            keep_only(path, within)
        elif path.name not in kept:
            remove(path)


def offer_wheels(root: Path) -> None:
    """A build looks for its wheel on /data, which no image holds."""
    if (wheels := root / STATE / "wheels-to-bake").is_dir():
        (root / "opt/gpurig").mkdir(exist_ok=True)
        wheels.rename(root / "opt/gpurig/wheels")
        for name, text in WHEEL_UNITS.items():
            (root / UNITS / name).write_text(text)
        (root / UNITS / "multi-user.target.wants/gpurig-wheels.path").symlink_to(f"/{UNITS}/gpurig-wheels.path")


def empty_homes(root: Path) -> None:
    """Accounts stay, since the environments belong to the login user by number."""
    accounts = (line.split(":") for line in (root / "etc/passwd").read_text(errors="replace").splitlines())
    owners = {root / entry[5].lstrip("/"): (int(entry[2]), int(entry[3])) for entry in accounts if len(entry) == 7}
    for home in [root / "root", *root.glob("home/*")]:
        if home not in owners or home.is_symlink() or not home.is_dir():
            remove(home)
            continue
        keep_only(home, ())
        for default in root.glob("etc/skel/*"):
            if default.is_file():
                os.chown(shutil.copy(default, home), *owners[home])
    # A service's account has its home elsewhere, among files that it needs.
    for home in owners:
        for name in (".ssh", ".docker", ".bash_history"):
            if os.path.lexists(home / name):
                remove(home / name)


def empty_logs(root: Path) -> None:
    """Some daemons write only to a file or folder that exists."""
    for path in list(root.glob("var/log/**/*")):
        if path.is_file() and not path.is_symlink():
            if re.search(r"\.([0-9]+|gz|xz)$", path.name):
                path.unlink()
            else:
                path.write_bytes(b"")


def forget_mounts(root: Path) -> None:
    """Other disks will not be there, a share's line may hold its password, and a swap file holds old memory."""
    kept = []
    for line in (root / "etc/fstab").read_text(errors="replace").splitlines():
        source, place, kind, *_ = [*line.split(), "", "", ""]
        if place in KEPT_MOUNTS and not source.startswith("#"):
            kept.append(line + "\n")
        elif kind == "swap" and source.startswith("/") and (root / source.lstrip("/")).is_file():
            (root / source.lstrip("/")).unlink()
    (root / "etc/fstab").write_text("".join(kept))


def main(folder: str, steps: str) -> None:
    if Path(folder).samefile("/"):
        sys.exit("this is the running system, not a copy")
    wanted = json.loads(steps)
    # So that no link in the copy leads out of it.
    os.chroot(folder)
    os.chdir("/")
    try:
        scrub(Path("/"), wanted["verified"], wanted["held"])
    except (UnfitError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
