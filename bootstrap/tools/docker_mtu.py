"""Give Docker the machine's MTU: docker_mtu.py ACTION MTU, where an empty MTU means the default route's.

merge    before the daemon starts: write our keys into daemon.json
changes  print something if merge would change the file
bridge   after the daemon started: make docker0 show the value that its containers get
undo     give our two keys the values that they had before the first merge
"""

from __future__ import annotations

import copy
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

CONFIG = Path("/etc/docker/daemon.json")
# Why Docker does not have the value, for the step and the probe.
NOTE = Path("/run/gpurig-docker-mtu")
# The last value that we chose, to tell it from an administrator's.
CHOSEN = Path(__file__).with_name("docker-chosen")
# The file as it was before our first change; empty if there was none.
BEFORE = Path(__file__).with_name("docker-before")
DOCKER_DEFAULT = 1500
OPTIONS, OPTIONS_FLAG, OPTIONS_FROM = "default-network-opts", "--default-network-opt", 24
MTU_OPTION = "com.docker.network.driver.mtu"


class LeftAlone(Exception):
    pass


def flag_value(command: list[str], flag: str) -> str | None:
    for word, following in zip(command, [*command[1:], ""]):  # noqa: B905 (Python 3.8)
        name, equals, value = word.partition("=")
        if name == flag:
            return value if equals else following
    return None


def parse(data: bytes) -> dict[str, Any]:
    try:
        config = json.loads(data) if data.strip() else {}
    except ValueError as error:
        raise LeftAlone(f"{CONFIG} is not valid JSON ({error})") from None
    options = config.get(OPTIONS, {}) if isinstance(config, dict) else None
    if not isinstance(options, dict) or not isinstance(options.get("bridge", {}), dict):
        raise LeftAlone(f"{CONFIG} does not have the shape that Docker documents")
    return dict(config)


def merged(config: dict[str, Any], mtu: int, major: int, command: list[str]) -> dict[str, Any]:
    """A key that is also a flag, or that the daemon does not know, can stop it: such a key of ours is taken out."""
    result = copy.deepcopy(config)
    # Spelling out Docker's own default would only cost a restart.
    needed = mtu != DOCKER_DEFAULT
    if flag_value(command, "--mtu") is not None:
        result.pop("mtu", None)
    elif needed or "mtu" in result:
        result["mtu"] = mtu

    bridge = result.get(OPTIONS, {}).get("bridge", {})
    if major >= OPTIONS_FROM and flag_value(command, OPTIONS_FLAG) is None:
        if needed or MTU_OPTION in bridge:
            result.setdefault(OPTIONS, {})["bridge"] = {**bridge, MTU_OPTION: str(mtu)}
    else:
        drop_option(result)
    return result


def drop_option(config: dict[str, Any]) -> None:
    if config.get(OPTIONS, {}).get("bridge", {}).pop(MTU_OPTION, None) is not None:
        if not config[OPTIONS]["bridge"]:
            del config[OPTIONS]["bridge"]
        if not config[OPTIONS]:
            del config[OPTIONS]


def unmerged(config: dict[str, Any], before: dict[str, Any], chosen: str) -> dict[str, Any]:
    """A key that no longer has our value is someone else's by now."""
    result = copy.deepcopy(config)
    if str(result.get("mtu")) == chosen:
        del result["mtu"]
        if "mtu" in before:
            result["mtu"] = before["mtu"]
    if result.get(OPTIONS, {}).get("bridge", {}).get(MTU_OPTION) == chosen:
        if earlier := before.get(OPTIONS, {}).get("bridge", {}).get(MTU_OPTION):
            result[OPTIONS]["bridge"][MTU_OPTION] = earlier
        else:
            drop_option(result)
    return result


def administrators_value(config: dict[str, Any], interface_mtu: int, chosen: str) -> int | None:
    """Someone who set less than the interface has had a reason, such as a tunnel."""
    theirs = config.get("mtu")
    return theirs if isinstance(theirs, int) and 0 < theirs < interface_mtu and str(theirs) != chosen else None


