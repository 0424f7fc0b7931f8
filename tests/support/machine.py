"""A guest on which tests run single steps through the real runner, without Pulumi."""

import subprocess
import time
from contextlib import contextmanager
from dataclasses import replace

from gpurig.base import paths, ssh_keys
from gpurig.plan import LOGIN_USER
from gpurig.plan.payload import COMMAND, build_payloads
from gpurig.sandbox.guest import Description, Guest, free_port, grow_disk
from support.needs import need_sandbox
from support.ssh import ssh_command


class Machine:
    def __init__(self, guest, ssh):
        self.guest = guest
        self.ssh = ssh

    def attempt(self, command, stdin=""):
        # Merged in the guest, because SSH keeps no order between the two streams.
        merged = [*self.ssh, f"exec 2>&1; {command}"]
        return subprocess.run(
            merged, input=stdin, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
        )

    def run(self, command, stdin=""):
        """As the login user, who has sudo. Returns the output, and fails the test on an error."""
        done = self.attempt(command, stdin)
        assert done.returncode == 0, f"{command}\n{done.stdout}"
        return done.stdout.strip()

    def copy(self, folder, destination):
        archive = subprocess.run(["tar", "-cC", folder, "."], capture_output=True, check=True).stdout
        subprocess.run([*self.ssh, f"mkdir -p {destination} && tar -xC {destination}"], input=archive, check=True)

    def serve(self, folder, port):
        """Serve a folder of the guest on the guest's own loopback, and return its address."""
        self.run(f"sudo systemd-run --quiet python3 -m http.server --bind 127.0.0.1 --directory {folder} {port}")
        self.run(f"for _ in $(seq 100); do (: </dev/tcp/127.0.0.1/{port}) 2>/dev/null && exit; sleep 0.1; done; false")
        return f"http://127.0.0.1:{port}"

    def attempt_step(self, plan, name, **parameters):
        if name == "prepare":
            # It waits until the data disk has the planned size.
            parameters = {"DATA_GB": "1"} | parameters
        steps = [replace(s, parameters={**s.parameters, **parameters}) if s.name == name else s for s in plan.steps]
        return self.attempt(COMMAND, build_payloads(steps)[name].stdin)

    def step(self, plan, name, **parameters):
        done = self.attempt_step(plan, name, **parameters)
        assert done.returncode == 0, done.stdout
        return done.stdout

    def prepare(self, plan):
        """The real `prepare` and the build tools, without the driver's packages."""
        return self.step(plan, "prepare") + self.step(plan, "system_packages", SOURCE="")


@contextmanager
def booted(name, runtime="nspawn", system="debian-12"):
    need_sandbox(runtime)
    key, guest, disk = ssh_keys.new_private_key(), Guest(paths.home() / "guests" / name), paths.home() / f"{name}.img"
    grow_disk(disk, 1)
    wanted = Description(
        runtime=runtime,
        system=system,
        port=free_port(),
        user=LOGIN_USER,
        public_key=ssh_keys.public_key_of(key),
        boot_gb=25,
        mtu=1500,
        data_disk=disk,
    )
    try:
        guest.create(wanted)
        guest.start()
        access = vars(wanted) | {"private_key": key, "host_key": guest.host_key}
        with ssh_command(access) as ssh:
            machine = Machine(guest, ssh)
            wait_for_login(machine)
            yield machine
    finally:
        guest.remove()
        disk.unlink()


def wait_for_login(machine):
    for _ in range(200):
        if machine.attempt("true").returncode == 0:
            return
        time.sleep(0.5)
    raise AssertionError("the guest does not let us in")
