"""When the data disk is formatted: the real library and the real tools, on files."""

import gzip
import os
import random
import shutil
import struct
import subprocess

import pytest

from gpurig.base import paths

MIB = 1 << 20
PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"
pytestmark = pytest.mark.skipif(not shutil.which("mkfs.ext4", path=PATH), reason="needs e2fsprogs")


def noise(size):
    return random.Random(size).randbytes(size)


def write(disk, place, data):
    with disk.open("r+b") as file:
        file.seek(place)
        file.write(data)


def run(*command):
    return subprocess.run(command, env={"PATH": PATH}, capture_output=True, text=True, check=False).stdout.strip()


@pytest.fixture
def disk(tmp_path):
    """As a new encrypted volume. The rest is a hole."""
    path = tmp_path / "disk"
    path.write_bytes(noise(17 * MIB))
    os.truncate(path, 1024 * MIB)
    yield path
    path.unlink()


def is_formatted(disk, starts_as_noise="yes", fstab=""):
    (disk.parent / "fstab").write_text(fstab)
    environment = {"PATH": PATH, "WORK": str(disk.parent), "DATA_NOISE": starts_as_noise}
    for name in ("lib/common.sh", "lib/disk.sh", "tools/noise.py"):
        (disk.parent / name).parent.mkdir(exist_ok=True)
        shutil.copy(paths.BOOTSTRAP / name, disk.parent / name)
    script = 'source lib/common.sh; source lib/disk.sh; FSTAB=$WORK/fstab; format_if_blank "$0"'
    before = disk.stat().st_mtime_ns
    done = subprocess.run(["bash", "-c", script, disk], cwd=disk.parent, env=environment, capture_output=True)
    if done.returncode:
        assert "neither blank nor ext4" in (disk.parent / "cause").read_text(), done.stderr
    assert (disk.stat().st_mtime_ns != before) == (b"formatting" in done.stdout)
    return b"formatting" in done.stdout


def test_a_volume_of_random_bytes_is_formatted_once(disk):
    assert is_formatted(disk)
    assert "LABEL=gpurig-data" in run("blkid", "--probe", "--output", "export", disk)
    assert not is_formatted(disk)


def test_so_is_one_of_zeros(disk):
    os.truncate(disk, 0)
    os.truncate(disk, 1024 * MIB)
    assert is_formatted(disk)


@pytest.fixture
def misleading(disk):
    """One in which blkid sees a partition table by chance."""
    os.truncate(disk, 64 << 30)
    # Atari's has no magic number: a disk's size, one partition and a list of bad sectors that fit are enough.
    write(disk, 0x1C2, struct.pack(">IB3sII", 0x07654321, 0x81, b"q7Z", 0x01234567, 0x02345678))
    write(disk, 0x1F6, struct.pack(">II", 0x01020304, 0x02030405))
    if run("blkid", "--probe", "--output", "value", "--match-tag", "PTTYPE", disk) != "atari":
        pytest.skip("this blkid is not misled")
    return disk


def test_and_one_in_which_blkid_sees_a_partition_table_by_chance(misleading):
    assert is_formatted(misleading)
    assert "atari" not in run("blkid", "--probe", misleading)


def test_such_a_local_disk_becomes_scratch(misleading):
    functions = (paths.BOOTSTRAP / "tools/scratch.sh").read_text().partition("\nif ! mountpoint")[0]
    run("bash", "-c", f'{functions}\nmount() {{ :; }}; devices=("$1"); mount_own', "-", "0:0", misleading)
    assert "LABEL=gpurig-scratch" in run("blkid", "--probe", "--output", "export", misleading)


def test_random_bytes_are_data_on_a_disk_that_starts_as_zeros_or_that_this_machine_has_mounted(disk):
    assert not is_formatted(disk, starts_as_noise="")
    assert not is_formatted(disk, fstab=f"{disk} /data ext4 defaults 0 2\n")


@pytest.mark.parametrize(
    "damage",
    [lambda: bytes(4 * MIB), lambda: noise(17 * MIB), lambda: noise(MIB) * 300],
    ids=["zeros", "random bytes", "random bytes past the first spare superblock"],
)
def test_a_file_system_whose_start_was_overwritten_is_left_alone(disk, damage):
    run("mkfs.ext4", "-qF", "-E", "nodiscard", disk)
    write(disk, 0, damage())
    assert not is_formatted(disk)


@pytest.mark.parametrize(
    ("place", "data"),
    [
        (0, b"LUKS\xba\xbe\x00\x01aes".ljust(40, b"\0")),
        (0, gzip.compress(noise(MIB))),
        (5 * MIB, b"Dear reader, these are my only notes. " * 300),
        (8 * MIB, bytes(4096)),
        (1024 * MIB - 8192, b"\xfc\x4e\x2b\xa9\x01"),
    ],
    ids=["a header", "an archive", "text", "encrypted blocks among zeros", "RAID's mark at the end"],
)
def test_anything_else_among_the_random_bytes_is_left_alone(disk, place, data):
    write(disk, place, data)
    assert not is_formatted(disk)
