"""What must hold after every fault."""

import shutil
import time
import traceback
from dataclasses import asdict

from faults import kills, modules, real_steps, supplies, surprises
from faults.rig import new_rig
from faults.schedule import MODULE_KINDS, is_survived

STRIKES = {
    "cut connection": kills.cut_connection,
    "killed step": kills.killed_step,
    "killed provider": kills.killed_provider,
    "killed up": kills.killed_up,
    "killed up, creating": kills.killed_up,
    "power cut": kills.power_cut,
    "apt lock": supplies.apt_lock,
    "truncated download": supplies.bad_download,
    "corrupt download": supplies.bad_download,
    "stalled download": supplies.bad_download,
    "full disk": supplies.full_disk,
    "changed host key": surprises.changed_host_key,
    "stale agent socket": surprises.stale_agent_socket,
    "huge output": surprises.bad_output,
    "invalid output": surprises.bad_output,
    "second up": kills.second_up,
    "removed host": kills.removed_host,
    "damaged module": modules.damaged,
    "killed copy": modules.killed_copy,
    "moved kernel": modules.moved_kernel,
    "undone driver": modules.undone_driver,
}


def _play(rig, fault, rider=None):
    """`rider` is a fault that `up` must survive, and strikes the `up` that recovers."""
    run = STRIKES[fault.kind](rig, fault)
    if is_survived(fault.kind, fault.variant):
        run.must_finish()
    if run.finished:
        rig.check(fault.step)
    else:
        _do_as_a_user(rig, fault)
    # A rider may have to be prepared on the machine.
    if not run.finished and (not rider or "creating" in fault.kind + fault.variant or not rig.is_running):
        rig.up().must_finish()
    if rider:
        STRIKES[rider.kind](rig, rider).must_finish()
    for struck in filter(None, (fault, rider)):
        rig.check(struck.step)
    if fault.kind in MODULE_KINDS:
        modules.check(rig)
    elif fault.real:
        real_steps.check(rig, fault)
    else:
        # These would fail on the next new machine, which has no server.
        for struck in filter(None, (fault, rider)):
            rig.write_step(struck.step)


def _do_as_a_user(rig, fault):
    """A VM goes with whatever is wrong on it. Otherwise the cause is put right, and never the state."""
    mends, rig.mends = rig.mends, []
    if fault.then != "down" or rig.place == "host":
        for mend in mends:
            mend()
    if fault.then != "up":
        rig.write_step(fault.step)
    if fault.then == "down":
        rig.down()


def play_chain(chain, folder):
    """Yields each fault's result. After a failure, the rest of the chain gets a new machine."""
    left = list(chain)
    while left:
        episode, started = left[0], time.monotonic()
        with new_rig(episode[0].place, folder) as rig:
            try:
                rig.up().must_finish()
                rig.fill_data()
                while left:
                    episode, started = left[0], time.monotonic()
                    _play(rig, *episode)
                    if len(left) == 1:
                        rig.down("--delete-data")
                    yield from _results(left.pop(0), started)
            except Exception as error:
                said = "".join(f"A run ended with:\n{run.said[-1500:]}\n" for run in rig.runs[-2:])
                yield from _results(left.pop(0), started, repr(error)[:400], traceback.format_exc() + said)
        shutil.rmtree(folder)


def _results(episode, started, failure="", detail=""):
    """Faults that share a run share its failure."""
    seconds = round((time.monotonic() - started) / len(episode), 1)
    for fault in episode:
        yield asdict(fault) | {
            "format": 1,
            "title": str(fault),
            "seconds": seconds,
            "failure": failure,
            "detail": detail if fault is episode[0] else "",
        }
