"""Faults that end something: a connection, a step, a provider, `up`, the power, the machine.

Each function strikes, checks that it hit and what was said, and returns the run that it struck.
"""

import re
import subprocess
import time

from support import killing

from faults import real_steps
from gpurig.sandbox.host import as_root

_DROPPED = "the connection dropped|waiting for the machine"
_LATEST_SECONDS = 3


def at_its_moment(rig, fault):
    """Starts an `up`, and returns it when the fault is due."""
    if fault.real:
        return real_steps.at_its_moment(rig, fault)
    if "creating" in fault.kind + fault.variant:
        return _while_the_vm_is_made(rig, fault)
    rig.edit(fault)
    run = rig.start()
    if "at any moment" in fault.variant:
        victim = killing.COMMAND_PROVIDER if fault.kind == "killed provider" else killing.ENGINE
        run.until(lambda: killing.members(run.pid, victim), "Pulumi started")
        due = time.monotonic() + fault.moment * _LATEST_SECONDS
        run.until(lambda: time.monotonic() > due or rig.has_reached(fault), "its moment")
        run.until(lambda: killing.members(run.pid, victim), "Pulumi started again")
        if not rig.has_reached(fault):
            rig.let_go(fault.number)
    else:
        rig.reach(run, fault)
    return run


def _while_the_vm_is_made(rig, fault):
    rig.down()
    rig.write_step(fault.step, late=f": {fault.number}")
    run = rig.start()
    run.until(lambda: rig.has_vm, "the VM was asked for")
    time.sleep(fault.moment * 0.2)
    assert not rig.guest.supervisor(), "the fault missed: the VM is there already"
    return run


def ancestors(rig, fault):
    """In the guest, the ids of the step's script, its worker, the runner's front and its SSH session."""
    chain = [line.split(maxsplit=1) for line in rig.note(f"{fault.number}.reached").read_text().splitlines()]
    return [pid for pid, _ in chain[:3]] + [next(pid for pid, name in chain if name.startswith("sshd"))]


def cut_connection(rig, fault):
    run = at_its_moment(rig, fault)
    _, _, front, session = ancestors(rig, fault)
    every = r"$(grep -lsa '^sshd[-a-z]*: .*@notty' /proc/[0-9]*/cmdline | cut -d/ -f3)"
    victims = {"one session": session, "every session": f"{session} {every}", "runner's front": front}
    rig.sh(f"kill -KILL {victims[fault.variant]}")
    rig.wait(run).must_say(_DROPPED)
    return run


def killed_step(rig, fault):
    run = at_its_moment(rig, fault)
    script, worker, _, _ = ancestors(rig, fault)
    victims = {"script": script, "worker": worker, "script and worker": f"{worker} -{script}"}
    rig.sh(f"kill -KILL -- {victims[fault.variant]}")
    run.wait().must_fail("step-failed", "was killed")
    return run


def killed_provider(rig, fault):
    run = at_its_moment(rig, fault)
    of_cloud, cloud = fault.variant.startswith("cloud's"), killing.cloud_of(run.pid)
    victims = killing.members(run.pid, killing.CLOUD if of_cloud else killing.COMMAND_PROVIDER)
    assert killing.kill(victims), "the fault missed: there was no provider"
    rig.wait(run)
    killing.wait_for_the_end(cloud)
    # One that had done its work already is not missed.
    if not (run.finished and fault.variant == "at any moment"):
        run.must_fail("pulumi-error", "provider")
    return run


def killed_up(rig, fault):
    run = at_its_moment(rig, fault)
    who, cloud = fault.variant.partition(",")[0], killing.cloud_of(run.pid)
    run.cloud = cloud
    everything = killing.all_but_the_cloud(run.pid)
    run.orphans = [process for process in everything if re.search(r"\bpulumi[- ]", killing.command_line(process))]
    victims = {"gpurig": [run.process], "engine": killing.members(run.pid, killing.ENGINE), "all": everything}[who]
    assert killing.kill(victims), "the fault missed: it had ended"
    run.wait()
    if who == "engine":
        run.must_fail("pulumi-error", "was killed")
    else:
        assert run.was_killed, "the fault missed: it had ended"
    # An engine that lives on still uses its cloud.
    if who != "gpurig":
        killing.wait_for_the_end(cloud)
    return run


def _cut_the_power(rig):
    supervisor = rig.guest.supervisor()
    subprocess.run(as_root(["kill", "-KILL", str(rig.init.pid)]), check=True)
    killing.wait_for_the_end([supervisor])


def power_cut(rig, fault):
    run = at_its_moment(rig, fault)
    _cut_the_power(rig)
    if rig.place == "host":
        rig.guest.start()
    rig.wait(run).must_say(_DROPPED)
    if not run.finished:
        run.must_fail("unreachable", "not be reached|not reach")
    return run


def removed_host(rig, fault):
    run = at_its_moment(rig, fault)
    if rig.place == "host":
        _cut_the_power(rig)
        run.wait().must_fail("unreachable", "Could not reach")
        rig.mends.append(lambda: _reinstall(rig))
        return run
    # Held still, so that `up` does not start again what is about to go.
    run.process.suspend()
    try:
        _cut_the_power(rig)
        rig.guest.remove() if rig.place == "sandbox" else rig.project.cloud.remove(rig.project.vm)
        assert not rig.has_vm
    finally:
        run.process.resume()
    rig.wait(run).must_say(_DROPPED)
    if not run.finished:
        run.must_fail("unreachable", "not be reached")
    return run


def _reinstall(rig):
    """Another system at the same address, with the old one's host key and /data."""
    rig.guest.start()
    rig.sh(f"rm -r {rig.folder} /var/tmp/faults/*.stamp; systemd-id128 new >/etc/machine-id")


def second_up(rig, fault):
    run = at_its_moment(rig, fault)
    rig.start().wait().must_fail("busy", "in use by")
    assert not run.is_over, "the second `up` ended the first"
    rig.let_go(fault.number)
    return rig.wait(run)
