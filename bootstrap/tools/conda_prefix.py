"""Make a prefix hold the packages in $CONDA, or exactly those in $CONDA_PINS: conda_prefix.py PREFIX"""

import asyncio
import contextlib
import json
import os
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from rattler import (
    BuildString,
    ChannelPriority,
    Gateway,
    GenericVirtualPackage,
    PackageName,
    PrefixRecord,
    RepoDataRecord,
    Version,
    VirtualPackage,
    install,
    solve,
)

HEAD_START_SECONDS = 60


async def solved(channels: list[str], specs: list[str], records: Path) -> list[RepoDataRecord]:
    """What is installed keeps its version while it fits, so a step that runs again moves nothing."""
    # The driver installs at the same time, so whether it is there yet must not sway the solver.
    system = [package for package in VirtualPackage.detect() if "cuda" not in package.into_generic().name.normalized]
    installed = {PrefixRecord.from_path(file).sha256 for file in records.glob("*.json")}
    names = [file.name.rsplit("-", 2)[0] for file in records.glob("*.json")]
    kept = [record for record in await listed(channels, names) if record.sha256 in installed] if names else []
    if cuda := os.environ.get("CONDA_CUDA"):
        system.append(GenericVirtualPackage(PackageName("__cuda"), Version(cuda), BuildString("0")))  # type: ignore[arg-type]
    priority = ChannelPriority.Disabled if len(channels) > 1 else ChannelPriority.Strict
    return await solve(channels, specs, virtual_packages=system, locked_packages=kept, channel_priority=priority)


async def listed(channels: list[str], names: list[str]) -> list[RepoDataRecord]:
    found = await Gateway().query(channels, ["linux-64", "noarch"], names, recursive=False)
    return [record for records in found for record in records if record.sha256]


async def pinned(channels: list[str], pins: list[str]) -> list[RepoDataRecord]:
    """Without solving, since the index may since have changed what a package depends on."""
    names = [pin.split()[0] for pin in pins]
    by_checksum = {(record.sha256 or b"").hex(): record for record in await listed(channels, names)}
    if gone := [pin for pin in pins if pin.split()[-1] not in by_checksum]:
        raise LookupError(f"the channel no longer has {', '.join(gone)}; run `gpurig lock --update`")
    return [by_checksum[pin.split()[-1]] for pin in pins]


async def let_the_driver_go_first() -> None:
    """Its compile takes longest, and cannot start while our many connections crowd out its one."""
    marker = Path(os.environ.get("STATE", "/"), "downloading")
    with contextlib.suppress(OSError):
        # By its age, since a killed step leaves it behind.
        while 0 <= time.time() - marker.stat().st_mtime < HEAD_START_SECONDS:
            await asyncio.sleep(0.1)


async def make_prefix(prefix: str) -> None:
    mirror, pins = os.environ["CONDA_MIRROR"], os.environ["CONDA_PINS"].splitlines()
    named = os.environ.get("CONDA_CHANNELS", "conda-forge").splitlines()
    channels = [mirror if mirror and channel == "conda-forge" else channel for channel in named]
    folder = Path(prefix, "conda-meta")
    records = await (pinned(channels, pins) if pins else solved(channels, os.environ["CONDA"].splitlines(), folder))
    for record in sorted(records, key=lambda record: record.name.normalized):
        print(record.name.normalized, record.version, record.build)
    await let_the_driver_go_first()
    with without_address(folder) if os.environ["CONDA_MIRROR"] else contextlib.nullcontext():
        await install(records, prefix, show_progress=False)


@contextlib.contextmanager
def without_address(records: Path) -> Iterator[None]:
    """Each package's record says where it came from, to everyone and in every image."""
    records.mkdir(parents=True, exist_ok=True)
    records.chmod(0o700)
    try:
        yield
    finally:
        for file in records.glob("*.json"):
            record = json.loads(file.read_bytes())
            record |= {"channel": "file:///mirror/", "url": f"file:///mirror/{record['subdir']}/{record['fn']}"}
            file.with_suffix(".new").write_text(json.dumps(record), encoding="utf-8")
            file.with_suffix(".new").replace(file)
        records.chmod(0o755)


def received() -> int:
    """By the whole machine, since we may be waiting for another step's download of the same package."""
    return sum(int(line.partition(":")[2].split()[0]) for line in Path("/proc/net/dev").read_text().splitlines()[2:])


def end_when_stalled(seconds: int) -> None:
    """rattler would wait for a silent server for ever, and its own time limit would end a long download too."""
    while True:
        bytes_then, work_then = received(), time.process_time()
        time.sleep(seconds)
        if received() - bytes_then < 1000 * seconds and time.process_time() - work_then < seconds / 100:
            leave(f"the download stalled for {seconds} seconds")


def leave(error: str = "") -> None:
    """rattler's threads can crash the interpreter while it shuts down."""
    sys.stdout.flush()
    if error:
        print(error, file=sys.stderr, flush=True)
    os._exit(1 if error else 0)


if __name__ == "__main__":
    if stall := os.environ.get("STALL_SECONDS"):
        threading.Thread(target=end_when_stalled, args=[int(stall)], daemon=True).start()
    try:
        asyncio.run(make_prefix(sys.argv[1]))
    except Exception as error:
        leave(f"{type(error).__name__}: {error}")
    leave()
