"""The home and the jobs' records on the data disk, with real mounts, sshd and systemd."""

from contextlib import ExitStack
from dataclasses import replace

import pytest
from support.jobs import until
from support.machine import Machine, wait_for_login
from support.needs import need_sandbox
from support.project import LIGHT_PREPARE
from support.scenario import Scenario
from support.ssh import ssh_command
from support.steps import sandbox_plan

from gpurig.base import paths, ssh_keys
from gpurig.machine import jobs
from gpurig.plan import LOGIN_USER, Step
from gpurig.remote.ssh import Access
from gpurig.sandbox.guest import Description, Guest, free_port, grow_disk

pytestmark = [pytest.mark.guest, pytest.mark.more]
PLAN = sandbox_plan(disks={"data": "1GB"})
# What `prepare` did before homes were kept.
ONLY_THE_DISK = 'source lib/disk.sh; set_up_data "$DATA_DEVICE" "$LOGIN_USER"'
WORK = r"""
mkdir -p work/empty && cd work && head -c 30M /dev/urandom >weights && ln weights same && ln -s nowhere link
truncate -s 5G sparse && echo odd >"$(printf -- '-a b\n\377')" && chmod 400 weights
echo 'alias mine=yes' >>~/.bashrc; echo 'Host github' >~/.ssh/config
"""
LISTING = "cd ~/work && find . ! -name count ! -type d -printf '%p %y %m %n %s %T@ %l\\n' | sort | cksum; cksum weights"
COUNT = "cd ~/work; echo started; until [ -e /tmp/end ]; do echo . >>count; sleep 0.1; done; echo ended | tee -a count"
# The real research step, with a git that only writes a file, and nothing to install.
CODE = "/opt/gpurig/env-a/src-0123456789ab"
NO_INSTALLS = r"""
for name in old_python_variables in_environment; do eval "$name() { :; }"; done
register_environment() { cat; }
old_python_install() {
  mkdir -p "$PREFIX/lib/python2.7/site-packages"
  install -D /dev/stdin "$PREFIX/bin/git" <<<'#!/bin/sh
echo fetched >"$2/model.py"'
}
"""
SERVICE = f"""[Service]
User={LOGIN_USER}
WorkingDirectory=~
ExecStart=sleep infinity

[Install]
WantedBy=multi-user.target
"""
life = Scenario()


