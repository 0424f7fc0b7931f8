"""pack.py PACKAGES TARBALLS: each folder becomes a Hex tarball. `mix hex.build` would take a second for each."""

import hashlib
import io
import sys
import tarfile
from pathlib import Path


def contents_of(folder):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz", format=tarfile.GNU_FORMAT) as tar:
        for path in sorted(folder.rglob("*")):
            if path.is_file() and path.name != "metadata.config":
                tar.add(path, path.relative_to(folder))
    return packed.getvalue()


for folder in Path(sys.argv[1]).iterdir():
    parts = {
        "VERSION": b"3",
        "metadata.config": (folder / "metadata.config").read_bytes(),
        "contents.tar.gz": contents_of(folder),
    }
    parts["CHECKSUM"] = hashlib.sha256(b"".join(parts.values())).hexdigest().upper().encode()
    with tarfile.open(Path(sys.argv[2], f"{folder.name}.tar"), "w", format=tarfile.GNU_FORMAT) as tarball:
        for name, data in parts.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tarball.addfile(member, io.BytesIO(data))
