"""The samples that take a booted guest to a verified one."""

import json
import os
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import psutil

from gpurig.base.problems import refuse
from gpurig.plan.payload import build_payloads, digest
from gpurig.remote import modules
from gpurig.sandbox import baked
from gpurig.sandbox import stack as sandbox
from gpurig.sandbox.guest import Guest
from gpurig.sandbox.image import run

from . import peers
from .empty import AS_NEW
from .link import Link, megabytes_received
from .samples import Job, Sample
from .stacks import Stack, timed

STEPS = "var/lib/gpurig/steps"
# SSH alone takes the other way.
_MOST_MEGABYTES_BESIDE_THE_LINK = 10


@dataclass(frozen=True)
class Installs:
    link: Link
    venv: Path
    skip: tuple[str, ...]

    @property
    def image(self) -> str:
        """Named after its steps, since one from other code would run them again."""
        payloads = build_payloads(Stack("speed", self.skip).plan.steps)
        return "speed-" + digest([payload.inputs_hash for payload in payloads.values()])[:12]

    def take(self, job: Job) -> Sample:
        if job.tool != "gpurig":
            stack = Stack(f"speed-{job.tool}", self.skip)
            with stack.booted(), peers.command_of(job.tool, stack, self.venv) as (command, variables):
                return self._measure(job, stack.guest, lambda: timed(job.tool, command, variables))
        stack = self.baked_stack() if job.measure == "baked" else Stack("speed-gpurig", self.skip)
        if job.measure == "install":
            shutil.rmtree(modules.cache(), ignore_errors=True)
        elif job.measure == "second" and not (self.skip or modules.cache().exists()):
            self.take(Job("install", link="unshaped"))
        elif job.measure == "disk" and not stack.disk.exists():
            self.take(Job("second", link="unshaped"))
        with stack.booted(takes_disk=job.measure == "disk", leaves_disk=job.measure == "second"):
            variables = {} if job.measure == "disk" else {AS_NEW: "yes"}
            return self._measure(job, stack.guest, lambda: stack.gpurig("up", "--yes", variables=variables))

    def baked_stack(self) -> Stack:
        if not baked.root_of(self.image):
            shutil.rmtree(baked.folder_of(""), ignore_errors=True)
            with (stack := Stack("speed-bake", self.skip)).booted():
                stack.gpurig("up", "--yes")
                stack.gpurig("bake", "--name", self.image)
        return Stack("speed-baked", self.skip, self.image)

    def count_builds(self) -> int:
        """On three new nodes, with no module kept."""
        shutil.rmtree(modules.cache(), ignore_errors=True)
        stack = Stack("speed-nodes", ("cuda", "jax", "ray"), nodes=3)
        try:
            stack.gpurig("up", "--yes")
            logs = (sandbox.guest_of(stack.name, rank).folder / "root" / STEPS / "driver/log" for rank in range(3))
            # DKMS's own words.
            return sum("Building module" in log.read_text() for log in logs)
        finally:
            stack.gpurig("down", "--yes", "--delete-data")

    def _measure(self, job: Job, guest: Guest, install: Callable[[], float]) -> Sample:
        self.link.attach(guest, shaped=job.link == "shaped")
        self.link.cache.misses.clear()
        # Or this sample would pay for writing the last one's files.
        os.sync()
        began, busy = time.time(), _busy_seconds()
        seconds = install()
        busy, root = _busy_seconds() - busy, guest.folder / "root"
        megabytes, beside = megabytes_received(guest)
        # The deployer sends a kept module over SSH.
        sent = sum(copy.stat().st_size for copy in modules.cache().glob("*")) / 1e6 * (job.measure == "second")
        if beside - sent > _MOST_MEGABYTES_BESIDE_THE_LINK:
            raise refuse(
                "not-checked", job.tool, f"It downloaded {beside:.0f} MB past the cache.", "Make it honour the proxy."
            )
        report = root / (f"{STEPS}/verify/work/result.json" if job.tool == "gpurig" else peers.REPORT)
        if not report.exists():
            raise refuse(
                "not-verified", job.tool, "It ended without verifying the guest.", f"See {Path('../logs').resolve()}."
            )
        return Sample(
            job=job,
            values={"seconds": [seconds], "cpu": [busy], "megabytes": [megabytes + sent]},
            misses=len(self.link.cache.misses),
            passed=[check["name"] for check in json.loads(report.read_text())["checks"] if check["status"] == "passed"],
            packages=_packages(root),
            steps={
                work.parent.name: ((work / "lib/common.sh").stat().st_mtime - began, ended(work.parent) - began)
                for work in root.glob(f"{STEPS}/*/work")
            },
        )


def ended(step: Path) -> float:
    return float(json.loads((step / "record.json").read_text())["time"])


def _busy_seconds() -> float:
    times = psutil.cpu_times()
    return times.user + times.nice + times.system + times.irq + times.softirq


def _packages(root: Path) -> list[str]:
    """Debian's, conda's and PyPI's, with their versions."""
    found = run("chroot", root, "dpkg-query", "--show", "--showformat=${Package}-${Version}\n").split()
    for pattern in ("conda-meta/*.json", "lib/python3*/site-packages/*.dist-info", "*.dist-info", "wheels/*.dist-info"):
        found += [path.stem for path in root.glob(f"opt/*/*/{pattern}")]
    return sorted(set(found))
