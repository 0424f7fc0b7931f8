"""Serves a world's providers and its ssh from the test's own process, which so sees every call and every login."""

import functools
import os
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from gpurig.base.ssh_keys import public_key_of
from gpurig.rehearsal import aws, gcp_guests
from gpurig.rehearsal.aws import AwsStandIn
from gpurig.rehearsal.command import CommandStandIn
from gpurig.rehearsal.gcp import GcpStandIn
from gpurig.rehearsal.server import listening
from gpurig.remote.ssh import UNREACHABLE
from support.world.machines import guest_at
from support.world.request import Request, listen

_version = functools.cache(version)


class Call(NamedTuple):
    # create, read, update, delete, invoke or login.
    operation: str
    # Of a resource, or a function's token. Of a login, the command.
    type: str
    # Empty for what does not exist yet. Of a login, the VM's.
    id: str = ""
    # The GCP project or AWS profile that the provider was given.
    account: str = ""

    def __str__(self):
        return f"{self.operation} {self.type}"


class _Commands(CommandStandIn):
    def __init__(self, clouds, request):
        self.clouds, self.request = clouds, request

    def execute(self, resource, inputs, command):
        stdin = inputs.get("stdin", "")
        if connection := inputs.get("connection"):
            try:
                return "", self.clouds.log_in(connection["host"], connection["privateKey"], command, stdin), ""
            except ConnectionError as error:
                return f"after {connection.get('dialErrorLimit', 10):.0f} failed attempts: {error}", "", ""
        interpreter = inputs.get("interpreter", ["/bin/sh", "-c"])
        if interpreter[0] == "ssh-keyscan":
            guest = guest_at(self.clouds.cloud, command)
            return ("", f"{command} {guest.host_key}\n", "") if guest else ("exit status 1", "", "")
        where = {"cwd": self.request.folder, "env": self.request.environment | inputs.get("environment", {})}
        done = subprocess.run([*interpreter, command], input=stdin, capture_output=True, text=True, **where)
        return f"exit status {done.returncode}" if done.returncode else "", done.stdout, done.stderr


class Clouds:
    def __init__(self, cloud):
        self.cloud = cloud
        # Is given each Call before it takes effect.
        self.watch = lambda call: None
        self._serving = []

    @contextmanager
    def open(self, address):
        with (
            listen(address) as door,
            # One needs a guest's root, and the other would write 32 MB for each volume.
            mock.patch.object(gcp_guests, "_switch_login"),
            mock.patch.object(aws, "_NOISE_BYTES", 0),
        ):
            doorman = threading.Thread(target=self._let_in, args=[door], daemon=True)
            doorman.start()
            try:
                yield
            finally:
                door.shutdown(socket.SHUT_RDWR)
                doorman.join()
                Path(address).unlink()

    def are_at_rest(self, seconds):
        """Waits for the work that goes on after its caller was killed."""
        for thread in list(self._serving):
            thread.join(seconds)
            if thread.is_alive():
                return False
            self._serving.remove(thread)
        return True

    def log_in(self, address, private_key, command, stdin):
        if not (guest := guest_at(self.cloud, address)):
            raise ConnectionError(f"connect to host {address}: Connection refused")
        if public_key_of(private_key).split()[1] not in guest.description.public_key:
            raise ConnectionError("Permission denied (publickey).")
        self.watch(Call("login", command, guest.folder.stem.replace("+", "/")))
        return guest.answer(command, stdin)

    def _let_in(self, door):
        with suppress(OSError):
            while True:
                thread = threading.Thread(target=self._serve, args=[door.accept()[0]], daemon=True)
                thread.start()
                self._serving.append(thread)

    def _serve(self, link):
        with link, suppress(BrokenPipeError, ConnectionResetError):
            if not (request := Request.read(link)):
                return
            try:
                name = Path(request.arguments[0]).name.removeprefix("pulumi-resource-")
                if name == "ssh":
                    link.send(b"%d" % self._ssh(request))
                else:
                    self._provide(name, request, link)
            finally:
                for stream in request.streams:
                    os.close(stream)

    def _ssh(self, request):
        address, *command = request.arguments[request.arguments.index("--") + 1 :]
        [key] = [word.split('"')[1] for word in request.arguments if word.startswith("-oIdentityFile=")]
        stdin = b"".join(iter(lambda: os.read(request.streams[0], 1 << 16), b"")).decode()
        try:
            answer = self.log_in(address, Path(key).read_text(), " ".join(command), stdin)
        except ConnectionError as error:
            os.write(request.streams[2], f"ssh: {error}\n".encode())
            return UNREACHABLE
        os.write(request.streams[1], answer.encode())
        return 0

    def _provide(self, name, request, link):
        make = {"gcp": GcpStandIn, "aws": AwsStandIn}.get(name)
        stand_in = make(self.cloud) if make else _Commands(self, request)
        for operation in ("create", "read", "update", "delete", "invoke"):
            setattr(stand_in, operation, self._watched(stand_in, operation))
        with listening(stand_in, _version(f"pulumi-{name}"), request.arguments[-1]) as port:
            # Until the engine ends the client, or is killed with it.
            with suppress(OSError):
                os.write(request.streams[1], b"%d\n" % port)
                link.recv(1)
            while request.streams:
                os.close(request.streams.pop())

    def _watched(self, stand_in, operation):
        do = getattr(stand_in, operation)

        def watched(subject, *rest):
            account = stand_in.config.get("project") or stand_in.config.get("profile") or ""
            what = (subject, "") if operation == "invoke" else (subject.type, subject.id)
            self.watch(Call(operation, *what, account))
            return do(subject, *rest)

        return watched
