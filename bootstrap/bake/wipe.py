"""Keeps the free blocks of an unmounted ext4 file system, where deleted files live on, out of an image.

wipe.py ROOT zeroes them. Those that are zero already are not written, or a snapshot would store them.
wipe.py ROOT DISK OFFSET FRESH copies all else of the disk that holds ROOT at OFFSET. That is for an encrypted EBS
volume, whose unwritten blocks read as random bytes and could not be spared.
"""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

CHUNK = 1 << 20


def free_ranges(root: str) -> Iterator[tuple[int, int]]:
    """Each one's first byte and the byte after it, in order."""
    listing = subprocess.run(["dumpe2fs", root], capture_output=True, text=True, check=True).stdout
    [block] = map(int, re.findall(r"^Block size: +(\d+)$", listing, re.MULTILINE))
    # Only a group's line is indented. The header's holds a count.
    for group in re.findall(r"^ +Free blocks: (.*)$", listing, re.MULTILINE):
        for first, last in re.findall(r"(\d+)(?:-(\d+))?", group):
            yield int(first) * block, (int(last or first) + 1) * block


def wipe(device: str) -> None:
    with Path(device).open("r+b") as disk:
        for start, end in free_ranges(device):
            for place in range(start, end, CHUNK):
                zeros = bytes(min(CHUNK, end - place))
                disk.seek(place)
                if disk.read(len(zeros)) != zeros:
                    disk.seek(place)
                    disk.write(zeros)
        disk.flush()
        os.fsync(disk.fileno())


def copy_used(root: str, disk: str, offset: int, fresh: str) -> None:
    """Zeros are written too, since the fresh disk holds none."""
    with Path(disk).open("rb") as source, Path(fresh).open("r+b") as target:
        size, used_from = source.seek(0, os.SEEK_END), 0
        for start, end in [*((offset + start, offset + end) for start, end in free_ranges(root)), (size, size)]:
            source.seek(used_from)
            target.seek(used_from)
            for place in range(used_from, start, CHUNK):
                target.write(source.read(min(CHUNK, start - place)))
            used_from = end
        target.flush()
        os.fsync(target.fileno())


if __name__ == "__main__":
    if len(sys.argv) > 2:
        copy_used(sys.argv[1], sys.argv[2], int(sys.argv[3]), sys.argv[4])
    else:
        wipe(sys.argv[1])
