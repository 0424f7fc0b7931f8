"""Jobs and idle stop, with real systemd and SSH."""

import json
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.jobs import gpurig, job_request, reply, state_with, until
from support.machine import booted, wait_for_login
from support.plans import rehearsal_plan
from support.scenario import Scenario

from gpurig.base import paths
from gpurig.engine import operations
from gpurig.machine import jobs
from gpurig.plan import DATA_DEVICE, Step
from gpurig.remote.ssh import Access

pytestmark = [pytest.mark.guest, pytest.mark.more]
PLAN = rehearsal_plan("limits.idleStop=1h")
SET_UP = f"""
mkfs.ext4 -q {DATA_DEVICE} && mkdir /data && echo '{DATA_DEVICE} /data ext4 nofail' >/etc/fstab && mount /data
chown gpurig /data
mkdir -p /opt/gpurig/envs /opt/gpurig/env.d
cp /tmp/tools/env.sh /tmp/tools/activate.sh /opt/gpurig/
echo 'export CUDA_HOME=/cuda' >/opt/gpurig/env.d/prepare.sh
printf '# name: jax\\nexport CONDA_PREFIX=/jax\\n' >/opt/gpurig/envs/jax.sh
useradd --create-home --shell /bin/bash ada
cp -r /home/gpurig/.ssh /home/ada/ && chown -R ada: /home/ada
echo 'printf "Welcome to the lab"' >/home/ada/.bashrc
"""
AWKWARD = ["two words", 'it\'s "quoted"', "$(touch /tmp/pwned)", "100%n %i", "a\nb", "", "\\", "*", "-x", "é", "$HOME"]
# With more processes than others keep busy, so that the guest gets its share of a loaded machine.
SPIN = """
rm /run/gpurig-idle.json
gpurig-idle check
for _ in $(seq 8); do timeout 0.7 sh -c 'while :; do :; done' & done
wait
gpurig-idle check
gpurig-idle
"""
# Makes the last activity, and any warning, lie that many seconds further back.
AGE = """
import json, os, pathlib, sys
path, by = pathlib.Path("/run/gpurig-idle.json"), float(sys.argv[1])
stored = json.loads(path.read_text())
memory = stored["memory"]
memory["active_at"] -= by
memory["announced"] = memory["announced"] and memory["announced"] - by
memory["samples"] = [[memory["samples"][-1][0] - 200, memory["samples"][-1][1]]]
path.write_text(json.dumps(stored))
state = pathlib.Path("/var/lib/gpurig")
for old in [*state.glob("*/*/*.json"), *state.glob("jobs/*/log"), *pathlib.Path("/dev/pts").glob("[0-9]*")]:
    os.utime(old, (0, 0))
"""
day = Scenario()


@pytest.fixture
def machine():
    with booted("jobs") as machine:
        machine.copy(paths.BOOTSTRAP / "tools", "/tmp/tools")
        machine.run("sudo sh -e", SET_UP)
        key = next(word for word in machine.ssh if word.startswith("-oIdentityFile=")).split('"')[1]
        guest = machine.guest
        machine.access = {name: getattr(guest.description, name) for name in ("address", "port", "user")}
        machine.access |= {"host_key": guest.host_key, "private_key": Path(key).read_text()}
        yield machine


@pytest.fixture(autouse=True)
def _state(machine, monkeypatch):
    monkeypatch.setattr(operations, "state_of", lambda _: state_with(machine.access, PLAN.steps))
    monkeypatch.setattr(jobs, "RETRY_SECONDS", 0.2)


def detached(script, *options):
    job = reply("run", "--detach", *options, "--", "sh", "-c", script)["job"]
    return str(job["id"])


def units(machine):
    return machine.run("sudo find /etc/systemd /run/systemd/system /run/user /home -name 'gpurig-job-*' || true")


@day.chapter
def arguments_a_name_and_a_folder_stay_text_and_the_status_comes_back(machine):
    folder, name = "/data/" + "".join(AWKWARD).replace("/", ""), 'it\'s $(a) "%n"'
    machine.run(f"mkdir {shlex.quote(folder)}")
    script = "import json, os, sys; print(json.dumps([os.getcwd(), *sys.argv[1:]])); sys.stderr.write('oh'); exit(255)"
    done = gpurig("run", "--name", name, "--workdir", folder, "--", "python3", "-c", script, *AWKWARD, "\udcff")
    assert (done.exit_code, json.loads(done.stdout)) == (255, [folder, *AWKWARD, "\udcff"])
    assert done.stderr.endswith(f"oh\nJob 1 ({name}) failed with status 255.\n")
    assert reply("logs", name)["stderr"] == "oh"
    assert units(machine) == ""


