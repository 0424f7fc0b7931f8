"""Checks Docker, the network's MTU, disk space and memory."""

from gpurig.base.problems import Severity
from gpurig.doctor.live.case import Answers, Case, Checked, Fault, NotChecked, abbreviated, format_size
from gpurig.doctor.live.facts import Disk, Docker

_MB = 1 << 20
# A disk is full, or low, when its free space is under both this many bytes and this share of its size.
_FULL, _LOW = (256 * _MB, 0.05), (5120 * _MB, 0.10)
_FEW_INODES = 100
_WORTH_EMPTYING = 20 * _MB
_DOCKER_MTU, _DOCKER_SHM = 1500, 64 * _MB
_APT_CACHE = "/var/cache/apt/archives"
_KEPT_DOWNLOADS = "/data/.gpurig/downloads"


def docker_runtime(case: Case) -> Answers:
    docker = case.facts.docker
    steps = ("containers",) if case.jobs.get("containers", {}).get("script") == "steps/containers.sh" else ()
    if "containers" in case.jobs and not (docker and (docker.running or docker.invalid)):
        summary = "Docker is not running." if docker else "Docker is gone."
        yield Fault("drift", "error", summary, "", "Start it.", "systemctl status docker", steps=steps)
    if not docker:
        yield Checked("there is no Docker")
        return
    yield Checked(("running" if docker.running else "stopped") + (", with NVIDIA's toolkit" if docker.toolkit else ""))
    if docker.invalid:
        summary = f"Docker cannot start with {docker.config_path}, which is not valid."
        yield Fault("docker-config-invalid", "error", summary, docker.invalid, "Fix that line.", "dockerd --validate")
    if not case.uses_gpus:
        return
    confirm = "docker run --rm --gpus all ubuntu nvidia-smi"
    if not docker.toolkit and not docker.snap:
        summary = "Docker has no NVIDIA container toolkit, so containers get no GPU."
        fix = "Install nvidia-container-toolkit, and restart Docker."
        severity: Severity = "error" if "containers" in case.jobs else "warning"
        yield Fault("container-toolkit-missing", severity, summary, "", fix, confirm, steps=steps)
    elif docker.config is None:
        yield NotChecked(f"{docker.config_path} cannot be read")
    elif steps and "nvidia" not in str(docker.config.get("runtimes")) and "add-runtime" not in docker.flags:
        summary, fix = "Docker has lost the nvidia runtime.", case.rerun_fix("containers")
        yield Fault("container-toolkit-missing", "warning", summary, docker.config_path, fix, confirm, steps=steps)
    elif "cgroupfs" not in str(docker.config.get("exec-opts")) and "exec-opt" not in docker.flags:
        summary = "Under systemd's control groups, a running container can lose its GPUs when systemd reloads."
        fix = 'Use CDI, or add "exec-opts": ["native.cgroupdriver=cgroupfs"] to that file.'
        severity, confirm = "warning" if steps else "info", "docker info --format '{{.CgroupDriver}}'"
        yield Fault("container-cgroup-device-loss", severity, summary, docker.config_path, fix, confirm, steps=steps)


def mtu(case: Case) -> Answers:
    network, planned = case.facts.network, int(case.parameter("mtu", "MTU") or 0)
    if not network.mtu:
        yield NotChecked("there is no default route")
        return
    mtus = {network.interface: network.mtu, **network.bridges}
    yield Checked(", ".join(f"{name} has {value}" for name, value in mtus.items()))
    if planned and network.mtu != planned:
        summary = f"{network.interface} has the MTU {network.mtu}, not the planned {planned}."
        yield Fault("drift", "error", summary, "", case.rerun_fix("mtu"), "ip link", steps=("mtu",))
    if case.facts.docker:
        yield from _docker_mtu(case, case.facts.docker, planned or network.mtu)


def _docker_mtu(case: Case, docker: Docker, limit: int) -> Answers:
    network, written = case.facts.network, (docker.config or {}).get("mtu")
    configured = docker.mtu_flag or (written if isinstance(written, int) and written else _DOCKER_MTU)
    bridge, evidence = network.bridges.get("docker0", 0), ""
    if docker.config is None and not docker.mtu_flag and not bridge:
        yield NotChecked(f"{docker.config_path} cannot be read")
    # An older daemon leaves an empty bridge at 1500, whatever it gives to containers.
    elif bridge > limit and ("docker0" in network.bridges_in_use or configured > limit or docker.takes_mtu_at_start):
        evidence = f"docker0 has {bridge}"
    elif configured > limit and docker.config is not None and (docker.running or not docker.takes_mtu_at_start):
        evidence = f"--mtu is {configured}" if docker.mtu_flag else f"{docker.config_path} gives {configured}"
    if evidence:
        summary = f"Docker's MTU is above the network's {limit}, so large transfers in containers stall."
        fix = f'Write "mtu": {limit} in {docker.config_path}, and restart Docker.'
        steps = () if docker.mtu_flag else case.deployed("mtu")
        yield Fault("docker-mtu", "error", summary, evidence, fix, "ip link show docker0", steps=steps)
    if wide := [name for name, value in network.bridges.items() if name != "docker0" and value > limit]:
        # The mtu step clamps the TCP segment size for these networks.
        severity: Severity = "info" if docker.takes_mtu_at_start else "warning"
        summary = f"Some of Docker's networks have an MTU above {limit}."
        fix = f"Recreate them with the option com.docker.network.driver.mtu={limit}."
        yield Fault("docker-mtu", severity, summary, abbreviated(wide), fix, "docker network ls")


