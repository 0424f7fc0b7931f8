# ruff: noqa: UP006, UP022, UP035, UP045, PTH103, PTH111, PTH112, PTH118, PTH120
"""Checks what is asked for, writes the job's folder, and starts its supervisor."""

import contextlib
import hashlib
import itertools
import json
import os
import re
import shutil
import subprocess
import time
from pathlib import Path
from typing import Any, Dict, List, Optional

from .cluster import place_of, variables_for
from .records import FORMAT, STATUS_BYTES, Job, Refusal, all_jobs, raw, text_of
from .units import Unit, as_root, choose_manager, run
from .variables import SHORTEST_PART, stack_secrets

_OF_THE_SESSION = re.compile(r"SSH_.*|XDG_SESSION_.*|DISPLAY|PWD|OLDPWD|SHLVL|_")
_PATIENCE_SECONDS = 30
_SUPERVISOR = ("records", "variables", "units", "peers", "ending", "supervise")


def _is_folder(path: str) -> bool:
    return os.path.isdir(raw(path)) and os.access(raw(path), os.X_OK)


def working_folder(asked: Optional[str], project: str, local_home: str, is_host: bool) -> str:
    """By default the folder that `gpurig sync` fills, from which a relative path starts too."""
    home = text_of(os.path.expanduser(b"~"))
    places = [home] if is_host else ["/data", home] if os.path.ismount("/data") else [home, "/data"]
    # A subfolder that .gitignore lists has no copy.
    for place in [one for one in places if _is_folder(os.path.join(one, project.partition("/")[0]))][:1]:
        os.makedirs(raw(os.path.join(place, project)), exist_ok=True)
    default = next(filter(_is_folder, (os.path.join(place, project) for place in places)), home)
    folder = os.path.normpath(os.path.join(default, text_of(os.path.expanduser(raw(asked or ".")))))
    if not _is_folder(folder) and (folder + "/").startswith(local_home + "/"):
        # The user's own shell has put its home in place of an unquoted ~.
        folder = home + folder[len(local_home) :]
    if not _is_folder(folder):
        raise Refusal(
            "--workdir", f"The machine has no folder {folder!r} that you can enter.", "Sync or make it first."
        )
    return folder


def mounts_under(folders: List[str]) -> List[str]:
    """What a restart must wait for, or the job would write to the folder beneath."""
    found = set()
    for folder in map(raw, filter(_is_folder, folders)):
        folder = os.path.realpath(folder)
        while not os.path.ismount(folder):
            folder = os.path.dirname(folder)
        found.add(text_of(folder))
    return sorted(found)


def session_variables(host_folder: Optional[str]) -> Dict[str, str]:
    """What `ssh host command` gets, so that the user's own tokens and proxies hold in a job too."""
    variables = {text_of(name): text_of(value) for name, value in os.environb.items()}
    if host_folder and "GPURIG_ENV" not in variables:
        # Another stack's entries may be ahead of this one's, which env.sh puts first only if they are missing.
        for name in variables.keys() & {"PATH", "LD_LIBRARY_PATH"}:
            variables[name] = ":".join(
                one for one in variables[name].split(":") if not one.startswith(host_folder + "/")
            )
    return {name: value for name, value in variables.items() if not _OF_THE_SESSION.fullmatch(name)}


def require_environment(name: str, prefix: Path) -> None:
    texts = [text_of(file.read_bytes()) for file in prefix.glob("envs/*.sh")]
    known = sorted(found for text in texts for found in re.findall(r"^# name: (.*)$", text, re.MULTILINE))
    if name not in known:
        fix = f"Choose from: {', '.join(known)}." if known else "It has none; leave --env out."
        raise Refusal("--env", f"The machine has no environment {name!r}.", fix)


def image_meant(name: str) -> str:
    """`tensorflow` may stand for tensorflow/tensorflow:2.19.0-gpu. What the machine lacks, Docker will pull."""
    if not shutil.which("docker"):
        raise Refusal("--container", "The machine has no Docker.", "Add `docker: true` to the stack's software.")
    command = ["docker", "image", "ls", "--format", "{{.Repository}}:{{.Tag}}"]
    listed = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    if listed.returncode:
        raise Refusal("--container", f"Docker does not answer: {text_of(listed.stderr).strip()}", "")
    images = [image for image in text_of(listed.stdout).split() if "<none>" not in image]
    if name in images or f"{name}:latest" in images:
        return name
    meant = [image for image in images if f"/{image.rpartition(':')[0]}".endswith(f"/{name}")]
    if len(meant) > 1:
        raise Refusal("--container", f"Several images are called {name}.", f"Choose from: {', '.join(meant)}.")
    return meant[0] if meant else name


def last_number(root: Path) -> int:
    return max((int(path.name) for path in root.glob("[0-9]*") if path.name.isdigit()), default=0)


