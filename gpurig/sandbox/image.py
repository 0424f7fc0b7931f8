"""The guests' root file system: as bare as a cloud's Debian image, built once and copied."""

import fcntl
import hashlib
import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpurig.base import paths
from gpurig.config.defaults import GUEST_SUITES
from gpurig.plan import DATA_DEVICE, DATA_DEVICE_NAME
from gpurig.sandbox.host import as_root

PACKAGES = (
    "linux-image-cloud-amd64,systemd,systemd-sysv,dbus,udev,kmod,iproute2,e2fsprogs,"
    "openssh-server,sudo,python3,ca-certificates"
)
_NOT_IN_A_CONTAINER = "[Unit]\nConditionVirtualization=!container\n"
FILES = {
    "etc/hostname": "sandbox\n",
    "etc/hosts": "127.0.0.1 localhost sandbox\n",
    "etc/machine-id": "",
    "etc/fstab": "",
    # The resolver of both QEMU's and slirp4netns's user-mode network.
    "etc/resolv.conf": "nameserver 10.0.2.3\n",
    "etc/systemd/network/80-dhcp.network": "[Match]\nName=en*\n\n[Network]\nDHCP=ipv4\n",
    "etc/systemd/system/systemd-networkd.service.d/container.conf": _NOT_IN_A_CONTAINER,
    "etc/systemd/system/systemd-networkd.socket.d/container.conf": _NOT_IN_A_CONTAINER,
    "etc/systemd/system/systemd-networkd-wait-online.service.d/container.conf": _NOT_IN_A_CONTAINER,
    "etc/udev/rules.d/65-data-disk.rules": (
        f'KERNEL=="vd?", ATTR{{serial}}=="{DATA_DEVICE_NAME}", SYMLINK+="{DATA_DEVICE.removeprefix("/dev/")}"\n'
    ),
    "etc/systemd/system/fstab-in-container.service": (
        "[Unit]\nDescription=Mount the devices in fstab, which systemd passes over in a container\n"
        "ConditionVirtualization=container\nBefore=ssh.service\n\n"
        "[Service]\nType=oneshot\nExecStart=mount --all\n\n[Install]\nWantedBy=multi-user.target\n"
    ),
}
_DPKG_OPTIONS = ["force-unsafe-io", "path-exclude=/usr/share/man/*/*", "path-exclude=/usr/share/locale/*"]


def run(*command: str | Path) -> str:
    return subprocess.run(
        command, check=True, encoding="utf-8", stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ).stdout


@contextmanager
def locked(path: Path) -> Iterator[None]:
    with path.open("wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def remove_tree(path: Path) -> None:
    run("rm", "-rf", "--one-file-system", "--", path)


def _host_certificates() -> dict[str, str]:
    """Returns this computer's extra CA certificates, which a guest needs behind a proxy that re-signs traffic."""
    found = sorted(Path("/usr/local/share/ca-certificates").rglob("*.crt"))
    return {
        f"usr/local/share/ca-certificates/host-{index}.crt": path.read_text(encoding="utf-8")
        for index, path in enumerate(found)
    }


def _image_name(suite: str, files: dict[str, str]) -> str:
    recipe = hashlib.sha256(json.dumps([PACKAGES, _DPKG_OPTIONS, files]).encode()).hexdigest()[:12]
    return f"{suite}-{recipe}"


def images_folder() -> Path:
    return paths.home() / "images"


def is_built(system: str) -> bool:
    """Returns whether the system's base image is known to exist. Root must look, because only it can see the images."""
    try:
        image = images_folder() / _image_name(GUEST_SUITES[system], FILES | _host_certificates())
    except PermissionError:
        return False
    return subprocess.run(as_root(["test", "-d", str(image)]), capture_output=True, check=False).returncode == 0


def base_image(images: Path, system: str) -> Path:
    suite, files = GUEST_SUITES[system], FILES | _host_certificates()
    image = images / _image_name(suite, files)
    images.mkdir(parents=True, exist_ok=True, mode=0o700)
    with locked(images / "lock"):
        if not image.exists():
            draft = images / "draft"
            remove_tree(draft)
            _build(draft, suite, files)
            draft.rename(image)
    return image


def _build(root: Path, suite: str, files: dict[str, str]) -> None:
    options = [f"--include={PACKAGES}", *(f"--dpkgopt={option}" for option in _DPKG_OPTIONS)]
    # A private mount namespace ensures that a killed build leaves nothing mounted.
    run("unshare", "--mount", "mmdebstrap", "--mode=root", "--variant=apt", *options, suite, root)
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).unlink(missing_ok=True)
        (root / name).write_text(text, encoding="utf-8")
    for key in (root / "etc/ssh").glob("ssh_host_*"):
        key.unlink()
    run("chroot", root, "update-ca-certificates")
    run("chroot", root, "systemctl", "enable", "systemd-networkd.service", "fstab-in-container.service")
