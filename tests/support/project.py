"""A copy of the project for plain `pulumi` and `gpurig` commands, with the rehearsal plugins on PATH.

The program, the runner, SSH and the guests are real. Steps that install things are replaced by ones that only
note that they ran, so that a whole lifecycle takes seconds.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import yaml

from gpurig.base import paths
from gpurig.config import stackfile
from gpurig.rehearsal import plugins
from gpurig.rehearsal.cloud import StandInCloud
from support import killing
from support.needs import need_program, need_sandbox

STACK = "gcp-t4-exla"
STEPS = ["ready", "mtu", "prepare", "system_packages", "driver", "idle", "cuda", "cudnn", "elixir", "exla", "verify"]
_NOTING = """
source lib/common.sh
echo "$STEP" >>/var/log/steps-run
while [[ -e /etc/hold-$STEP ]]; do sleep 0.1; done
[[ ! -e /etc/break-$STEP ]] || fail "it was told to"
"""
LIGHT_PREPARE = """
source lib/disk.sh && source lib/units.sh && source lib/keep.sh
set_up_data "$DATA_DEVICE" "$LOGIN_USER"
[[ -z $DATA_DEVICE ]] || keep_home_and_jobs
"""
_ENVIRONMENT = """
source lib/tools.sh
mkdir -p "$GPURIG/env.d"
place tools/activate.sh "$GPURIG/activate.sh"
place tools/env.sh "$GPURIG/env.sh"
set_var HF_HOME /data/cache/huggingface | write_env
"""
_ALSO = {
    "ready": "if [[ ${RETIRE_HOST_KEY-} ]]; then source lib/sshd.sh && retire_host_key; fi\n",
    "prepare": LIGHT_PREPARE,
    "verify": 'echo "check|not verified|all|light steps" | python3 tools/report.py >result.json\n',
    "cluster-verify": 'echo "check|not verified|cluster|light steps" | python3 tools/report.py >result.json\n',
}
_MAIN = """
import pathlib, runpy, sys
sys.path.insert(0, {root!r})
import gpurig.base.paths
gpurig.base.paths.BOOTSTRAP = pathlib.Path({bootstrap!r})
runpy.run_path({root!r} + "/__main__.py")
"""
# These commands work out which steps an update reruns, so they must see the scripts that the program sends.
_SITE = """
import sys
if sys.orig_argv[3:4] in (["up"], ["start"], ["rehearse"], ["run"]) and "gpurig" in sys.orig_argv[2]:
    import pathlib, gpurig.base.paths
    gpurig.base.paths.BOOTSTRAP = pathlib.Path({bootstrap!r})
