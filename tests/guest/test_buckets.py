"""Buckets under the real runner, with the real rclone in the guest and the sandbox's real S3 server."""

import hashlib
import json
import shlex
import time

import psutil
import pytest
from support.buckets import bucket_folder, deny, restore, take_away
from support.machine import booted, wait_for_login
from support.scenario import Scenario
from support.steps import prepare_lightly, sandbox_plan

from gpurig.plan.payload import result_of
from gpurig.sandbox.buckets import ADDRESS, PORTS

pytestmark = [pytest.mark.guest, pytest.mark.slow]
DATASETS, RUNS = 'gs://my_data/it\'s 100% "a" $set ü', "s3://my-runs/first"
BUCKETS = {"/mnt/datasets": DATASETS, "/mnt/runs": {"url": RUNS, "writable": True}}
PIDS = "systemctl show --property=MainPID 'gpurig-bucket-{}*'"
day, briefly = Scenario(), Scenario()


@pytest.fixture
def machine(request, new_home):
    with booted("buckets", request.param) as machine:
        device = machine.guest.description.data_device
        machine.run(f"sudo mkfs.ext4 -q {device} && sudo mkdir /data")
        machine.run(f"echo '{device} /data ext4 nofail 0 2' | sudo tee -a /etc/fstab && sudo mount /data")
        prepare_lightly(machine, installers=True)
        yield machine


def mount(machine, buckets=BUCKETS):
    return machine.step(sandbox_plan(buckets=buckets), "buckets")


def refusal(machine, buckets):
    done = machine.attempt_step(sandbox_plan(buckets=buckets), "buckets")
    assert done.returncode == 1 and "Traceback" not in done.stdout, done.stdout
    [line] = [line for line in done.stdout.splitlines() if "buckets./" in line]
    return line


def verify(machine, buckets=BUCKETS):
    plan = sandbox_plan(buckets=buckets)
    return result_of(machine.step(plan, "verify", STEPS="prepare" + " buckets" * bool(buckets), GPUS="0"))["checks"]


def write(machine, name, megabytes, then="true"):
    """Returns the checksum of a new file, which is written as checkpoints are: under another name at first."""
    file = f"/mnt/runs/{name}"
    noise = f"head -c {megabytes}M /dev/urandom"
    return machine.run(f"{noise} | tee {file}.tmp | sha256sum && mv {file}.tmp {file} && {then}").split()[0]


def uploaded(name, url=RUNS):
    file = bucket_folder(url) / name
    return file.exists() and hashlib.sha256(file.read_bytes()).hexdigest()


def command_lines():
    return "\n".join(" ".join(one.info["cmdline"] or ()) for one in psutil.process_iter(["cmdline"]))


def hold_open(machine, unit, name):
    """Starts a unit that has written to a file of the bucket, and keeps it open."""
    text = f"[Service]\nExecStart=/bin/sh -c 'exec >/mnt/runs/{name}; echo line; touch /run/{name}; exec sleep 999'"
    machine.run(f"echo {shlex.quote(text)} | sudo tee /run/systemd/system/{unit}.service")
    machine.run(f"sudo systemctl start {unit} && until [ -e /run/{name} ]; do sleep 0.1; done")


def start_again(machine):
    while machine.guest.supervisor():
        time.sleep(0.1)
    machine.guest.start()
    wait_for_login(machine)
    machine.run("sudo systemctl start gpurig-buckets.target")


@day.chapter
@briefly.chapter
def buckets_are_mounted_and_verified(machine):
    (bucket_folder(DATASETS) / "train.txt").write_text("first")
    mount(machine)
    assert machine.run("cat /opt/gpurig/buckets/folders").split() == list(BUCKETS)
    assert machine.run("cat /mnt/datasets/train.txt; sudo -u nobody cat /mnt/datasets/train.txt") == "firstfirst"
    checks = {check["name"]: check for check in verify(machine)}
    assert checks["bucket /mnt/runs"]["status"] == checks["bucket /mnt/datasets"]["status"] == "passed"
    assert checks["bucket /mnt/runs"]["detail"].endswith(str(bucket_folder(RUNS)))
    assert not list(bucket_folder(RUNS).iterdir())


@day.chapter
def only_the_login_user_and_root_write_and_only_where_the_stack_allows_it(machine):
    assert "Read-only file system" in machine.attempt("sudo touch /mnt/datasets/new").stdout
    assert "Permission denied" in machine.attempt("sudo -u nobody touch /mnt/runs/new").stdout
    assert "Permission denied" in machine.attempt("ls /run/gpurig-buckets").stdout
    assert "rclone" not in machine.run("sudo ss --listening --tcp --processes")
    secret = machine.run("sudo sh -c 'sed -n \"s/^secret_access_key = //p\" /run/gpurig-buckets/runs-*/rclone.conf'")
    assert len(secret) == 40
    assert secret not in machine.run("sudo journalctl --no-pager") + command_lines()
    assert f"s3 {bucket_folder('s3://')} " in command_lines()


