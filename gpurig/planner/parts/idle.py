"""Idle stop: a timer on the machine that powers it off."""

from gpurig.catalog import catalog
from gpurig.plan import Recipe, Step
from gpurig.planner.findings import Findings
from gpurig.planner.parts.common import Site, Wish

_PATH = "limits.idleStop"
_FILES = ("idle/decide.py", "idle/observe.py", "idle/watch.py", "lib/units.sh")
_CLUSTER_FILES = ("idle/peers.py", "idle/ray_work.py", "idle/together.py")


def recipes(wish: Wish) -> dict[str, Recipe]:
    return {}


def check(wish: Wish, findings: Findings) -> None:
    machine, cloud = wish.machine, catalog().clouds.get(wish.machine.cloud)
    if not wish.spec.limits.idle_stop:
        return
    if machine.cloud == "host":
        findings.add("warning", _PATH, "gpurig never powers off an existing host.", "Remove this key.")
    if cloud is None or wish.spec.rehearsal:
        return
    if machine.provisioning == "reservation":
        findings.add("warning", _PATH, "A reservation is billed whether or not its machine runs.", "Write off.")
    elif machine.gpu in cloud.scarce_gpus or (machine.gpu and machine.provisioning != "standard"):
        kind = machine.gpu if machine.provisioning == "standard" else f"{machine.provisioning} {machine.gpu}"
        message = f"{kind} capacity is scarce on {cloud.title}, so a stopped machine may not get its GPUs back."
        findings.add("warning", _PATH, message, "To hold on to them, run `gpurig snooze` or write off.")


def steps(site: Site) -> list[Step]:
    minutes = site.spec.limits.idle_stop
    if not minutes or site.plan.host:
        return []
    # Before the long steps, so that a machine on which one of them fails still stops.
    files = _FILES if site.plan.node_count == 1 else (*_FILES, *_CLUSTER_FILES)
    return [Step("idle", 5, {"MINUTES": str(minutes)}, files, after=site.present("prepare", "cluster"))]
