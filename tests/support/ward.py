"""A sandbox stack's guest, for the doctor to examine."""

import json

from gpurig.cli.running import access_of
from gpurig.config import stackfile
from gpurig.state.target import Target
from support.machine import Machine

# Every path with its size and the time of its last change, but for logs and what the kernel and systemd keep.
_SNAPSHOT = r"""
find / /data /tmp -xdev \( -path /var/log -o -path /proc -o -path /sys -o -path /run -o -path /dev \) -prune \
  -o -printf '%p %s %C@\n'
ip -o link
"""
FOREIGN_NVCC = r"""
mkdir -p /usr/local/cuda-11.8/bin
printf '#!/bin/sh\necho "Cuda compilation tools, release 11.8, V11.8.89"\n' >/usr/local/cuda-11.8/bin/nvcc
chmod +x /usr/local/cuda-11.8/bin/nvcc
"""


class Ward(Machine):
    """`guest` in the ssh config of the project's own home reaches it."""

    def __init__(self, project, stack):
        self.project, self.stack = project, stack
        access, ssh = access_of(Target.of(stackfile.load(stack))), project.folder / "home" / ".ssh"
        ssh.mkdir(parents=True)
        (ssh / "key").touch(mode=0o600)
        (ssh / "key").write_text(access.private_key)
        (ssh / "known_hosts").write_text(f"[{access.address}]:{access.port} {access.host_key}\n")
        (ssh / "config").write_text(
            f"Host guest\n  HostName {access.address}\n  Port {access.port}\n  User {access.user}\n"
            f"  IdentityFile {ssh}/key\n  UserKnownHostsFile {ssh}/known_hosts\n"
        )
        project.environment |= {"HOME": str(ssh.parent)}
        super().__init__(None, ["ssh", "-F", str(ssh / "config"), "guest"])

    def as_root(self, script):
        return self.run('sudo sh -ec "$(cat)"', script)

    def snapshot(self):
        return set(self.as_root(_SNAPSHOT).splitlines())

    def doctor(self, *arguments, fails=False):
        subject = () if "--host" in arguments else (self.stack,)
        return json.loads(self.project.gpurig("doctor", *subject, "--json", *arguments, fails=fails))


def causes(answer):
    return {finding["cause"] for finding in answer["findings"] if finding["severity"] != "info"}


def finding(answer, cause):
    return next(found for found in answer["findings"] if found["cause"] == cause)
