"""Link the programs of the packages in $CONDA, and no others of the prefix: link_programs.py PREFIX FOLDER"""

import json
import os
import re
import sys
from pathlib import Path


def main(prefix: Path, folder: Path) -> None:
    found = (json.loads(file.read_bytes()) for file in prefix.glob("conda-meta/*.json"))
    records = {record["name"]: record for record in found}

    def programs(spec: str) -> list[str]:
        files = records.get(re.split(r"[ =<>!~]", spec)[0], {}).get("files", ())
        return [file for file in files if Path(file).parent.name in ("bin", "sbin") and file.count("/") == 1]

    for spec in os.environ["CONDA"].splitlines():
        # Some packages only stand for others.
        parts = records[re.split(r"[=<>!~]", spec)[0]]["depends"]
        others = [file for part in parts if not part.startswith("python ") for file in programs(part)]
        if not (files := programs(spec) or others):
            sys.exit(f"{spec} has no program")
        for file in files:
            link = folder / Path(file).name
            link.unlink(missing_ok=True)
            link.symlink_to(prefix / file)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