@day.chapter
def a_file_that_is_replaced_on_this_computer_is_read_anew(machine):
    time.sleep(1)
    (bucket_folder(DATASETS) / "train.txt").write_text("other")
    machine.run("for _ in $(seq 50); do grep -q other /mnt/datasets/train.txt && exit; sleep 0.2; done; false")


@day.chapter
def flush_skips_the_delay_and_does_not_wait_for_an_open_file(machine):
    began = time.monotonic()
    assert write(machine, "small", 1, then="gpurig-buckets flush") == uploaded("small")
    said = machine.run("exec 7>/mnt/runs/log; echo line >&7; gpurig-buckets flush")
    assert time.monotonic() - began < 4.5 and "/mnt/runs/log is still open" in said
    machine.run("gpurig-buckets flush")
    assert (bucket_folder(RUNS) / "log").read_text() == "line\n"


@day.chapter
def an_open_file_holds_up_a_change_and_the_caches_deletion_unless_it_is_a_services(machine):
    hold_open(machine, "gpurig-service-web", "served")
    hold_open(machine, "other", "held")
    is_serving = "for _ in $(seq 50); do systemctl is-active gpurig-service-web && exit; sleep 0.1; done; false"
    assert "has a file open there" in refusal(machine, {"/mnt/datasets": DATASETS})
    machine.run(is_serving)
    done = machine.attempt("gpurig-buckets finish")
    assert done.returncode == 1 and "still writing 'held'" in done.stdout
    machine.run(is_serving)
    machine.run("sudo systemctl stop other && gpurig-buckets finish")
    assert (bucket_folder(RUNS) / "held").read_text() == (bucket_folder(RUNS) / "served").read_text() == "line\n"


@day.chapter
@briefly.chapter
def a_checkpoint_is_whole_when_the_power_off_follows_at_once(machine):
    size = 400 if machine.guest.description.runtime == "nspawn" else 30
    checksum = write(machine, "large", size, then="sudo systemd-run --quiet systemctl poweroff")
    while machine.guest.supervisor():
        time.sleep(0.1)
    assert uploaded("large") == checksum
    assert f"s3 {bucket_folder('s3://')} " not in command_lines()
    start_again(machine)
    assert machine.run("sha256sum </mnt/runs/large; rm /mnt/runs/large").startswith(checksum)


@day.chapter
def after_a_power_cut_closed_files_are_uploaded_and_a_half_written_one_replaces_nothing(machine):
    (bucket_folder(RUNS) / "latest").write_text("whole")
    half = "sudo systemd-run --quiet sh -c 'exec >/mnt/runs/latest; printf ha; touch /run/begun; sleep 999'"
    machine.run(f"{half} && until [ -e /run/begun ]; do sleep 0.1; done")
    checksum = write(machine, "cut", 20, then="sleep 0.3")
    [init] = [one for one in machine.guest.supervisor().children(recursive=True) if one.name() == "systemd"][:1]
    init.kill()
    assert not uploaded("cut")
    start_again(machine)
    machine.run("gpurig-buckets flush")
    assert uploaded("cut") == checksum and (bucket_folder(RUNS) / "latest").read_text() == "whole"
    assert [check["status"] for check in verify(machine) if check["name"] == "uploads"] == ["not verified"]
    assert machine.run("cat /data/not-uploaded/*/my-runs/first/latest; rm -r /data/not-uploaded") == "ha"


@day.chapter
def nothing_lands_in_the_folder_while_the_bucket_is_not_mounted(machine):
    unit = machine.run("basename /etc/systemd/system/gpurig-bucket-runs-*")
    machine.run(f"sudo systemctl stop {unit}")
    assert "Read-only file system" in machine.attempt("sudo touch /mnt/runs/lost").stdout
    is_mounted = "python3 -c 'import os; print(os.path.ismount(\"/mnt/runs\"))'"
    assert machine.run(f"{is_mounted} && gpurig-buckets flush") == "False"
    assert machine.run(f"sudo systemctl start {unit} && {is_mounted}") == "True"
    assert machine.run("grep -c ' /mnt/runs ' /proc/self/mountinfo") == "2"
    checksum = write(machine, "killed", 1, then=f"sleep 0.3 && sudo systemctl kill --signal=KILL {unit}")
    machine.run("gpurig-buckets flush")
    assert uploaded("killed") == checksum