@day.chapter
def it_runs_under_systemd_as_the_user_in_the_synced_folder_and_the_environment(machine):
    machine.run(f"mkdir /data/{shlex.quote(Path.cwd().name)}")
    script = "echo $USER $PWD $CUDA_HOME $CONDA_PREFIX; grep -o -m 1 'gpurig-job-.*' /proc/self/cgroup"
    assert gpurig("run", "--env", "jax", "--", "sh", "-c", script).stdout.splitlines() == [
        f"gpurig /data/{Path.cwd().name} /cuda /jax",
        "gpurig-job-2.service",
    ]
    for option, fix in (("--env", "Choose from: jax."), ("--workdir", "Sync or"), ("--container", "docker: true")):
        [problem] = reply("run", option, "absent", "--", "true")["problems"]
        assert (problem["path"], fix in problem["fix"]) == (option, True)


@day.chapter
def a_dropped_connection_neither_ends_the_job_nor_loses_or_doubles_output(machine):
    job = detached("seq 30000; until [ -e /tmp/go ]; do sleep 0.05; done; seq 30001 60000; exit 7")
    output, events = b"", []
    for event in jobs.read_job(Access.read(machine.access), None, job):
        if isinstance(event, jobs.Output):
            if not output:
                # The sessions of this guest's own sshd.
                machine.attempt(
                    "sudo sh -c 'kill -9 $(grep -ls \"^sshd: [g]purig\" /proc/[0-9]*/cmdline | cut -d/ -f3)'"
                )
            output += event.data
        else:
            events.append(event)
            if isinstance(event, jobs.ConnectionLost):
                machine.run("touch /tmp/go")
    assert output.split() == [b"%d" % number for number in range(1, 60001)]
    assert (events[-1].state, events[-1].exit_status) == ("failed", 7)
    done = gpurig("logs", "--tail", "2")
    assert (done.stdout, done.exit_code) == ("59999\n60000\n", 7)


@day.chapter
def cancel_lets_every_process_save_its_work_and_does_not_guess(machine):
    saving = "trap 'sleep 0.3; echo saved; exit' TERM; echo ready; while :; do sleep 0.1; done"
    first, second = detached(f"setsid sh -c {shlex.quote(saving)} & wait", "--restart"), detached("exec sudo sleep 600")
    until(lambda: reply("logs", first, "--no-follow")["stdout"])
    assert "Several" in reply("cancel")["problems"][0]["message"]
    assert [(str(job["id"]), job["state"]) for job in reply("cancel", "--all")["jobs"]] == [
        (first, "cancelled"),
        (second, "cancelled"),
    ]
    done = gpurig("logs", first)
    assert (done.stdout, done.exit_code, units(machine)) == ("ready\nsaved\n", 143, "")


@day.chapters({"how": "reboot"}, {"how": "reboot --force --force"})
def only_an_unfinished_job_that_asked_for_it_restarts(machine, how):
    ended = reply("run", "--restart", "--", "sh", "-c", "echo once; exit 3")["job"]["id"]
    plain = detached("sleep 600")
    script = "trap 'exit 0' TERM; mountpoint -q /data && echo $GPURIG_RESTARTS; [ $GPURIG_RESTARTS = 1 ] || sleep 600"
    output, again = b"", detached(script, "--restart")
    for event in jobs.read_job(Access.read(machine.access), None, again):
        if isinstance(event, jobs.Output) and not event.is_stderr:
            if not output:
                machine.run(
                    f"sudo systemd-run --quiet --on-active=0.3 --timer-property=AccuracySec=1ms systemctl {how}"
                )
            output += event.data
    wait_for_login(machine)
    found = {job.id: (job.state, job.restarts) for job in jobs.list_jobs(Access.read(machine.access))}
    assert (output, found[int(again)]) == (b"0\n1\n", ("succeeded", 1))
    assert (found[ended], found[int(plain)], units(machine)) == (("failed", 0), ("interrupted", 0), "")


@day.chapters({"manager": "detached"}, {"manager": "user"}, {"manager": "system"})
def on_a_host_nothing_outlasts_the_stack(machine, monkeypatch, manager):
    folder = "/home/ada/.gpurig/stack"
    state = state_with(machine.access | {"user": "ada"}, [Step("ready", 1, folder=folder)])
    monkeypatch.setattr(operations, "state_of", lambda _: state)
    machine.copy(paths.BOOTSTRAP / "host", "/tmp/host")
    machine.run(f"sudo -u ada sh -c 'mkdir -p {folder}/state/steps && cp /tmp/host/uninstall.sh {folder}'")
    if manager == "user":
        # The guest lacks libpam-systemd, which would set the variable.
        drop_in = "/run/systemd/system/user@.service.d"
        machine.run(
            f"sudo mkdir {drop_in} && sudo tee {drop_in}/a.conf", "[Service]\nEnvironment=XDG_RUNTIME_DIR=/run/user/%i"
        )
        machine.run("sudo loginctl enable-linger ada && sudo systemctl start user@$(id -u ada)")
    elif manager == "system":
        machine.run("sudo tee /etc/sudoers.d/ada", "ada ALL=(ALL) NOPASSWD: ALL\n")
    started = reply("run", "--detach", "--restart", "--", "sh", "-c", "setsid sleep 777 & sleep 777")
    assert (started["job"]["manager"], started["job"]["restart"]) == (manager, manager != "detached")
    assert ("will not restart" in str(started["problems"]), units(machine) == "") == (manager == "detached",) * 2
    assert reply("run", "--", "sh", "-c", "echo $PWD")["stdout"] == "/home/ada\n"

    machine.run(f"sudo -u ada bash {folder}/uninstall.sh")
    until(lambda: not machine.run("grep -lsaE '^sleep.777|gpurig_jobs.[s]upervise' /proc/[0-9]*/cmdline || true"))
    assert (units(machine), machine.run("sudo sh -c 'ls -d ~ada/.config ~ada/.gpurig/* 2>/dev/null; true'")) == ("", "")


