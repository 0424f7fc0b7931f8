"""`gpurig tunnel`: forwards the machine's ports to this computer."""

import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from subprocess import Popen
from typing import Annotated

import typer

from gpurig.base.problems import Problem, Refused
from gpurig.cli.options import AsJson, Overrides, Rehearsal, StackOrMachine, WhichNode
from gpurig.cli.output.report import Report, reporting
from gpurig.cli.running import access_of, ssh_errors, unreachable_problem
from gpurig.cli.targets import target_of
from gpurig.engine.reading import daily_state
from gpurig.machine import tunnel as ports
from gpurig.machine.services import ports_of
from gpurig.machine.tunnel import IFRAMES, LOOPBACK, RAY, WORKBENCH, Forward
from gpurig.state.target import Target

_WHAT_HELP = (
    "A service, jupyter, livebook, tensorboard, ray, PORT or LOCAL:REMOTE. "
    "Default: the stack's services, or else jupyter, livebook and tensorboard."
)


def tunnel(
    stack: StackOrMachine,
    what: Annotated[list[str] | None, typer.Argument(metavar="[WHAT]...", help=_WHAT_HELP)] = None,
    overrides: Overrides = None,
    rehearsal: Rehearsal = False,
    as_json: AsJson = False,
    node: WhichNode = 0,
) -> None:
    """Forward a service, Jupyter, Livebook, TensorBoard, Ray's dashboard or any port to this computer, until Ctrl-C."""
    with ExitStack() as cleanup:
        # The report ends here, because a script needs the JSON while the tunnel is open.
        with reporting(as_json, tunnels=[]) as report:
            target = target_of(stack, overrides, rehearsal, report)
            # A cluster's services run on its head.
            wanted = _forwards(what or [], {} if node else _service_ports(target))
            process = start(target, wanted, report, cleanup, node)
        with reporting(as_json=False):
            sys.stdout.flush()
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            with suppress(KeyboardInterrupt):
                process.wait()
                raise Refused([unreachable_problem(target, "The connection has ended.")])


def _service_ports(target: Target) -> dict[str, int]:
    """Returns the ports of the deployed services, and of any others that the stack file names."""
    if not (target.component or target.file.config.get("gpurig:services")):
        return {}
    named = {}
    with suppress(Refused):
        named = {name: service.port for name, service in target.file.spec.services.items()}
    return named | ports_of(daily_state(target))


def _forwards(typed: Sequence[str], services: Mapping[str, int]) -> list[Forward]:
    try:
        return [ports.parse_forward(word, services) for word in typed or services]
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="WHAT") from None


def start(
    target: Target, wanted: Sequence[Forward], report: Report, cleanup: ExitStack, node: int = 0
) -> "Popen[bytes]":
    forwards = ports.with_free_ports(wanted or list(WORKBENCH.values()), reserved=_iframe_port(wanted))
    hidden = []
    if _iframe_port(wanted) and all(forward.local != IFRAMES.local for forward in forwards):
        if ports.is_free(IFRAMES.local):
            hidden.append(IFRAMES)
        else:
            message = "This port is in use here, so Livebook's smart cells and charts will not load."
            fix = "Stop the program that uses it, and open the tunnel again."
            report.note([Problem("warning", "conflict", str(IFRAMES.local), message, fix)])
    with ssh_errors(target, access := access_of(target, node), node or None):
        process, listening = cleanup.enter_context(ports.open_tunnel(access, [*forwards, *hidden]))
    _describe(target, forwards, listening, report, bool(wanted), node)
    report.say("Ctrl-C closes the tunnel.")
    return process


def _iframe_port(wanted: Sequence[Forward]) -> list[int]:
    """Returns the port to reserve for Livebook's iframes, unless a forward asks for that port."""
    has_livebook = not wanted or any(forward.name == "livebook" for forward in wanted)
    return [IFRAMES.local] if has_livebook and all(forward.local != IFRAMES.local for forward in wanted) else []


def _describe(
    target: Target, forwards: list[Forward], listening: Mapping[int, list[str]], report: Report, severe: bool, node: int
) -> None:
    # sshd always listens, so an empty table means that the ports could not be read.
    states = [forward.remote in listening if listening else None for forward in forwards]
    report.fields["tunnels"] = [
        {"name": forward.name, "local": forward.local, "remote": forward.remote, "url": forward.url, "listening": state}
        for forward, state in zip(forwards, states, strict=True)
    ]
    where = f"node {node}" if node else "the machine"
    report.table([forward.name, forward.url, f"port {forward.remote} of {where}"] for forward in forwards)
    for forward, state in zip(forwards, states, strict=True):
        if forward.name == RAY.name and state and not forward.is_service:
            command = f"gpurig ssh {target.arguments} -- 'cat $RAY_AUTH_TOKEN_PATH'"
            report.say(f"Ray asks for its token. To see it: {command}")
        if state is False:
            message, fix = "Nothing listens there yet.", _how_to_start(target, forward, node)
            report.note([Problem("warning" if severe else "info", "not-found", forward.name, message, fix)])
        elif forward.is_service:
            continue
        elif exposed := [address for address in listening.get(forward.remote, []) if not ports.is_loopback(address)]:
            message = f"It listens on {exposed[0]}, so only a firewall keeps others out."
            report.note([Problem("warning", "insecure", forward.name, message, f"Start it on {LOOPBACK}.")])


def _how_to_start(target: Target, forward: Forward, node: int) -> str:
    if forward.is_service:
        return f"`gpurig status {target.arguments}` shows whether it is still starting; the tunnel stays open."
    if forward.name == RAY.name:
        return "Ray's dashboard is on a cluster's head, node 0; `systemctl status 'gpurig-ray*'` there shows its state."
    if not forward.start:
        return f"Start your server on {LOOPBACK}; the tunnel stays open."
    # Without --node, a cluster would start one on every node.
    is_cluster = node or target.file.machine_value("nodes") not in (None, 1) or target.file.machine_value("hosts")
    option = f" --node {node}" if is_cluster else ""
    return f"In another terminal, run `gpurig run {target.arguments}{option} -- {forward.start}`."
