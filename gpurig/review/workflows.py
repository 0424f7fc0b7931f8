"""The GitHub workflows. `python -m gpurig.review.workflows` writes those of gpurig's own repository."""

import re
from pathlib import Path

from gpurig.base import paths

_TEMPLATES = Path(__file__).with_name("templates")
_INSTALL = ["python -m venv .venv", ".venv/bin/python -m pip install --quiet -r requirements.txt"]
_PLAN_AND_TEST = [
    "status=0",
    "for file in stacks/Pulumi.*.yaml; do",
    '  .venv/bin/gpurig plan --strict "$file" || status=1',
    "done",
    ".venv/bin/pytest tests || status=1",
    'exit "$status"',
]
_OWN_TESTS = [
    "# The contract tests run in a user namespace, which Ubuntu restricts.",
    "sudo sysctl --write kernel.apparmor_restrict_unprivileged_userns=0",
    ".ci/run",
]


def files(pulumi: str = "", own: str = "") -> dict[str, str]:
    """Returns the workflows for a project from `gpurig init`, by relative path.

    `pulumi` is the prefix of its stacks/, and `own` that of gpurig's environment and requirements.
    """
    moved = {}
    for name, text in _filled({"INSTALL": _INSTALL, "TEST": _PLAN_AND_TEST}).items():
        # A project with code may have a tests.yml of its own.
        path = name.replace("workflows/", "workflows/gpurig-") if own else name
        moved[path] = re.sub(r" (?=\.venv|requirements\.txt|tests \|\|)", f" {own}", text).replace(
            " in stacks/", f" in {pulumi}stacks/"
        )
    return moved


def own_files() -> dict[str, str]:
    heading = "# Written by `python -m gpurig.review.workflows` from gpurig/review/templates.\n"
    filled = _filled({"INSTALL": ["python start.py install"], "TEST": _OWN_TESTS})
    return {name: heading + text for name, text in filled.items()}


def _filled(scripts: dict[str, list[str]]) -> dict[str, str]:
    filled = {}
    for template in sorted(_TEMPLATES.glob("*.yml")):
        text = template.read_text(encoding="utf-8")
        for name, lines in scripts.items():
            text = text.replace(f"run: {name}\n", "run: |\n" + "".join(f"{' ' * 10}{line}\n" for line in lines))
        filled[f".github/workflows/{template.name}"] = text
    return filled


if __name__ == "__main__":
    for name, text in own_files().items():
        (paths.ROOT / name).parent.mkdir(parents=True, exist_ok=True)
        (paths.ROOT / name).write_bytes(text.encode())