def new_folder(root: Path, is_host: bool, number: Optional[int] = None) -> Path:
    """In a cluster the number is given, so that it means one job on every node."""
    if is_host:
        root.mkdir(mode=0o700, exist_ok=True)
    elif not os.access(str(root), os.W_OK):
        failure = run(as_root("install", "-d", "-m", "700", "-o", str(os.getuid()), str(root)))
        if failure:
            raise Refusal("machine", f"Could not make {root}: {failure}", "")
    for free in [number] if number else itertools.count(last_number(root) + 1):
        with contextlib.suppress(FileExistsError):
            (root / str(free)).mkdir()
            return root / str(free)
    raise Refusal("JOB", f"Another job has just taken the number {number}.", "Run this again.")


def write_folder(folder: Path, record: Dict[str, Any], modules: Dict[str, str], private: Dict[str, Any]) -> None:
    files = {f"gpurig_jobs/{name}.py": modules[name] for name in modules if name in _SUPERVISOR}
    files.update(dict.fromkeys(("gpurig_jobs/__init__.py", "log", "switches", "lock"), ""))
    files["status.json"] = json.dumps({"state": "starting"}).ljust(STATUS_BYTES)
    files["variables"] = json.dumps(private)
    (folder / "variables").touch(mode=0o600)
    # Last, since it makes the folder a job.
    files["job.json"] = json.dumps(record)
    (folder / "gpurig_jobs").mkdir()
    for name, text in files.items():
        with (folder / name).open("wb") as file:
            file.write(text.encode())
            file.flush()
            if record["restart"]:
                os.fsync(file.fileno())


def bucket_folders(prefix: Path) -> List[str]:
    listed = prefix / "buckets/folders"
    return list(filter(None, text_of(listed.read_bytes()).split("\n"))) if listed.exists() else []


def require_no_secret_in(words: List[str], secrets: List[bytes]) -> None:
    for secret in map(bytes.strip, secrets):
        if len(secret) >= SHORTEST_PART and any(secret in raw(word) for word in words):
            fix = "Let the program read it from its environment."
            raise Refusal("COMMAND", "It holds a secret, which `ps` and the list of jobs would show.", fix)


def forget_leftover_variables(root: Path) -> None:
    """A job that was lost with its VM had no chance to."""
    if any(root.glob("*/variables")):
        for job in all_jobs(root):
            if job.summary()["state"] not in ("running", "waiting"):
                job.forget_variables()


def start(root: Path, host_folder: Optional[str], wanted: Dict[str, Any], modules: Dict[str, str]) -> Job:
    prefix = Path(host_folder or "/opt/gpurig")
    if wanted["environment"]:
        require_environment(wanted["environment"], prefix)
    own, buckets = wanted.get("variables", {}), bucket_folders(prefix)
    private = {"session": session_variables(host_folder), "own": own, "secrets": wanted.get("secrets", [])}
    require_no_secret_in([*wanted["command"], wanted["name"]], stack_secrets(prefix))
    forget_leftover_variables(root)
    workdir = working_folder(wanted["workdir"], wanted["project"], wanted["local_home"], bool(host_folder))
    shared = [] if host_folder else list(filter(_is_folder, ("/data", "/scratch")))
    manager = choose_manager(wanted["may_sudo"])
    record: Dict[str, Any] = {
        **{key: wanted[key] for key in ("name", "command", "environment", "has_gpus")},
        **{key: wanted[key] for key in ("then_stop", "saves_scratch", "is_awaited", "tells_through") if key in wanted},
        "format": FORMAT,
        "container": wanted["container"] and image_meant(wanted["container"]),
        "workdir": workdir,
        "shared": sorted({*shared, *buckets, workdir} - {"/"}),
        "mounts": sorted({*mounts_under([*shared, workdir]), *buckets}),
        "env_file": str(prefix / "env.sh"),
        "manager": manager,
        "restart": wanted["restart"] and manager != "detached",
        "started": time.time(),
    }
    if wanted.get("cluster"):
        place = place_of(prefix, {**wanted["cluster"], "number": wanted["number"]})
        record["cluster"] = {**place, "variables": variables_for(place)}
    folder, job = new_folder(root, bool(host_folder), wanted.get("number")), None
    # A host may hold the stacks of several people.
    suffix = "-" + hashlib.sha256(raw(host_folder)).hexdigest()[:8] if host_folder else ""
    try:
        write_folder(folder, {**record, "unit": f"gpurig-job-{folder.name}{suffix}"}, modules, private)
        job = Job(folder)
        Unit(job).start()
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while job.status()["state"] == "starting":
            if time.monotonic() > deadline:
                raise Refusal("machine", "The job did not start.", f"See `journalctl -u {job.record['unit']}` there.")
            time.sleep(0.005)
    except (OSError, Refusal):
        if job:
            Unit(job).remove()
        shutil.rmtree(str(folder), ignore_errors=True)
        raise
    return job
