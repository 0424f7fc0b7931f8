"""Makes an image of a running machine. Only ever a copy is scrubbed, so no failure can cost the machine its keys."""

import json
import shlex
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pulumi import automation

from gpurig.base import paths
from gpurig.base.problems import refuse
from gpurig.engine import bake_helper
from gpurig.engine.calls import Say
from gpurig.engine.throwaway import unencrypted_provider_config
from gpurig.engine.workspace import open_stack
from gpurig.plan.payload import COMMAND
from gpurig.planner.baking import LIMIT_HOURS, Contents, Image, ran_since_verify, require_bakeable
from gpurig.remote.ssh import UNREACHABLE, ssh_command
from gpurig.sandbox import baked
from gpurig.state import State
from gpurig.state.nodes import access_to, chosen_nodes
from gpurig.state.target import Kind, Target, own_state

_MARK = "held: "


def bake(target: Target, name: str, say: Say, rank: int = 0, allowed: Sequence[str] = ()) -> tuple[Image, Contents]:
    """Raises ConnectionError where the machine cannot be reached."""
    whole, config = _stack(target)
    [node] = chosen_nodes(target, whole, rank)
    state, contents = node.state, Contents.of(node.state.jobs)._replace(allowed=tuple(allowed))
    if len(whole.nodes) > 1:
        say(f"Baking node {rank}, without its place in this cluster. The image serves for every node of a new one.")
    with ssh_command(access_to(target, node), terminal=False) as ssh, _held(ssh, contents.builds) as found:
        require_bakeable(target.name, contents, found)
        if later := ran_since_verify(found):
            say(f"Verifying again, since these steps ran after the last time: {', '.join(later)}.")
            _verify_again(ssh, state)
        if target.kind == Kind.SANDBOX:
            say("Copying the guest, and removing keys and data from the copy.")
            return baked.bake(target.name, name, ssh, contents.for_scrub), contents
        bake_helper.clean_up(target, config, say)
        say("A small helper VM removes keys and data from a snapshot's copy, and is then deleted.")
        return bake_helper.bake(target, state, config, name, contents, say), contents


def clean_up(target: Target, say: Say) -> bool:
    """Returns whether a killed bake had left anything."""
    if target.kind == Kind.SANDBOX:
        return baked.discard_draft(target.name)
    return bake_helper.clean_up(target, _stack(target)[1], say)


def _stack(target: Target) -> tuple[State, automation.ConfigMap]:
    with open_stack(target) as stack:
        if not stack:
            return State({}), unencrypted_provider_config(target)
        return own_state(target, State.of(stack)), {} if target.kind == Kind.SANDBOX else stack.get_all_config()


def _verify_again(ssh: Sequence[str], state: State) -> None:
    job = json.dumps(state.jobs[state.steps["verify"][0]])
    done = subprocess.run(
        [*ssh, COMMAND], input=job, capture_output=True, encoding="utf-8", errors="replace", check=False
    )
    if done.returncode == UNREACHABLE:
        raise ConnectionError(done.stderr)
    if done.returncode != 0:
        raise refuse("step verify", f"The machine no longer passes:\n{done.stdout}{done.stderr}", "No image was made.")


@contextmanager
def _held(ssh: Sequence[str], builds: Sequence[str]) -> Iterator[dict[str, Any]]:
    """What the machine says of itself. Meanwhile neither idle stop nor a second bake touches it."""
    program = (paths.BOOTSTRAP / "bake/hold.py").read_text(encoding="utf-8")
    command = [*ssh, shlex.join(["sudo", "-n", "python3", "-c", program, str(LIMIT_HOURS * 3600), *builds])]
    with (
        tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as errors,
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors, encoding="utf-8", errors="replace"
        ) as holder,
    ):
        assert holder.stdout
        # A login script may print too.
        if line := next((line for line in holder.stdout if line.startswith(_MARK)), None):
            yield json.loads(line.removeprefix(_MARK))
            return
        status = holder.wait()
        errors.seek(0)
        reason = errors.read().strip()[-500:]
        if status == UNREACHABLE:
            raise ConnectionError(reason)
        raise refuse("bake", f"The machine cannot be baked now: {reason}", "")
