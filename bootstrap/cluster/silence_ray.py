"""Takes the usage reporter out of the Ray of this Python.

No setting does. With usage statistics off, it still asks three clouds' metadata services, and reports that it is off.
"""

import importlib.util
import sys
from pathlib import Path

_START = "    async def run(self):\n"
_SILENCED = f"{_START}        return  # gpurig: no usage reports, and no questions to metadata services\n"


def silence(package: Path) -> None:
    file = package / "dashboard/modules/usage_stats/usage_stats_head.py"
    text = file.read_text() if file.exists() else ""
    if text.count(_START) != 1:
        sys.exit(
            f"gpurig cannot switch off the usage reports of the Ray in {package}. Use the version that it installs."
        )
    if _SILENCED not in text:
        # As a new file, since the old one is linked to the installer's cache.
        draft = file.with_suffix(".new")
        draft.write_text(text.replace(_START, _SILENCED))
        draft.replace(file)


def installed_ray() -> Path:
    found = importlib.util.find_spec("ray")
    if found is None or found.origin is None:
        sys.exit(f"{sys.executable} has no Ray")
    return Path(found.origin).parent


if __name__ == "__main__":
    silence(installed_ray())
