"""Makes an image of a running machine. Only a copy is scrubbed, so no failure can cost the machine its keys."""

import json
import shlex
import subprocess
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
from gpurig.remote.ssh import UNREACHABLE, Connection
from gpurig.sandbox import baked
from gpurig.state import State
from gpurig.state.nodes import access_to, chosen_nodes
from gpurig.state.target import Kind, Target, own_state

_MARK = b"held: "


def bake(target: Target, name: str, say: Say, rank: int = 0, allowed: Sequence[str] = ()) -> tuple[Image, Contents]:
    """Returns the new image and its contents. Raises ConnectionError if the machine cannot be reached."""
    whole, config = _state_and_config(target)
    [node] = chosen_nodes(target, whole, rank)
    state, contents = node.state, Contents.of(node.state.jobs)._replace(allowed=tuple(allowed))
    if len(whole.nodes) > 1:
        say(f"Baking node {rank}, without its cluster settings. The image works for every node of a new cluster.")
    with _holding(connection := Connection(access_to(target, node)), contents.builds) as found:
        require_bakeable(target.name, contents, found)
        if later := ran_since_verify(found):
            say(f"Verifying again, since these steps ran after the last time: {', '.join(later)}.")
            _verify_again(connection, state)
        if target.kind == Kind.SANDBOX:
            say("Copying the guest, and removing keys and data from the copy.")
            return _bake_guest(target.name, name, connection, contents.for_scrub), contents
        bake_helper.clean_up(target, config, say)
        say("A small helper VM removes keys and data from a snapshot's copy, and is then deleted.")
        return bake_helper.bake(target, state, config, name, contents, say), contents


def clean_up(target: Target, say: Say) -> bool:
    """Deletes what a killed bake has left, and returns whether there was anything."""
    if target.kind == Kind.SANDBOX:
        return baked.discard_draft(target.name)
    return bake_helper.clean_up(target, _state_and_config(target)[1], say)


def _bake_guest(stack: str, name: str, connection: Connection, steps: str) -> Image:
    """Makes an image of a sandbox guest. The image gets its name only once it is complete and scrubbed."""
    image, draft = baked.folder_of(name), baked.draft_of(stack)
    if image.exists():
        fix = f"Choose another name, or delete {image}."
        raise refuse("conflict", "--name", f"There is an image {name} already.", fix)
    image.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    try:
        with connection.stream(baked.PACK, b"") as pack:
            command = baked.root_command("unpack", str(draft), steps)
            unpack = subprocess.run(command, stdin=pack.stdout, stderr=pack.stderr, check=False)
            packed = pack.finish()
        if unpack.returncode != 0 or packed.returncode not in (0, baked.CHANGED_WHILE_READ):
            message = f"No image was made: {packed.stderr[-1000:].strip()}."
            raise refuse("local-error", stack, message, "The guest is unchanged.")
        draft.rename(image)
    finally:
        baked.discard_draft(stack)
    return Image(name, f"sudo rm -rf {shlex.quote(str(image))}")


def _state_and_config(target: Target) -> tuple[State, automation.ConfigMap]:
    with open_stack(target) as stack:
        if not stack:
            return State({}), unencrypted_provider_config(target)
        return own_state(target, State.of(stack)), {} if target.kind == Kind.SANDBOX else stack.get_all_config()


def _verify_again(connection: Connection, state: State) -> None:
    done = connection.run(COMMAND, json.dumps(state.commands["verify"].job))
    if done.returncode == UNREACHABLE:
        raise ConnectionError(done.stderr)
    if done.returncode != 0:
        message = f"The machine no longer passes:\n{done.stdout}{done.stderr}"
        raise refuse("step-failed", "step verify", message, "No image was made.")


@contextmanager
def _holding(connection: Connection, builds: Sequence[str]) -> Iterator[dict[str, Any]]:
    """Yields the machine's report on itself. Meanwhile, neither idle stop nor a second bake touches the machine."""
    program = (paths.BOOTSTRAP / "bake/hold.py").read_text(encoding="utf-8")
    command = shlex.join(["sudo", "-n", "python3", "-c", program, str(LIMIT_HOURS * 3600), *builds])
    with connection.stream(command) as holder:
        # A login script may print too.
        if line := next((line for line in holder.stdout if line.startswith(_MARK)), None):
            yield json.loads(line.removeprefix(_MARK))
            return
        done = holder.finish()
    reason = done.stderr.strip()[-500:]
    if done.returncode == UNREACHABLE:
        raise ConnectionError(reason)
    raise refuse("machine-error", "bake", f"The machine cannot be baked now: {reason}")