@day.chapter
def a_missing_bucket_a_denied_one_and_a_full_folder_each_give_one_message(machine):
    before = machine.run(PIDS.format(""))
    take_away("s3://absent")
    assert "buckets./mnt/more: There is no bucket s3://absent." in refusal(machine, {"/mnt/more": "s3://absent/x"})
    deny("gs://theirs")
    assert "buckets./mnt/more: The machine may not read gs://theirs." in refusal(machine, {"/mnt/more": "gs://theirs"})
    restore("gs://theirs")
    machine.run("sudo mkdir /mnt/more && sudo touch /mnt/more/mine")
    assert "would hide" in refusal(machine, BUCKETS | {"/mnt/more": "gs://theirs"})
    assert machine.run(PIDS.format("")) == before


@day.chapter
def uploads_that_keep_failing_are_reported_and_never_go_to_the_next_bucket(machine):
    before = machine.run(PIDS.format("datasets"))
    machine.run("echo kept >/mnt/runs/stuck")
    take_away(RUNS)
    done = machine.attempt("gpurig-buckets flush")
    assert done.returncode == 1
    assert done.stdout == f"buckets./mnt/runs: 1 file could not be uploaded to {RUNS}: the bucket is gone.\n"
    machine.run("sudo sh -c 'grep -q stuck /run/gpurig-buckets/runs-*/rclone.log'")
    assert "stuck" not in machine.run("sudo journalctl --no-pager --unit 'gpurig-bucket-*'")
    said = mount(machine, BUCKETS | {"/mnt/runs": {"url": "s3://other", "writable": True}})
    machine.run("gpurig-buckets flush")
    assert "/data/not-uploaded/" in said and not list(bucket_folder("s3://other").iterdir())
    assert machine.run("cat /data/not-uploaded/*/my-runs/first/stuck") == "kept"
    assert machine.run(PIDS.format("datasets")) == before
    assert machine.run("systemctl list-units --no-legend 'gpurig-bucket-*' | wc -l") == "2"
    restore(RUNS)


@day.chapter
def with_a_key_a_large_file_goes_in_parts_and_refresh_shows_new_data(machine):
    """The sandbox's own mounts upload in one piece and list every second, so these have a real bucket's settings."""
    config = "/run/gpurig-buckets/runs-*/rclone.conf"
    machine.run(f"mkdir keys && echo http://{ADDRESS}:{PORTS[0]} >keys/AWS_ENDPOINT_URL")
    for name in ("access_key_id", "secret_access_key"):
        machine.run(f"sudo sh -c 'sed -n \"s/^{name} = //p\" {config}' >keys/AWS_{name.upper()}")
    common = {"scheme": "s3", "name": "other", "prefix": "", "access": "key"}
    mounts = [common | {"folder": f"/mnt/{name}", "writable": name == "runs"} for name in ("runs", "view")]
    given = f"LOGIN_USER=$USER HAS_DATA_DISK=yes REGION= MOUNTS={shlex.quote(json.dumps(mounts))}"
    hold_open(machine, "gpurig-service-api", "asked")
    machine.run(f"sudo env {given} gpurig-buckets apply")
    assert machine.run("ls /mnt/view") == "asked"
    md5 = machine.run("head -c 300M /dev/urandom | tee /mnt/runs/parts | md5sum && gpurig-buckets flush").split()[0]
    assert hashlib.md5((bucket_folder("s3://other") / "parts").read_bytes()).hexdigest() == md5
    # This server has no checksums, and rclone notes one of its own only on an object that it sent in parts.
    noted = machine.run(f"sudo sh -c '/opt/gpurig/rclone/bin/rclone --config {config} md5sum bucket:other/parts'")
    assert noted.startswith(md5)
    assert machine.run("ls /mnt/view; gpurig-buckets refresh; ls /mnt/view").split() == ["asked", "asked", "parts"]


@day.chapter
def buckets_that_leave_the_stack_are_flushed_and_unmounted(machine):
    hold_open(machine, "gpurig-service-last", "still")
    checksum = write(machine, "last", 5)
    verify(machine, {})
    assert uploaded("last", "s3://other") == checksum
    places = "/etc/systemd/system /usr/local/bin /data/.gpurig/buckets /opt/gpurig/secrets/buckets"
    assert machine.run(f"sudo find {places} -mindepth 1 -name '*bucket*' -o -name 'runs-*'; ls /mnt") == "more"


@pytest.mark.parametrize("machine", ["nspawn"], indirect=True)
def test_buckets_in_a_container(machine, request):
    day.run(request)


@pytest.mark.parametrize("machine", ["qemu"], indirect=True)
def test_buckets_in_a_vm(machine, request):
    briefly.run(request)
