"""Secrets are planted by every route, and each program that gets them prints them. None may show anywhere."""

import hashlib
import subprocess
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import yaml
from support.jobs import until
from support.project import STACK

from gpurig.sandbox import baked
from gpurig.sandbox.host import as_root

pytestmark = [pytest.mark.engine, pytest.mark.guest, pytest.mark.slow]
MARK = "pl4nted"
# Written so that the search's own arguments do not match.
PATTERN = "pl4nte[d]"
IN_STACK = {
    "secrets.A": "A",
    "secrets.LINES": "LINES",
    "env.B": "B",
    "steps.mine.env.C": "C",
    "services.web.env.D": "D",
}
# Prints each value, and the checksum of all, which proves that they arrived.
SHOW = "printenv {0}; printenv {0} >&2; printenv {0} | sha256sum"
OF_STEP, OF_SERVICE, OF_JOB = "A LINES B C", "A LINES B D", "A LINES B E F_KEY G_TOKEN H_TOKEN"
# The files that hand secrets over: the stack's, a service's own, and those of a job that may yet restart.
PRIVATE = ("/opt/gpurig/secrets/", "/variables", "/services/web/secret.")


def value_of(name):
    return f"{MARK}-first-line\n{MARK} 'second' \"$line\"" if name == "LINES" else f"{MARK}-value-{name}"


def checksum(names):
    return hashlib.sha256("".join(value_of(name) + "\n" for name in names.split()).encode()).hexdigest()


def files_with_secrets(*folders):
    found = subprocess.run(as_root(["grep", "-rlsaD", "skip", PATTERN, *map(str, folders)]), capture_output=True)
    return found.stdout.decode().split()


@contextmanager
def watching_ps():
    """Yields the command lines with a secret that are seen on this computer, which include those of its guests."""
    seen, is_done = set(), threading.Event()

    def watch():
        while not is_done.wait(0.02):
            for file in Path("/proc").glob("[0-9]*/cmdline"):
                with suppress(OSError):
                    if MARK.encode() in (line := file.read_bytes()):
                        seen.add(line)

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield seen
    finally:
        is_done.set()
        watcher.join()


def test_no_secret_shows_in_state_previews_output_records_ps_the_journal_or_an_image(project, new_home, tmp_path):
    shown = []

    def gpurig(*arguments):
        with project.start(*project.command, *arguments) as process:
            shown.append("".join(process.communicate()))
        assert process.returncode == 0, shown[-1]
        return shown[-1]

    project.with_environment()
    serve = f"{SHOW.format(OF_SERVICE)}; exec python3 -m http.server --bind 127.0.0.1 8000"
    project.set(
        f"steps.mine.run={SHOW.format(OF_STEP)} | tee ~/sum", f"services.web.run={serve}", "services.web.port=8000"
    )
    for key, name in IN_STACK.items():
        project.pulumi("config", "set", "--secret", "--path", f"gpurig:{key}", value_of(name))
    document = yaml.safe_load(project.stack_file.read_text())
    own = {key: document["config"][f"gpurig:{key}"] for key in ("secrets", "env", "steps", "services")}
    own |= {"machine": {"cloud": "sandbox", "backend": "nspawn"}, "software": {"driver": "preinstalled"}}
    box = document | {"config": {f"gpurig:{key}": section for key, section in own.items()}}
    (project.folder / "stacks/Pulumi.box.yaml").write_text(yaml.safe_dump(box))
    (tmp_path / "vars").write_text(f"F_KEY={value_of('F_KEY')}\n")
    project.environment["E"] = value_of("E")
    routes = ("--no-sync", "--secret=E", f"--env-file={tmp_path}/vars", f"--var=G_TOKEN={value_of('G_TOKEN')}")
    job = ("--", "env", f"H_TOKEN={value_of('H_TOKEN')}", "sh", "-c")

    try:
        with watching_ps() as in_ps:
            shown += [project.pulumi("preview", flag) for flag in ("--diff", "--json")]
            shown += [project.up(), project.pulumi("stack", "export"), project.pulumi("stack", "output", "--json")]
            gpurig("down", STACK, "--yes", "--delete-data")
            for command in (("plan",), ("plan", "--json"), ("up", "--yes", "--verbose"), ("up", "--yes", "--json")):
                gpurig(*command, "box")
            gpurig("diff", "box", "--base", str(project.stack_file))
            assert checksum(OF_STEP) in gpurig("ssh", "box", "--", "cat sum")
            assert checksum(OF_SERVICE) in gpurig("logs", "box", "web", "--no-follow")
            assert checksum(OF_JOB) in gpurig("run", "box", *routes, *job, SHOW.format(OF_JOB))
            gpurig("run", "box", "--detach", "--restart", *routes, *job, f"{SHOW.format(OF_JOB)}; sleep 600")
            until(lambda: checksum(OF_JOB) in gpurig("logs", "box", "--no-follow"))
            for command in ("jobs", "status"):
                assert "running" in gpurig(command, "box") + gpurig(command, "box", "--json")
            assert "gpurig job 2" in gpurig("ssh", "box", "--", "sudo journalctl -o verbose; systemctl show 'gpurig*'")
            search = f"sudo grep -rlsaD skip '{PATTERN}' /etc /opt /var /run /tmp /home /root /data"
            held = gpurig("ssh", "box", "--", f"{search} | xargs sudo stat -c '%a %U %n'").splitlines()
            assert held and all(line.startswith("600 gpurig ") and any(map(line.count, PRIVATE)) for line in held), held
            gpurig("cancel", "box")
            assert "/jobs/" not in gpurig("ssh", "box", "--", search)
            gpurig("bake", "box", "--name", "first")
        # The caller typed these two as arguments.
        assert [line for line in in_ps if b"\0gpurig\0run\0" not in line] == []
        assert [line for text in shown for line in text.splitlines() if MARK in line] == []
        assert (baked.root_of("first") / "etc/passwd").exists()
        here = [path for path in new_home.iterdir() if path.name not in ("guests", "disks", "images")]
        assert files_with_secrets(*here, project.folder, *new_home.glob("guests/*/*.log")) == []
    finally:
        gpurig("down", "box", "--yes", "--delete-data")
