"""Writes the stand-ins into a folder. With that folder on PATH, `pulumi preview` needs no cloud account."""

import sys
from pathlib import Path

from gpurig.rehearsal.plugins import install

if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
    sys.exit("usage: python -m gpurig.rehearsal FOLDER")
folder = Path(sys.argv[1]).resolve()
install(folder, folder / "cloud")
print(folder)
