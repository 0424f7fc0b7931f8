"""Times `gpurig doctor` against pyinfra's ten tasks with nothing to do: benchmarks/doctor_live.py [STACK]

Both go to the guest of a sandbox stack that is up, by default the one of `python3 start.py sandbox`.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from gpurig.base.problems import Refused
from gpurig.cli.running import access_of
from gpurig.config import stackfile
from gpurig.state.target import Target

RUNS = 9
# Every guest has them, so pyinfra has nothing to do.
PACKAGES = ("systemd", "dbus", "udev", "kmod", "iproute2", "e2fsprogs", "openssh-server", "sudo", "python3", "curl")
TASKS = "from pyinfra.operations import apt\n" + "".join(
    f"apt.packages(name={name!r}, packages=[{name!r}], _sudo=True)\n" for name in PACKAGES
)


def measure(command: list[str], environment: dict[str, str]) -> tuple[float, float]:
    """Seconds on the clock, and of this machine's processors."""
    began = time.perf_counter()
    process = subprocess.Popen(
        command, env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    return time.perf_counter() - began, usage.ru_utime + usage.ru_stime


def set_up(folder: Path, target: Target) -> None:
    """pyinfra in a venv of its own, and a home whose ssh config names the guest."""
    access, uv, ssh = access_of(target), str(Path(sys.executable).with_name("uv")), folder / ".ssh"
    subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, folder / "venv"], check=True)
    subprocess.run([uv, "pip", "install", "--quiet", "--python", folder / "venv", "pyinfra"], check=True)
    ssh.mkdir()
    (ssh / "key").touch(mode=0o600)
    (ssh / "key").write_text(str(access.private_key))
    (ssh / "known_hosts").write_text(f"[{access.address}]:{access.port} {access.host_key}\n")
    (ssh / "config").write_text(
        f"Host guest\n  HostName {access.address}\n  Port {access.port}\n  User {access.user}\n"
        f"  IdentityFile {ssh / 'key'}\n  UserKnownHostsFile {ssh / 'known_hosts'}\n"
    )
    (folder / "tasks.py").write_text(TASKS)


def main(stack: str = "sandbox") -> int:
    target, gpurig = Target.of(stackfile.load(stack)), str(Path(sys.executable).with_name("gpurig"))
    if target.kind != "sandbox":
        sys.exit("Name a stack with `cloud: sandbox`.")
    # Both sides run on cached bytecode, as they do for a user.
    own = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        set_up(folder, target)
        at_home = own | {"HOME": name}
        commands = {
            "pyinfra": ([f"{name}/venv/bin/pyinfra", "--yes", "@ssh/guest", f"{name}/tasks.py"], at_home),
            "gpurig doctor STACK": ([gpurig, "doctor", stack], own),
            "gpurig doctor --host": ([gpurig, "doctor", "--host", "guest"], at_home),
        }
        rounds = [{title: measure(*command) for title, command in commands.items()} for _ in range(RUNS + 1)][1:]

    medians = {}
    for title in commands:
        seconds, processor = zip(*(round_[title] for round_ in rounds), strict=True)
        medians[title] = statistics.median(seconds)
        spread = f"{min(seconds):.2f} to {max(seconds):.2f}"
        print(f"{title}: {medians[title]:.2f} s ({spread}); {statistics.median(processor):.2f} s of CPU here")
    return 0 if max(medians.values()) == medians["pyinfra"] else 1


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:]))
    except Refused as refused:
        sys.exit(str(refused))
