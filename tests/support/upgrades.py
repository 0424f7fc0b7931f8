"""A guest with stand-in kernels and drivers, and `gpurig upgrade` against it without Pulumi."""

import json
import shlex
import time

from gpurig.base.problems import Refused
from gpurig.cli.output.report import Report
from gpurig.cli.upgrade import Upgrade, UpgradeOptions
from gpurig.machine.upgrade import Machine
from gpurig.plan.payload import COMMAND, build_payloads
from gpurig.remote.ssh import Access
from gpurig.state import SentStep
from support.nvidia import FOLDER, Downloads

# Unlike a transient unit, this one outlasts a reboot.
SERVE = f"""
cat >/etc/systemd/system/downloads.service <<UNIT
[Unit]
Before=ssh.service
[Service]
ExecStart=python3 -m http.server --bind 127.0.0.1 --directory {FOLDER}/public 8000
[Install]
WantedBy=multi-user.target
UNIT
systemctl enable downloads.service
"""
VERIFY = """
source lib/common.sh
read -r version _ kernel <"$STATE/driver-module"
[[ $(modinfo -k "$kernel" -F version nvidia) == "$version" ]] || fail "module $version for $kernel is gone"
[[ ! -e /etc/distrust-$version ]] || fail "the CUDA probe failed"
echo "check|passed|driver-module|$version for $kernel" | python3 tools/report.py >result.json
"""
SNAPSHOT = r"""
dpkg-query --show --showformat '${db:Status-Status} ${Package} ${Version}\n' | grep -v '^not-inst\|dpkg-repack'
apt-mark showhold; dkms status; ls /boot /lib/modules /usr/src /etc/systemd/system/multi-user.target.wants
find /lib/modules/*/updates -type f -exec cksum {} + | sort
cat /var/lib/gpurig/driver-module /var/lib/gpurig/driver-packages 2>/dev/null || true
"""


def with_stand_in_kernel(machine, number, also=""):
    """Leaves apt with only loopback to read, which is what makes these tests quick."""
    install = "sudo apt-get install --yes --no-install-recommends dkms dpkg-repack curl"
    machine.run(f"sudo apt-get update && {install} {also}")
    downloads = Downloads(machine)
    downloads.publish_kernel(number)
    machine.run("sudo sh -e", SERVE)
    machine.run("sudo mv /etc/apt/sources.list /etc/apt/debian.list")
    machine.run("sudo tee /etc/apt/sources.list", f"deb [trusted=yes] {downloads.url}/kernels/ ./\n")
    machine.run(
        "sudo apt-get update && sudo apt-get install --yes linux-image-cloud-amd64 "
        f"linux-headers-6.1.0-{number}-cloud-amd64 && sudo apt-mark hold linux-image-cloud-amd64"
    )
    return downloads


class Rig:
    def __init__(self, machine, plan, **driver_parameters):
        self.machine, self.lines = machine, []
        payloads = build_payloads(plan.steps)
        driver, verify = (json.loads(payloads[name].stdin) for name in ("driver", "verify"))
        driver["parameters"] |= driver_parameters
        verify["files"][verify["script"]] = VERIFY
        self.remote = Machine(access_of(machine), SentStep(COMMAND, driver), SentStep(COMMAND, verify), True, self.say)

    def say(self, line):
        print(line)
        self.lines.append(line)

    def upgrade(self, **wish):
        """The command's JSON fields, with `error` and `code` for its refusal."""
        report = Report(False, outcome=None)
        report.say, self.lines = self.say, []
        try:
            Upgrade(self.remote, report, UpgradeOptions(**wish), "test").run()
        except Refused as refused:
            self.say(str(refused))
            return report.fields | {"error": str(refused), "code": refused.problems[0].code}
        return report.fields | {"error": None, "warnings": [problem.message for problem in report.problems]}

    def build(self):
        new = self.remote.act("look")["new"]
        return self.remote.act("build", SHOWN=f"{new['kernel']} {new['driver']}")

    def snapshot(self):
        return self.machine.run("sudo sh", SNAPSHOT).splitlines()

    def boot_id(self):
        return self.machine.run("cat /proc/sys/kernel/random/boot_id")

    def next_boot(self):
        """The newest kernel, and the version of its module."""
        script = "k=$(ls -v /boot/vmlinuz-* | tail -n 1 | cut -d- -f2-); echo $k $(modinfo -k $k -F version nvidia)"
        return tuple(self.machine.run(f"sudo sh -c {shlex.quote(script)}").split())

    def wait_for(self, command):
        for _ in range(600):
            if self.machine.attempt(command).returncode == 0:
                return
            time.sleep(0.3)
        raise AssertionError(f"{command} never succeeded")


def access_of(machine):
    key = next(part for part in machine.ssh if part.startswith("-oIdentityFile=")).partition("=")[2].strip('"')
    guest = machine.guest.description
    with open(key) as file:  # noqa: PTH123
        login = {"private_key": file.read(), "host_key": machine.guest.host_key}
    return Access(guest.address, guest.port, guest.user, **login)
