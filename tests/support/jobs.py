"""The job commands against a guest, with a made-up state in place of Pulumi's."""

import json
import time

from typer.testing import CliRunner

from gpurig.cli.app import app
from gpurig.plan.payload import build_payloads
from gpurig.state import State


def state_with(access, steps):
    commands = [
        {"urn": name, "type": "command:remote:Command", "inputs": {"stdin": payload.stdin}}
        for name, payload in build_payloads(steps).items()
    ]
    machine = {"urn": "machine", "type": "gpurig:test:Machine", "outputs": {"access": access}}
    return State({"resources": [machine, *commands]})


def gpurig(command, *arguments, stack="sandbox"):
    # The made-up state has no project to copy, and no stack to update.
    arguments = ("--no-sync", *arguments) if command == "run" else arguments
    return CliRunner().invoke(app, [command, stack, *arguments], catch_exceptions=False)


def reply(command, *arguments, stack="sandbox"):
    return json.loads(gpurig(command, "--json", *arguments, stack=stack).stdout)


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)


def job_request(command, name):
    return {"command": command, "name": name, "restart": False} | dict.fromkeys(["workdir", "environment", "container"])
