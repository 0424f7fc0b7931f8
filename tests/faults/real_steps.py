"""Faults within the real `system_packages`, while dpkg works, and the real `cuda`, while its packages arrive."""

import re
import time

_PACKAGES = 60


def at_its_moment(rig, fault):
    log = rig.guest.folder / "root" / rig.records.lstrip("/") / "steps" / fault.step / "log"
    # For apt's lists and the installers.
    rig.write_step("prepare", real=True)
    rig.edit(fault, f"has_not_struck {fault.number} || true")
    run = rig.start()
    rig.reach(run, fault)
    if fault.step == "system_packages":
        lines = 1 + fault.moment * 2 * _PACKAGES
        run.until(lambda: len(re.findall("^(?:Unpacking|Setting up) ", log.read_text(), re.M)) >= lines, "dpkg")
    else:
        cache = rig.guest.folder / "root/opt/gpurig/cache/conda"
        run.until(lambda: any(cache.glob("pkgs/*")), "the first package")
        time.sleep(fault.moment * 5)
    assert not rig.note(f"{fault.step}.stamp").stat().st_mtime > rig.note(f"{fault.number}.reached").stat().st_mtime
    return run


def check(rig, fault):
    assert rig.sh("dpkg --audit") == "", "dpkg has unfinished work"
    program = "gcc" if fault.step == "system_packages" else "nvcc"
    rig.sh(f". /opt/gpurig/env.sh; cd /tmp; echo 'int main() {{}}' >a.cc; {program} a.cc -o a && ./a")