class Vms:
    """One after the other on one data disk, each with a key of its own."""

    def __init__(self, cleanup):
        self.cleanup, self.disk = cleanup, paths.home() / "kept.img"
        self.guest = Guest(paths.home() / "guests/home")
        cleanup.callback(self.guest.remove)
        grow_disk(self.disk, 1)

    def new(self, user=LOGIN_USER):
        self.guest.remove()
        self.key = ssh_keys.new_private_key()
        login = {"user": user, "public_key": ssh_keys.public_key_of(self.key), "port": free_port()}
        self.guest.create(Description(runtime="nspawn", boot_gb=25, mtu=1500, data_disk=self.disk, **login))
        self.guest.start()
        self.machine = self.with_key(self.key)
        self.run = self.machine.run
        wait_for_login(self.machine)

    def access(self, key):
        login = {name: getattr(self.guest.description, name) for name in ("address", "port", "user")}
        return login | {"private_key": key, "host_key": self.guest.host_key}

    def with_key(self, key):
        return Machine(self.guest, self.cleanup.enter_context(ssh_command(self.access(key))))

    def lets_in(self, key):
        return self.with_key(key).attempt("true").returncode == 0

    def restart(self, has_disk=True, disk_gb=1):
        self.guest.stop()
        grow_disk(self.disk, disk_gb)
        self.guest.describe(self.guest.description.model_copy(update={"data_disk": self.disk if has_disk else None}))
        self.guest.start()
        wait_for_login(self.machine)

    def prepare(self, script=LIGHT_PREPARE):
        texts = {"steps/prepare.sh": f"source lib/common.sh\n{script}"}
        steps = [replace(step, texts=texts, reuse_result=False) for step in PLAN.steps if step.name == "prepare"]
        return self.machine.step(PLAN._replace(steps=steps), "prepare", LOGIN_USER=self.guest.description.user)

    def check_out_research(self):
        parameters = {"NAME": "a", "PREFIX": "/opt/gpurig/env-a", "REPOSITORY": "none", "REVISION": "0123456789abcdef"}
        parameters |= {"MODULE": "model", "LOGIN_USER": self.guest.description.user}
        texts = {"lib/packages.sh": "", "lib/environment.sh": "", "lib/old-python.sh": NO_INSTALLS}
        step = Step("research", 1, parameters, ("lib/keep.sh",), texts=texts)
        self.machine.step(PLAN._replace(steps=[step]), "research")

    def start_job(self, script, restart=False):
        wanted = {"name": "job", "command": ["sh", "-c", script], "restart": restart, "may_sudo": True}
        wanted |= dict.fromkeys(("environment", "container", "workdir", "has_gpus"))
        job = jobs.start_job(
            Access.read(self.access(self.key)), None, wanted | {"project": "none", "local_home": "/none"}
        )
        until(lambda: self.jobs()[job.id][1])

    def jobs(self):
        listed = jobs.list_jobs(Access.read(self.access(self.key)))
        return {job.id: (job.state, self.run(f"cat {job.log}")) for job in listed}

    def is_on_the_disk(self, path):
        return len(set(self.run(f"stat -c %d /data {path}").split())) == 1


@pytest.fixture
def vms():
    need_sandbox("nspawn")
    with ExitStack() as cleanup:
        yield Vms(cleanup)


@life.chapter
def a_home_that_does_not_fit_stays_whole_and_that_is_said(vms):
    vms.new()
    vms.prepare(ONLY_THE_DISK)
    vms.run(WORK)
    vms.listing = vms.run(LISTING)
    vms.start_job("echo first")
    vms.start_job(COUNT)
    vms.run("fallocate -l $(($(df -B1 --output=avail /data | tail -n 1) - 20000000)) /data/filler")
    assert "/home/gpurig stays on the boot disk, and is lost with the VM: the data disk lacks" in vms.prepare()
    assert vms.run("sudo gpurig-keep check").startswith("check|not verified|data-disk|/home/gpurig stays")
    assert vms.run(f"rm /data/filler; {LISTING}") == vms.listing


@life.chapter
def what_a_job_uses_is_copied_but_does_not_move_under_it(vms):
    said = vms.prepare()
    assert "/home/gpurig is in use" in said and "/var/lib/gpurig/jobs is in use" in said
    assert not vms.is_on_the_disk("~")
    assert vms.jobs() == {1: ("succeeded", "first"), 2: ("running", "started")}


@life.chapter
def once_the_job_ends_both_move_although_the_copy_was_cut_short(vms):
    vms.run("sudo sh -c 'truncate -s 1M /data/.gpurig/copies/*/home/gpurig/work/weights'; touch /tmp/end")
    # Seen from outside the home, or this session would hold it back.
    vms.run("cd / && timeout 100 sh -c 'until mountpoint -q /var/lib/gpurig/jobs && mountpoint -q ~; do sleep 1; done'")
    assert vms.is_on_the_disk("~ /var/lib/gpurig/jobs /data/home/gpurig/work /data/.gpurig/jobs/2")
    assert vms.run(LISTING) == vms.listing
    assert vms.run("tail -n 1 work/count") == "ended"
    assert vms.jobs() == {1: ("succeeded", "first"), 2: ("succeeded", "started\nended")}
    assert "in use" not in vms.prepare()


@life.chapter
def research_code_is_checked_out_onto_the_disk(vms):
    vms.check_out_research()
    assert vms.run(f"cat /data/research/a-*/model.py && echo edited >{CODE}/model.py") == "fetched"


