"""The machine that faults strike: a sandbox, a rehearsed GCP or AWS VM, or an existing host."""

import hashlib
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from support.aws_project import move_to_aws
from support.host import shared_host
from support.isolation import own_home
from support.killing import is_alive, wait_for
from support.needs import need_sandbox
from support.project import STACK, Project

from faults.run import Run
from gpurig.base import paths
from gpurig.sandbox import stack as sandbox
from gpurig.sandbox.host import as_root

FAULTS = "/var/tmp/faults"
GUEST_FILES = Path(__file__).parent / "guest"
_SOFTWARE = "software={driver: {source: distro}, cuda: '12.2', cudnn: '9'}"
_BODIES = {
    "steps/prepare.sh": 'source lib/disk.sh\nset_up_data "$DATA_DEVICE" "$LOGIN_USER"',
    "steps/verify.sh": 'echo "check|not verified|all|small steps" | python3 tools/report.py >result.json',
}


class Rig:
    def __init__(self, place, project, host_guest=None):
        self.place, self.project, self._host_guest = place, project, host_guest
        self.runs, self.mends = [], []
        self.folder = f"/opt/gpurig/gpurig/gpurig-{STACK}" if host_guest else "/opt/gpurig"
        self.records = f"{self.folder}/state" if host_guest else "/var/lib/gpurig"
        self._stamps, self._gates, self._data = {}, {}, None

    @property
    def guest(self):
        if self.place in ("host", "sandbox"):
            return self._host_guest or sandbox.guest_of(STACK)
        return next(map(self.project.cloud.guest, self.project.cloud.ids("instances/")), None)

    @property
    def has_vm(self):
        return self.guest is not None and (self.place != "sandbox" or self.guest.folder.exists())

    @property
    def is_running(self):
        return self.has_vm and self.guest.supervisor() is not None

    @property
    def init(self):
        inside = self.guest.supervisor().children(recursive=True)
        return next(process for process in inside if is_alive(process) and process.name() == "systemd")

    def sh(self, script, stdin=b""):
        """As root in the guest, whatever has become of its sshd."""
        command = as_root(["nsenter", "--target", str(self.init.pid), "--all", "bash", "-ec", script])
        done = subprocess.run(command, input=stdin, capture_output=True, check=False)
        assert done.returncode == 0, f"{script}\n{done.stderr.decode()}"
        return done.stdout.decode()

    def note(self, name):
        """A file of the small steps, seen from outside."""
        return self.guest.folder / "root" / FAULTS.lstrip("/") / name if self.guest else Path("/nonexistent")

    def script(self, step):
        return self.project.folder / "bootstrap" / self._script_name(step)

    def _script_name(self, step):
        step = step.removeprefix("system_")
        return f"host/{step}.sh" if self.place == "host" and step in ("ready", "prepare") else f"steps/{step}.sh"

    def write_step(self, step, early="", late="", real=False):
        """A small step, with a fault's lines before or after its work. `ready` is cheap, and so always real."""
        name = self._script_name(step)
        body = (paths.BOOTSTRAP / name).read_text() if real or step == "ready" else _BODIES.get(name, "")
        lines = ["source lib/common.sh", (GUEST_FILES / "step.sh").read_text(), "begin", early, body, "work", late]
        self._stamps[step] = hashlib.sha256("\n".join(lines).encode()).hexdigest()
        self.script(step).write_text("\n".join([*lines, f"end {self._stamps[step]}\n"]))

    def edit(self, fault, lines=""):
        """Gives the next `up` work to do, and by default a gate at which the fault can strike."""
        lines = lines or f"gate {fault.number}"
        self._gates[fault.number] = self.guest.description.id if self.guest and self.guest.exists else None
        self.write_step(fault.step, **{"early" if fault.moment < 0.5 or fault.real else "late": lines}, real=fault.real)

    def has_reached(self, fault):
        return self.note(f"{fault.number}.reached").exists()

    def let_go(self, number):
        if self.note("").exists():
            self.note(f"{number}.go").touch()

    def start(self, command="up", *arguments, environment=None):
        self.runs.append(Run(self.project, command, STACK, *arguments, environment=environment))
        return self.runs[-1]

    def open_gates(self, run, but=None):
        """A step stays at its gate until a run attaches to it, so that a run that starts it twice is found out."""
        for number, set_on in self._gates.items():
            if number != but and self.note(f"{number}.reached").exists() and not self.note(f"{number}.go").exists():
                # The guest may go at any moment.
                with suppress(OSError, AttributeError):
                    if "attaching to a run" in run.said or self.guest.description.id != set_on:
                        self.let_go(number)

    def reach(self, run, fault):
        run.until(lambda: self.open_gates(run, but=fault.number) or self.has_reached(fault), f"{fault.step} began")

    def wait(self, run):
        return run.wait(lambda: self.open_gates(run))

    def up(self):
        return self.wait(self.start())

    def down(self, *arguments):
        for number in self._gates:
            self.let_go(number)
        self.start("down", *arguments).wait().must_finish()
        if self.place == "host":
            self.sh(f"! test -e {self.folder}")
        else:
            assert not self.has_vm, "`down` left the VM"
            kept = [one for one in self.project.cloud.ids() if "/disks/" not in one and "/volumes/" not in one]
            assert not kept, f"`down` left {kept}"

    def fill_data(self):
        self.sh(
            "mkdir -p /data/models; for n in 1 2 3; do head -c ${n}M /dev/urandom >/data/models/$n; done; sync -f /data"
        )
        self._data = self._checksums()

    def _checksums(self):
        mounted = "true" if self.place == "host" else "mountpoint -q /data"
        ours = "-regex '/data/\\(cache\\|home\\|.gpurig\\)'"
        return self.sh(f"{mounted}; find /data {ours} -prune -o -type f -exec sha256sum {{}} + | sort")

    def check(self, step):
        """The step has run to its end as it now stands, once at a time, and the data is as it was."""
        assert not self.note("wrong").exists(), self.note("wrong").read_text()
        assert self.note(f"{step}.stamp").read_text().strip() == self._stamps[step], f"{step} did not run to its end"
        assert self._checksums() == self._data, "/data has changed"
        assert self.place in ("host", "sandbox") or len(self.project.cloud.ids("instances/")) == 1, "there are two VMs"
        orphans = [process for run in self.runs for process in run.orphans]
        wait_for(lambda: not any(map(is_alive, orphans)), "what a killed run left running to end", seconds=30)


@contextmanager
def new_rig(place, folder):
    """With small steps, and not up yet."""
    with ExitStack() as stack:
        (folder / "home").mkdir(parents=True)
        stack.enter_context(own_home(folder / "home"))
        need_sandbox("nspawn")
        if place == "host":
            lab = stack.enter_context(shared_host(folder / "project"))
            lab.write_stack("machine.address=lab-admin", "limits={}")
            rig = Rig(place, lab.project, lab.machine.guest)
        else:
            rig = Rig(place, Project(folder / "project"))
            stack.callback(rig.project.clean_up)
            _place_vm(rig.project, place)
        stack.callback(lambda: [run.end() for run in rig.runs])
        for script in (paths.BOOTSTRAP / "steps").glob("*.sh"):
            rig.write_step(script.stem)
        yield rig


def _place_vm(project, place):
    project.set(_SOFTWARE, "limits={}", "disks={data: 10GB}")
    if place == "sandbox":
        project.set("machine={cloud: sandbox, backend: nspawn, gpu: none}")
        return
    project.use_guests()
    if place == "aws":
        move_to_aws(project)