def _under(disk: Disk, limit: tuple[int, float]) -> bool:
    return disk.free < min(limit[0], disk.size * limit[1])


def is_full(disk: Disk) -> bool:
    return _under(disk, _FULL) or (disk.free_inodes is not None and disk.free_inodes < _FEW_INODES)


def disks(case: Case) -> Answers:
    found = case.facts.disks
    yield Checked(
        ", ".join(f"{disk.mount} has {format_size(disk.free)} free" for disk in found if disk.mount != "/dev/shm")
    )
    for disk in found:
        if is_full(disk) or _under(disk, _LOW):
            yield _short_of_space(case, disk)
        elif disk.mount == "/dev/shm" and disk.size <= _DOCKER_SHM and case.uses_gpus:
            summary = f"/dev/shm has only {format_size(disk.size)}, too little for data loaders and NCCL."
            fix = "Start the container with --shm-size=2g or more."
            yield Fault("container-shm-too-small", "warning", summary, "", fix, "df -h /dev/shm")
    if case.parameter("prepare", "DATA_DEVICE") and not any(disk.mount == "/data" for disk in found):
        summary = "The data disk is not mounted at /data, or is read-only."
        yield Fault("drift", "error", summary, "", case.rerun_fix("prepare"), "findmnt /data", steps=("prepare",))


def _short_of_space(case: Case, disk: Disk) -> Fault:
    lack = f"{format_size(disk.free)} free of {format_size(disk.size)}" if _under(disk, _LOW) else "no inodes left"
    # Delete only caches that can be downloaded again, and on a shared host only the stack's own.
    ours = tuple(f"{one.folder}/" for one in case.installations)
    ours += () if case.stack and case.stack.is_host else (_APT_CACHE, _KEPT_DOWNLOADS)
    caches = {path: held for path, held in disk.caches.items() if held >= _WORTH_EMPTYING and path.startswith(ours)}
    commands = tuple(case.as_root("apt-get", "clean") if path == _APT_CACHE else case.remove(path) for path in caches)
    key = {"/": "disks.boot", "/data": "disks.data"}.get(disk.mount) if case.stack and not case.stack.is_host else None
    fix = "Delete what you can spare" + (f", or raise {key} and run up." if key else ", or use a larger disk.")
    fix += f" Installers' caches hold {format_size(sum(caches.values()))}." if caches else ""
    severity: Severity = "error" if is_full(disk) else "warning"
    summary, confirm = f"{disk.mount} has {lack}.", f"sudo du -xh --max-depth=2 {disk.mount} | sort -h | tail"
    return Fault("disk-full", severity, summary, "", fix, confirm, commands=commands if case.stack else ())


def memory(case: Case) -> Answers:
    system = case.facts.system
    yield Checked(f"{format_size(system.memory_free)} available of {format_size(system.memory)}")
    if system.memory_free < min(1024 * _MB, system.memory * 0.05):
        summary = (
            f"Only {format_size(system.memory_free)} of memory is available, so the kernel may soon kill a process."
        )
        fix = "Stop what you can spare, or use a machine with more memory."
        yield Fault("host-out-of-memory", "warning", summary, "", fix, "ps -eo rss,pid,user,comm --sort=-rss | head")
    for index, gpu in enumerate(case.answering):
        if gpu.used_mib and gpu.total_mib and gpu.used_mib > gpu.total_mib * 0.9:
            if case.facts.driver.only_services:
                # A model server takes that much on purpose.
                yield Checked(f"services hold {gpu.used_mib} of GPU {index}'s {gpu.total_mib} MiB")
                continue
            summary = f"GPU {index} has {gpu.used_mib} of {gpu.total_mib} MiB in use, so a new program may not fit."
            users = f"processes {abbreviated(case.facts.driver.processes)}" if case.facts.driver.processes else ""
            yield Fault("gpu-out-of-memory", "info", summary, users, "Stop what you no longer need.", "nvidia-smi")
