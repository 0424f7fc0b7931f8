"""Stands in for pulumi-command 1.2, awkward parts included: no reconnect, no partial state, whole output in errors."""

import io
import json
import logging
import os
import secrets
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from gpurig.rehearsal.server import Properties, ProviderError, Resource, StandIn, changed_keys

if TYPE_CHECKING:
    import paramiko

_REMOTE = "command:remote:Command"
_UNSUPPORTED = ("dir", "assetPaths", "archivePaths")


class CommandStandIn(StandIn):
    has_detailed_diff = True

    def diff(self, resource: Resource, old_inputs: Properties, inputs: Properties) -> tuple[list[str], list[str]]:
        changed = changed_keys(old_inputs, inputs)
        return changed, [key for key in changed if key == "triggers"]

    def create(self, resource: Resource, inputs: Properties) -> tuple[str, Properties]:
        return resource.name + secrets.token_hex(4), inputs | self._run(resource, inputs, inputs.get("create"))

    def read(self, resource: Resource, inputs: Properties, outputs: Properties) -> tuple[Properties, Properties]:
        return inputs, outputs

    def preview_update(self, outputs: Properties, inputs: Properties) -> Properties:
        return inputs

    def update(self, resource: Resource, outputs: Properties, inputs: Properties) -> Properties:
        return inputs | self._run(resource, inputs, inputs.get("update", inputs.get("create")))

    def delete(self, resource: Resource, outputs: Properties) -> None:
        self._run(resource, outputs, outputs.get("delete"))

    def invoke(self, token: str, arguments: Properties) -> Properties:
        if token != "command:local:run":
            return super().invoke(token, arguments)
        return arguments | self._run(Resource(token, "", "", lambda line: None), arguments, arguments["command"])

    def _run(self, resource: Resource, inputs: Properties, command: str | None) -> Properties:
        if command is None:
            return {"stdout": "", "stderr": ""}
        if used := [key for key in _UNSUPPORTED if key in inputs]:
            raise ProviderError(f"the stand-in does not implement {', '.join(used)}; install the command plugin")
        if resource.type == _REMOTE and "environment" in inputs:
            raise ProviderError("could not set environment variable: sshd accepts few")
        if inputs.get("logging") == "none":
            resource = replace(resource, status=lambda line: None)
        failure, stdout, stderr = self.execute(resource, inputs, command)
        if failure:
            raise ProviderError(f"{failure}: running {json.dumps(command)}:\n{stdout}{stderr}")
        return {"stdout": stdout.removesuffix("\n"), "stderr": stderr.removesuffix("\n")}

    def execute(self, resource: Resource, inputs: Properties, command: str) -> tuple[str, str, str]:
        """Runs the command, and returns the reason for any failure, its stdout and its stderr."""
        return (_run_remote if resource.type == _REMOTE else _run_local)(resource, inputs, command)


def _relay(resource: Resource, *streams: Iterable[bytes]) -> list[str]:
    def collect(stream: Iterable[bytes]) -> str:
        lines = []
        for line in stream:
            lines.append(line.decode(errors="replace"))
            resource.status(lines[-1].rstrip("\n"))
        return "".join(lines)

    with ThreadPoolExecutor() as pool:
        return list(pool.map(collect, streams))


def _run_local(resource: Resource, inputs: Properties, command: str) -> tuple[str, str, str]:
    arguments = [*inputs.get("interpreter", ["/bin/sh", "-c"]), command]
    environment = os.environ | inputs.get("environment", {})
    with tempfile.TemporaryFile() as stdin:
        stdin.write(inputs.get("stdin", "").encode())
        stdin.seek(0)
        pipe = subprocess.PIPE
        with subprocess.Popen(arguments, env=environment, stdin=stdin, stdout=pipe, stderr=pipe) as process:
            stdout, stderr = _relay(resource, process.stdout or (), process.stderr or ())
    return f"exit status {process.returncode}" if process.returncode else "", stdout, stderr


def _run_remote(resource: Resource, inputs: Properties, command: str) -> tuple[str, str, str]:
    import paramiko

    with _dial_with_retries(resource, inputs["connection"]) as transport:
        try:
            channel = transport.open_session()
            channel.exec_command(command)
        except (OSError, EOFError, paramiko.SSHException):
            raise ProviderError("EOF") from None
        # If sending fails, the exit status or its absence explains why.
        with suppress(OSError, EOFError):
            channel.sendall(inputs.get("stdin", "").encode())
            channel.shutdown_write()
        stdout, stderr = _relay(resource, channel.makefile("rb"), channel.makefile_stderr("rb"))
        status = channel.recv_exit_status()
    if status == -1:
        return "wait: remote command exited without exit status or exit signal", stdout, stderr
    return f"Process exited with status {status}" if status else "", stdout, stderr


def _dial_with_retries(resource: Resource, connection: Properties) -> "paramiko.Transport":
    import paramiko  # imported late, since a preview or an `up` with no changes never connects

    logging.getLogger("paramiko").setLevel(logging.CRITICAL)
    if agent := os.environ.get("SSH_AUTH_SOCK"):
        with socket.socket(socket.AF_UNIX) as probe:
            if probe.connect_ex(agent):
                raise ProviderError(f"dial unix {agent}: connect: no such file or directory")
    if not connection.get("hostKey"):
        raise ProviderError("failed to parse host key: ssh: no key found")
    key = _login_key(connection["privateKey"])
    limit, failures, pause = int(connection.get("dialErrorLimit", 10)), 0, 0.1
    while True:
        try:
            return _dial(connection, key)
        # A wrong host key and a refused login are retried like any other failure.
        except (OSError, EOFError, paramiko.SSHException) as error:
            if failures == limit:
                raise ProviderError(f"after {failures} failed attempts: {error}") from None
        failures += 1
        resource.status(f"Dial {failures}/{limit} failed: retrying")
        time.sleep(pause)
        pause = min(pause * 1.5, 5)


def _login_key(text: str) -> "paramiko.PKey":
    import paramiko

    from gpurig.base.ssh_keys import normal_private_key, public_key_of

    with suppress(ValueError):
        # paramiko reads no PKCS #8, and its classes misread each other's keys.
        key = normal_private_key(text)
        kinds = {"ssh-ed25519": paramiko.Ed25519Key, "ssh-rsa": paramiko.RSAKey}
        kind: type[paramiko.PKey] = kinds.get(public_key_of(key).split()[0], paramiko.ECDSAKey)
        return kind.from_private_key(io.StringIO(key))
    raise ProviderError("ssh: no key found")


def _dial(connection: Properties, key: "paramiko.PKey") -> "paramiko.Transport":
    import paramiko

    address = (connection["host"], int(connection.get("port", 22)))
    link = socket.create_connection(address, timeout=connection.get("perDialTimeout", 15))
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # Go enables keepalives by default, which is how the real plugin notices that a machine lost power.
    link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name in ("TCP_KEEPIDLE", "TCP_KEEPINTVL"):
        if hasattr(socket, name):
            link.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), 15)
    transport = paramiko.Transport(link)
    try:
        kind, blob = connection["hostKey"].split()[:2]
        transport.get_security_options().key_types = [kind]
        transport.start_client()
        if transport.get_remote_server_key().get_base64() != blob:
            raise paramiko.SSHException("ssh: handshake failed: ssh: host key mismatch")
        transport.auth_publickey(connection.get("user", "root"), key)
    except BaseException:
        transport.close()
        raise
    return transport
