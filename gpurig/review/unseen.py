"""Finds changes to a project whose effects do not show in any plan."""

import json
import re
from pathlib import Path

from gpurig.review.revision import holds_gpurig


def unseen_changes(before: Path, after: Path) -> list[str]:
    if before == after:
        return []
    notes = []
    old, new = _pin(before), _pin(after)
    if old and new and old != new:
        notes.append(
            f"The project's gpurig goes from `{old}` to `{new}`. The installed one planned both sides, "
            "so only a preview shows the steps that this reruns."
        )
    # A rebuilt wheel keeps its name and its pin, so its contents are compared.
    programs = {"__main__.py": "__main__.py", "vendor": "vendor/gpurig-*.whl"}
    programs |= {"components": "components/**/*.py"} if holds_gpurig(after) else {}
    if changed := [f"`{name}`" for name, files in programs.items() if _texts(before, files) != _texts(after, files)]:
        notes.append(f"Only a preview shows what follows from the change in {' and '.join(changed)}.")
    return notes


def _texts(project: Path, pattern: str) -> dict[Path, list[bytes]]:
    return {file.relative_to(project): file.read_bytes().splitlines() for file in project.glob(pattern)}


def _pin(project: Path) -> str | None:
    file = project / "requirements.txt"
    data = file.read_bytes() if file.is_file() else b""
    text = data.decode(json.detect_encoding(data), "ignore")
    lines = (re.sub(r"(^|\s)#.*|\s--hash.*|\\$", "", line).strip() for line in text.splitlines())
    # A URL may contain a token.
    return next((re.sub(r"(?<=://)[^/]*@", "", line) for line in lines if "gpurig" in line.lower()), None)
