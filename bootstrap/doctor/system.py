"""Facts about the system: what it is, its disks and memory, its network and Docker."""

import contextlib
import json
import os
import re
from typing import Dict, List, Optional

from .reading import Facts, below, first, names_in, program, read, read_protected, run

DOCKER_CONFIG = "/etc/docker/daemon.json"
# The file may also hold a proxy's password.
DOCKER_KEYS = ("mtu", "runtimes", "exec-opts", "data-root")
APT_CACHE = "/var/cache/apt/archives"
KEPT_DOWNLOADS = "/data/.gpurig/downloads"
# Below this, it is worth the time to measure our caches.
LOW_BYTES = 5 << 30


def system() -> Facts:
    sizes = dict(re.findall(r"^(\w+):\s+(\d+) kB", read("/proc/meminfo"), re.MULTILINE))
    marks = ("/.dockerenv", "/run/.containerenv", "/run/systemd/container", "/run/secrets/kubernetes.io", "/dev/dxg")
    return {
        "kernel": os.uname().release,
        "root": os.getuid() == 0,
        # It runs on a kernel that is not its own.
        "container": any(map(os.path.exists, marks)),
        "memory": int(sizes.get("MemTotal", 0)) << 10,
        "memory_free": int(sizes.get("MemAvailable", sizes.get("MemFree", 0))) << 10,
    }


def mount_point(path: str) -> str:
    path = os.path.realpath(path)
    while not os.path.ismount(path):
        path = os.path.dirname(path)
    return path


def unshared_bytes(folder: str) -> int:
    """What deleting it would free: installed files are hard links into the caches."""
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(OSError):
                status = os.lstat(os.path.join(parent, name))
                total += status.st_blocks * 512 if status.st_nlink == 1 else 0
    return total


def disks(folders: List[str]) -> List[Facts]:
    caches = [APT_CACHE, KEPT_DOWNLOADS, *(f"{folder}/cache/{name}" for folder in folders for name in ("conda", "uv"))]
    docker = first(r'"data-root"\s*:\s*"([^"]+)"', read(DOCKER_CONFIG)) or "/var/lib/docker"
    places = ["/", "/boot", "/tmp", "/var", "/dev/shm", "/data", "/scratch", os.path.expanduser("~"), docker]
    # By device, since the home is a second mount of the data disk.
    found: Dict[int, Facts] = {}
    for place in filter(os.path.isdir, [*places, *folders, *caches]):
        mount, usage = mount_point(place), os.statvfs(place)
        if not usage.f_blocks or usage.f_flag & os.ST_RDONLY:
            continue
        sizes = {"size": usage.f_blocks * usage.f_frsize, "free": usage.f_bavail * usage.f_frsize}
        inodes = usage.f_favail if usage.f_files else None
        new: Facts = {"mount": mount, **sizes, "free_inodes": inodes, "places": [], "caches": {}}
        disk = found.setdefault(os.stat(place).st_dev, new)
        disk["places"].append(place)
        if place in caches and disk["free"] < LOW_BYTES:
            disk["caches"][place] = unshared_bytes(place)
    return list(found.values())


def network() -> Facts:
    rows = [line.split() for line in read("/proc/net/route").splitlines()[1:]]
    defaults = sorted((int(row[6]), row[0]) for row in rows if row[1] == row[7] == "00000000")
    interface = defaults[0][1] if defaults else ""
    bridges = [name for name in names_in("/sys/class/net") if re.fullmatch("docker0|br-[0-9a-f]{12}", name)]
    return {
        "interface": interface,
        "mtu": int(read(f"/sys/class/net/{interface}/mtu") or 0),
        "bridges": {name: int(read(f"/sys/class/net/{name}/mtu") or 0) for name in bridges},
        "bridges_in_use": [name for name in bridges if names_in(f"/sys/class/net/{name}/brif")],
    }


def is_own_daemon(process: str) -> bool:
    """Not one within a container, whose id has several namespaces, nor a user's rootless one."""
    status = read(process + "/status") if read(process + "/comm") == "dockerd\n" else ""
    return first(r"^Uid:\s+(\d+)", status) == "0" and not first(r"^NSpid:\t\d+\t(\d+)", status)


def docker(sudo: bool) -> Optional[Facts]:
    """From files alone: asking the daemon would start one that is stopped."""
    daemons = list(filter(is_own_daemon, below("/proc", "[0-9]*")))
    if not (daemons or program("dockerd") or os.path.exists("/snap/docker/current")):
        return None
    command = read(daemons[0] + "/cmdline").replace("\0", " ") if daemons else ""
    path = first(r"--config-file[= ](\S+)", command) or DOCKER_CONFIG
    text, config, invalid = read_protected(path, sudo), None, ""
    try:
        if text is not None:
            whole = json.loads(text.strip() or "{}")
            config = {key: whole[key] for key in DOCKER_KEYS if key in whole}
    except (ValueError, TypeError) as error:
        invalid = str(error)
    # /proc may hide other users' processes.
    running = bool(daemons) or run(["systemctl", "is-active", "--quiet", "docker.service"]).status == 0
    return {
        "running": running,
        "config_path": path,
        "config": config,
        "invalid": invalid,
        "mtu_flag": int(first(r"--mtu[= ](\d+)", command) or 0),
        "flags": re.findall(r"--(add-runtime|exec-opt)\b", command),
        "toolkit": any(map(program, ("nvidia-container-runtime-hook", "nvidia-container-runtime", "nvidia-ctk"))),
        "snap": "/snap/" in command,
        "takes_mtu_at_start": os.path.exists("/etc/systemd/system/docker.service.d/gpurig-mtu.conf"),
    }
