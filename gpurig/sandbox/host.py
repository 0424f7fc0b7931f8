"""Checks and installs what the sandbox needs on this computer."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Literal

from gpurig.base.problems import refuse
from gpurig.spec import Backend

Runtime = Literal["qemu", "nspawn"]

# Each tool, with the Debian package that has it.
_COMMON_TOOLS = {
    "mmdebstrap": "mmdebstrap",
    "ssh-keygen": "openssh-client",
    "/usr/share/keyrings/debian-archive-keyring.gpg": "debian-archive-keyring",
}
_TOOLS: dict[Runtime, dict[str, str]] = {
    "qemu": {"qemu-system-x86_64": "qemu-system-x86", "debugfs": "e2fsprogs"},
    "nspawn": {"systemd-nspawn": "systemd-container", "slirp4netns": "slirp4netns", "ip": "iproute2"},
}
ROOT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_PROXIES = ("http_proxy", "https_proxy", "no_proxy")


def cpu_virtualises(cpuinfo: str) -> bool:
    # /dev/kvm alone proves nothing: nested machines have it without the CPU's support.
    return any({"vmx", "svm"} & set(line.split()) for line in cpuinfo.splitlines() if line.startswith("flags"))


def has_kvm() -> bool:
    return Path("/dev/kvm").exists() and cpu_virtualises(Path("/proc/cpuinfo").read_text(encoding="utf-8"))


def choose_runtime(backend: Backend) -> Runtime:
    if backend != "auto":
        return backend
    return "qemu" if has_kvm() else "nspawn"


def require_linux() -> None:
    system, machine = platform.system(), platform.machine()
    if (system, machine) != ("Linux", "x86_64"):
        message = f"The sandbox needs x86-64 Linux with root or sudo; this is {system} on {machine}."
        fix = "Run it in a Debian or Ubuntu VM. Planning and cloud stacks work here."
        raise refuse("unsupported", "machine.cloud", message, fix)


def as_root(command: list[str]) -> list[str]:
    proxies = [f"{name}={os.environ[name]}" for name in _PROXIES if name in os.environ]
    command = ["env", f"PATH={ROOT_PATH}", *proxies, *command]
    return command if os.geteuid() == 0 else ["sudo", "--non-interactive", *command]


def require_root() -> None:
    """Ensures that sudo works, asking for the password now, because Pulumi's plugins cannot ask later."""
    require_linux()
    if os.geteuid() == 0:
        return
    if not shutil.which("sudo"):
        message = "The sandbox needs root, and sudo is not installed."
        raise refuse("missing-tool", "machine.cloud", message, "Run this as root.")
    if subprocess.run(as_root(["true"]), capture_output=True, check=False).returncode == 0:
        return
    print("The sandbox starts and stops its guest as root, through sudo.", file=sys.stderr)
    if subprocess.run(["sudo", "--validate"], check=False).returncode != 0:
        message = "The sandbox needs root, and sudo refused."
        raise refuse("credentials", "machine.cloud", message, "Run this in a terminal, or as root.")


def prepare(backend: Backend) -> None:
    """Installs the tools that the backend needs, if any are missing."""
    require_root()
    tools = _COMMON_TOOLS | _TOOLS[choose_runtime(backend)]
    missing = [package for tool, package in tools.items() if not shutil.which(tool, mode=os.F_OK, path=ROOT_PATH)]
    if missing:
        install(missing)


def install(missing: list[str]) -> None:
    """Announces and installs Debian packages on this computer."""
    if not shutil.which("apt-get"):
        fix = f"Install the equivalents of these Debian packages: {', '.join(missing)}."
        raise refuse("missing-tool", "machine.cloud", "The sandbox lacks tools.", fix)
    print(f"Installing on this machine, with apt: {' '.join(missing)}", file=sys.stderr)
    # flock is needed because apt does not wait for another run's update. An unreachable source must not stop this.
    script = (
        'apt-get update >/dev/null 2>&1; apt-get install -y -o DPkg::Lock::Timeout=300 --no-install-recommends "$@"'
    )
    command = ["DEBIAN_FRONTEND=noninteractive", "flock", "/run/gpurig-apt.lock", "sh", "-c", script, "sh", *missing]
    done = subprocess.run(as_root(command), capture_output=True, encoding="utf-8", check=False)
    if done.returncode != 0:
        message = f"apt failed:\n{done.stderr.strip()}\n"
        raise refuse("local-error", "machine.cloud", message, f"Install {' '.join(missing)} and try again.")
