"""`up`, `stop`, `down` and `rehearse` with buckets. The step, rclone and the sandbox's S3 server are real."""

import hashlib

import pytest
from support.buckets import bucket_folder, restore, take_away
from support.project import LIGHT_PREPARE, STACK, codes_in
from support.scenario import Scenario

pytestmark = [pytest.mark.engine, pytest.mark.guest, pytest.mark.slow]
RUNS = "gs://my-runs/first"
BUCKETS = f"buckets={{/mnt/runs: {{url: '{RUNS}', writable: true}}}}"
UP = ("--yes", "--set", "machine.backend=nspawn", "--set", BUCKETS)
life = Scenario()
_INSTALLERS = """
source lib/apt.sh && source lib/tools.sh
apt_update
make_tools_python
install_tools
"""
_VERIFY = """
source lib/common.sh && source lib/checks.sh
PROBES=$(grep ^buckets <<<"$PROBES") run_probes_of_steps
python3 tools/report.py <checks >result.json
"""


@pytest.fixture
def project(project):
    project.script("prepare").write_text(f"source lib/common.sh{LIGHT_PREPARE}{_INSTALLERS}")
    project.script("verify").write_text(_VERIFY)
    return project


def is_uploaded(name, checksum):
    return hashlib.sha256((bucket_folder(RUNS) / name).read_bytes()).hexdigest() == checksum


def write(project, name, stack="sandbox"):
    return project.ssh(f"head -c 100M /dev/urandom | tee /mnt/runs/{name} | sha256sum", stack).split()[0]


@life.chapter
def up_names_the_folder_and_stop_waits_for_a_checkpoint(project):
    assert f"buckets/{RUNS[5:]}" in "".join(project.gpurig("up", "sandbox", *UP).split())
    checksum = write(project, "first")
    assert "Waiting for the uploads" in project.gpurig("stop", "sandbox")
    assert is_uploaded("first", checksum)


@life.chapter
def uploads_that_fail_outlast_a_stop_and_a_new_machine_and_hold_the_disk(project):
    project.gpurig("start", "sandbox", *UP[1:])
    take_away(RUNS)
    project.ssh("sleep 2", "sandbox")
    checksum = write(project, "second")
    stopped = project.gpurig_json("stop", stack="sandbox")
    assert stopped["state"] == "stopped" and codes_in(stopped, "warning") == [("unfinished", "buckets")]
    refused = project.gpurig_json("down", "--yes", "--delete-data", stack="sandbox", fails=True)
    assert codes_in(refused) == [("data-loss", "buckets")] and refused["changes"] == 0
    assert ("unfinished", "buckets") in codes_in(project.gpurig_json("down", "--yes", stack="sandbox"), "warning")
    restore(RUNS)
    project.gpurig("up", "sandbox", *UP)
    assert codes_in(project.gpurig_json("down", "--yes", "--delete-data", stack="sandbox"), "warning") == []
    assert is_uploaded("second", checksum)


def test_the_life_of_a_sandbox_with_a_bucket(request):
    life.run(request)


def test_a_clouds_machine_finishes_its_uploads_when_bare_pulumi_destroys_it(project):
    project.set(BUCKETS)
    project.up()
    checksum = write(project, "last", STACK)
    project.pulumi("destroy", "--stack", STACK, "--yes", "--skip-preview")
    assert is_uploaded("last", checksum)


def test_up_finishes_the_uploads_before_it_makes_a_bucket_read_only(project):
    project.set(BUCKETS)
    project.up()
    checksum = write(project, "last", STACK)
    told = project.gpurig("up", STACK, "--yes", "--verbose", "--set", BUCKETS.replace("true", "false"))
    assert told.index("Every closed file is in its bucket.") < told.index("Updating (")
    assert is_uploaded("last", checksum)