"""


class Project:
    command = (sys.executable, "-m", "gpurig")

    def __init__(self, folder, backend="nspawn"):
        self.folder = folder
        self.cli = need_program("pulumi")
        self.cloud = StandInCloud(folder / "cloud")
        self.port = self.cloud.open(backend).ssh_port
        self.stack_file = folder / "stacks" / f"Pulumi.{STACK}.yaml"
        shutil.copytree(paths.ROOT / "stacks", folder / "stacks", ignore=shutil.ignore_patterns("*.lock.json"))
        own = re.compile(r"^ *(encryptionsalt|gcp:project):.*\n", re.MULTILINE)
        self.stack_file.write_text(own.sub("", self.stack_file.read_text()))
        shutil.copytree(paths.BOOTSTRAP, folder / "bootstrap")
        # It installs nothing, so it stays real.
        self.script("cluster").write_text(_NOTING + self.script("cluster").read_text())
        for step in [*STEPS, "environment", "scratch", "ray", "ray-start", "cluster-verify"]:
            self.script(step).write_text(_NOTING + _ALSO.get(step, ""))
        (folder / "__main__.py").write_text(_MAIN.format(root=str(paths.ROOT), bootstrap=str(folder / "bootstrap")))
        (folder / "site").mkdir()
        (folder / "site" / "sitecustomize.py").write_text(_SITE.format(bootstrap=str(folder / "bootstrap")))
        shutil.copy(paths.ROOT / "Pulumi.yaml", folder)
        (folder / ".venv").symlink_to(sys.prefix)
        (folder / "state").mkdir()
        providers = plugins.install(folder / "plugins", self.cloud.folder).values()
        self.environment = os.environ | {
            "PATH": os.pathsep.join([*map(str, providers), str(Path(self.cli).parent), os.environ["PATH"]]),
            "PYTHONPATH": os.pathsep.join(filter(None, [str(folder / "site"), os.environ.get("PYTHONPATH")])),
            "PULUMI_BACKEND_URL": f"file://{folder}/state",
            "PULUMI_CONFIG_PASSPHRASE": "test",
            "PULUMI_HOME": str(folder / "pulumi-home"),
            "SSH_AUTH_SOCK": "",
            # Pulumi's CLI starts hundreds of times, and would spend a quarter of its time collecting garbage.
            "GOGC": "800",
        }
        self.pulumi("stack", "init", STACK)

    def script(self, step):
        return self.folder / "bootstrap" / "steps" / f"{step.removeprefix('system_')}.sh"

    def with_environment(self):
        """Lets `prepare` write env.sh, which variables, services and the user's steps need."""
        self.script("prepare").write_text(self.script("prepare").read_text() + _ENVIRONMENT)

    def set(self, *overrides):
        self.stack_file.write_text(yaml.safe_dump(stackfile.load(str(self.stack_file), overrides).document))

    def use_guests(self):
        self.set("gcp:project=test", f"rehearsal.sshPort={self.port}", "disks.data=10GB")

    def start(self, *command):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, cwd=self.folder, env=self.environment, text=True, **streams)

    def _run(self, command, fails):
        with self.start(*command) as process:
            try:
                stdout, stderr = process.communicate(timeout=1800)
            except BaseException:
                # Out of time. An engine that went on could make a guest after the clean-up.
                cloud = killing.cloud_of(process.pid)
                killing.kill(killing.all_but_the_cloud(process.pid))
                killing.wait_for_the_end(cloud)
                raise
        assert "Traceback" not in stdout + stderr, stdout + stderr
        assert (process.returncode != 0) == fails, stdout + stderr
        return stdout if not fails or "--json" in command else stdout + stderr

    def pulumi(self, *arguments, fails=False):
        return self._run([self.cli, "--non-interactive", "--color=never", *arguments], fails)

    def up(self, *arguments, fails=False):
        return self.pulumi("up", "--stack", STACK, "--yes", "--skip-preview", *arguments, fails=fails)

    def up_with_consent(self):
        with mock.patch.dict(self.environment, GPURIG_REPLACE="1"):
            return self.up()

    def preview(self):
        return json.loads(self.pulumi("preview", "--stack", STACK, "--json"))

    def gpurig(self, *arguments, fails=False):
        return self._run([*self.command, *arguments], fails)

    def gpurig_json(self, command, *arguments, stack=STACK, fails=False):
        return json.loads(self.gpurig(command, stack, "--json", *arguments, fails=fails))

    def ssh(self, command, stack=STACK):
        return self.gpurig("ssh", stack, "--", command).strip()

    def steps_run(self, stack=STACK):
        """The steps that have run on the machine since this was last asked, in order."""
        return self.ssh(
            "sudo sh -c 'touch /var/log/steps-run; cat /var/log/steps-run; : >/var/log/steps-run'", stack
        ).split()

    @property
    def vm(self):
        [vm] = self.cloud.ids("instances/")
        return vm

    def clean_up(self):
        for resource_id in self.cloud.ids():
            self.cloud.remove(resource_id)


@contextmanager
def project_with_guests(folder, backend="nspawn"):
    need_sandbox(backend)
    project = Project(folder, backend)
    try:
        project.use_guests()
        yield project
    finally:
        project.clean_up()


def codes_in(reply, severity="error"):
    """The code and path of each problem of that severity in a command's JSON."""
    return [(problem["code"], problem["path"]) for problem in reply["problems"] if problem["severity"] == severity]


def ran_in_order(ran):
    chains = (
        ["ready", "mtu", "prepare", "cuda", "cudnn", "exla", "verify"],
        ["prepare", "elixir", "exla"],
        ["prepare", "system_packages", "driver", "verify"],
        ["prepare", "idle", "verify"],
    )
    return sorted(ran) == sorted(STEPS) and all([step for step in ran if step in chain] == chain for chain in chains)