@life.chapter
def a_home_that_is_made_writable_for_all_does_not_lock_the_user_out(vms):
    vms.run("chmod 777 /data/home/gpurig")
    until(lambda: vms.lets_in(vms.key))
    assert vms.run("stat -c %a ~").strip() == "755"


@life.chapter
def a_service_that_starts_in_the_home_at_boot_finds_it_whole(vms):
    vms.run("sudo tee /etc/systemd/system/notebook.service && sudo systemctl enable notebook", SERVICE)
    vms.restart()
    assert vms.is_on_the_disk("~ /proc/$(systemctl show --value --property=MainPID notebook)/cwd/")
    assert vms.run(LISTING) == vms.listing
    vms.run("sudo systemctl disable --now notebook")


@life.chapter
def without_the_disk_the_same_keys_let_in(vms):
    # As Google's agent writes the file.
    old, vms.key = vms.key, ssh_keys.new_private_key()
    vms.run("cd .ssh && cat >new && mv new authorized_keys", ssh_keys.public_key_of(vms.key))
    vms.machine = vms.with_key(vms.key)
    vms.run = vms.machine.run
    vms.restart(has_disk=False)
    assert not vms.lets_in(old)
    assert vms.run("ls -A") == ".ssh"


@life.chapter
def what_was_done_meanwhile_joins_the_rest_when_the_disk_is_back_and_larger(vms):
    vms.run("mkdir work && echo newer >work/count && echo meanwhile >note")
    vms.start_job("echo meanwhile")
    vms.restart(disk_gb=2)
    assert vms.run(LISTING) == vms.listing
    assert vms.run("cat note work/count; tail -n 1 set-aside-*/work/count").split() == ["meanwhile", "newer", "ended"]
    assert [log for _, log in vms.jobs().values()] == ["first", "started\nended", "meanwhile"]
    assert vms.run("df -BG --output=size /data").split()[-1] == "2G"
    assert vms.run(f"cat {CODE}/model.py") == "edited"


@life.chapter
def a_new_vm_with_another_user_and_key_has_the_work_and_none_of_the_old_keys(vms):
    old = vms.key
    vms.start_job("echo training; sleep 600", restart=True)
    # A home that sshd would not trust, with a key in it.
    vms.run("cp .ssh/authorized_keys /data/home/gpurig/.ssh/ && chmod 777 ~")
    vms.new("ada")
    vms.run("sudo sh -c \"sed -i 's/^ada:x:[0-9]*:/ada:x:1234:/' /etc/passwd && chown -R ada /home/ada\"")
    vms.prepare()
    assert vms.lets_in(vms.key) and not vms.lets_in(old)
    assert vms.run(LISTING) == vms.listing
    assert vms.run("tail -qn 1 .bashrc .ssh/config; echo $PWD").split("\n") == [
        "alias mine=yes",
        "Host github",
        "/home/ada",
    ]
    assert vms.run("find ~ ! -user ada") == ""
    assert vms.jobs()[4] == ("interrupted", "training")
    vms.check_out_research()
    assert vms.run(f"cat {CODE}/model.py") == "edited"


@life.chapter
def a_vm_that_is_deleted_before_its_home_could_move_loses_nothing(vms):
    vms.guest.remove()
    vms.disk.unlink()
    grow_disk(vms.disk, 1)
    vms.new()
    vms.prepare(ONLY_THE_DISK)
    vms.start_job("trap 'echo saved >checkpoint; exit' TERM; echo training; while :; do sleep 0.1; done")
    assert "/home/gpurig is in use" in vms.prepare()
    vms.new()
    vms.prepare()
    assert vms.run("cat checkpoint") == "saved"
    state, log = vms.jobs()[1]
    assert (state, log.split()[0]) == ("interrupted", "training")


def test_work_moves_to_the_data_disk_and_on_to_a_new_vm(request):
    life.run(request)