def unit_command(exec_start: str, environment: dict[str, str]) -> list[str]:
    """From `systemctl show`, which leaves variables such as Debian's $DOCKER_OPTS unexpanded."""
    found = re.search(r"argv\[\]=(.*?) ; ignore_errors=", exec_start)
    return re.sub(r"\$\{?(\w+)\}?", lambda name: environment.get(name[1], ""), found[1] if found else "").split()


def output(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=30).stdout.strip()


def daemon_command() -> list[str]:
    show = ("systemctl", "show", "docker.service", "--value", "--property")
    if (pid := output(*show, "MainPID")) != "0":
        return Path("/proc", pid, "cmdline").read_text().split("\0")
    return unit_command(output(*show, "ExecStart"), dict(os.environ))


def major_version(command: list[str]) -> int:
    program = next((word for word in command if Path(word).name == "dockerd"), "dockerd")
    found = re.search(r"version v?(\d+)\.", output(program, "--version"))
    return int(found[1]) if found else 0


def interface_mtu() -> int:
    routes = [route for route in json.loads(output("ip", "-j", "route", "show", "default") or "[]") if "dev" in route]
    if not routes:
        raise LeftAlone("there is no default route to take the MTU from")
    return int(json.loads(output("ip", "-j", "link", "show", "dev", routes[0]["dev"]))[0]["mtu"])


def encode(config: dict[str, Any]) -> bytes:
    return (json.dumps(config, indent=2) + "\n").encode()


def read(path: Path) -> bytes:
    return path.read_bytes() if path.exists() else b""


def write(data: bytes) -> None:
    # Configuration management may have made it a link, and it may hold a proxy's password.
    target = CONFIG.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f"{target.name}.gpurig")
    draft.touch()
    if target.exists():
        shutil.copymode(target, draft)
        os.chown(draft, target.stat().st_uid, target.stat().st_gid)
    draft.write_bytes(data)
    draft.replace(target)


def undo() -> None:
    config, before = parse(read(CONFIG)), parse(read(BEFORE))
    wanted = unmerged(config, before, read(CHOSEN).decode())
    if wanted == config:
        return
    if wanted or read(BEFORE):
        write(read(BEFORE) if wanted == before else encode(wanted))
    else:
        CONFIG.unlink()


def run(action: str, asked: str) -> None:
    if action == "undo":
        undo()
        return
    command = daemon_command()
    if (other := flag_value(command, "--config-file")) not in (None, str(CONFIG)):
        raise LeftAlone(f"dockerd reads {other}")
    config = parse(read(CONFIG))
    if action == "bridge":
        # An old daemon sets the MTU of each container but not of the bridge. With "bridge" set, docker0 is not its.
        if (given := flag_value(command, "--mtu") or config.get("mtu")) and "bridge" not in config:
            subprocess.run(["ip", "link", "set", "dev", "docker0", "mtu", str(given)], check=False)
        return
    mtu = int(asked or interface_mtu())
    theirs = None if asked else administrators_value(config, mtu, read(CHOSEN).decode())
    wanted = merged(config, theirs or mtu, major_version(command), command)
    NOTE.unlink(missing_ok=True)
    if (flag := flag_value(command, "--mtu")) not in (None, str(mtu)):
        note(f"dockerd is started with --mtu {flag}, which its default bridge keeps. Remove that flag.")
    if wanted != config and action == "changes":
        print(f"{CONFIG} would change")
    elif wanted != config:
        if not BEFORE.exists():
            BEFORE.touch(0o600)
            BEFORE.write_bytes(read(CONFIG))
        write(encode(wanted))
        CHOSEN.write_text("" if theirs else str(mtu))


def note(text: str) -> None:
    print(text, file=sys.stderr)
    NOTE.write_text(text + "\n")


if __name__ == "__main__":
    try:
        run(*sys.argv[1:])
    except (LeftAlone, OSError, subprocess.SubprocessError) as reason:
        note(f"Docker's configuration was left alone: {reason}")
