"""Kills a run that a test started, or a part of it."""

import re
import time
from contextlib import suppress

import psutil

CLOUD = r"rehearsal\.plugins (gcp|aws) "
COMMAND_PROVIDER = r"rehearsal\.plugins command |pulumi-resource-command"
ENGINE = r"^\S*pulumi --non-interactive .*\b(up|refresh)\b"


def wait_for(condition, what, seconds=600):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.05)
    return found


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def command_line(process):
    with suppress(psutil.Error):
        return " ".join(process.cmdline())
    return ""


def family(process):
    with suppress(psutil.NoSuchProcess):
        return [process, *process.children(recursive=True)]
    return []


def members(pid, pattern):
    return [process for process in family(psutil.Process(pid)) if re.search(pattern, command_line(process))]


def cloud_of(pid):
    """The stand-ins and their work. A cloud goes on when its caller is killed."""
    return [process for stand_in in members(pid, CLOUD) for process in family(stand_in)]


def kill(processes):
    """Returns how many were alive."""
    killed = 0
    for process in filter(is_alive, processes):
        # What runs through sudo is beyond a user's reach, as it would be for theirs.
        with suppress(psutil.Error):
            process.kill()
            killed += 1
    return killed


def all_but_the_cloud(pid):
    cloud = cloud_of(pid)
    return [process for process in family(psutil.Process(pid)) if process not in cloud]


def wait_for_the_end(processes):
    wait_for(lambda: not any(map(is_alive, processes)), "processes to end")


def kill_up_while_the_vm_is_made(project):
    """Kills a bare `pulumi up`. Returns the VM, which comes up although nobody is waiting for it."""
    before = project.cloud.ids("instances/")

    def is_being_made():
        assert up.poll() is None, up.communicate()
        return project.cloud.ids("instances/") not in ([], before)

    with project.start(project.cli, "up", "--yes", "--skip-preview") as up:
        wait_for(is_being_made, "the VM")
        cloud = cloud_of(up.pid)
        kill(all_but_the_cloud(up.pid))
    wait_for_the_end(cloud)
    return project.vm
