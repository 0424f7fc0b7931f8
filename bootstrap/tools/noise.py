"""noise.py DEVICE: succeeds if the disk holds only the random bytes that an encrypted EBS volume starts with.

blkid cannot tell. It finds nothing on a damaged file system, and now and then a partition table in random bytes.
"""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

BLOCK, MIB = 4096, 1 << 20
# Whoever writes random bytes to a disk of zeros leaves gaps this early. Later ones may come of growing or copying it.
UNBROKEN = 16 * MIB
_GROUP, _SAMPLES = 128 * MIB, 512
_EVERY_VALUE = bytes(range(256))
# An archive that was written straight to the disk looks random but for its start: gzip, xz, zstd, bzip2, age, openssl.
_STREAMS = (b"\x1f\x8b\x08", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"BZh", b"age-encryption", b"Salted__")


def is_random(block: bytes) -> bool:
    """Headers hold runs of zeros, and text few values. Chance gives either in fewer than one block of 10**15."""
    return bytes(8) not in block and len(_EVERY_VALUE.translate(None, block)) < 8


def places(size: int) -> Iterator[int]:
    """The start, ext4's spare superblocks, the end, where RAID and GPT keep theirs, and samples of the rest."""
    yield from range(0, min(size, 2 * _GROUP), BLOCK)
    yield from (place for base in (3, 5, 7) for power in range(1, 13) if (place := base**power * _GROUP) < size)
    yield from range(max(0, size - MIB), size, BLOCK)
    yield from (size * sample // _SAMPLES // BLOCK * BLOCK for sample in range(_SAMPLES))


def is_noise(device: str) -> bool:
    with Path(device).open("rb") as disk:
        if disk.read(BLOCK).startswith(_STREAMS):
            return False
        for place in places(disk.seek(0, os.SEEK_END)):
            block = os.pread(disk.fileno(), BLOCK, place)
            if not ((place >= UNBROKEN and block == bytes(BLOCK)) or is_random(block)):
                return False
    return True


if __name__ == "__main__":
    sys.exit(0 if is_noise(sys.argv[1]) else 1)