def idle_after(machine, seconds):
    machine.run(f"sudo python3 - {seconds} && sudo systemctl start gpurig-idle", AGE)
    return jobs.idle_state(Access.read(machine.access))


@day.chapter
def idle_stop_ends_when_its_key_leaves_the_stack(machine):
    assert jobs.idle_state(Access.read(machine.access)) is None
    machine.step(PLAN, "idle")
    assert jobs.idle_state(Access.read(machine.access)).limit_minutes == 60
    machine.step(PLAN, "verify", STEPS="prepare", PROBES="")
    assert idle_after(machine, 7200) is None
    assert machine.attempt("systemctl is-active gpurig-idle.timer").stdout == "inactive\n"
    assert "is off" in gpurig("snooze").stdout


@day.chapter
def typing_and_a_busy_cpu_count_but_a_terminal_that_only_shows_output_does_not(machine):
    machine.step(PLAN, "idle")
    machine.run("sudo systemctl stop gpurig-idle.timer")
    assert "busy CPU" in machine.run("sudo sh", SPIN)
    command = [
        *machine.ssh[:-2],
        "-tt",
        *machine.ssh[-2:],
        "while sleep 0.2; do echo shown; done & read -r; echo got; cat",
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as terminal:
        try:
            terminal.stdout.readline()
            assert idle_after(machine, 7200).warned
            next(line for line in terminal.stdout if b"This machine is idle" in line)
            terminal.stdin.write(b"\n")
            next(line for line in terminal.stdout if b"got" in line)
            assert machine.run("sudo systemctl start gpurig-idle; gpurig-idle").startswith(
                "The last activity was typing"
            )
        finally:
            terminal.kill()


@day.chapter
def idle_stop_spares_a_busy_machine_and_stops_an_idle_one_after_a_warning(machine):
    job = detached("sleep 600")
    assert idle_after(machine, 7200).last_activity == f"job {job}"
    gpurig("cancel")

    assert reply("snooze", "3h")["idle"]["snoozed_seconds"] > 10000
    assert not idle_after(machine, 7200).warned
    assert "snoozed" not in machine.run("gpurig-idle snooze off")
    assert idle_after(machine, 0).warned
    assert "stops in 10 min" in machine.run("sudo journalctl -u gpurig-idle --priority warning")
    machine.run("sudo mkdir /scratch && sudo mount -t tmpfs -o uid=$(id -u) none /scratch && echo 42 >/scratch/result")
    machine.attempt("sudo python3 - 601 && sudo systemctl start gpurig-idle", AGE)
    until(lambda: not machine.guest.supervisor())
    assert "gpurig start sandbox" in reply("jobs")["problems"][0]["fix"]


@day.chapter
def scratch_was_saved_and_a_login_says_so(machine):
    machine.guest.start()
    wait_for_login(machine)
    assert machine.run("cat /data/scratch-saved/*/result && rm -r /data/scratch-saved") == "42"
    machine.run("sudo systemctl start gpurig-idle")
    assert "/scratch was saved to /data/scratch-saved/" in jobs.idle_state(Access.read(machine.access)).notes[0]
    login = [*machine.ssh[:-2], "-tt", *machine.ssh[-2:]]
    assert (
        "/scratch was saved"
        in subprocess.run(login, input="exit\n", capture_output=True, text=True, check=False).stdout
    )


def test_jobs_run_until_the_idle_machine_stops(request):
    day.run(request)


@pytest.mark.slow
def test_a_sweep_of_more_than_sshd_lets_in_at_once_starts_each_job_once(machine):
    wanted = job_request(["true"], "sweep")
    wanted |= {"project": "none", "local_home": "/none", "has_gpus": False, "may_sudo": True}
    with ThreadPoolExecutor(30) as pool:
        started = list(pool.map(lambda _: jobs.start_job(Access.read(machine.access), None, wanted).id, range(30)))
    assert sorted(started) == [job.id for job in jobs.list_jobs(Access.read(machine.access))]
