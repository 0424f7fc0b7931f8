"""Builds the bash scripts that inspect a Mac and run its jobs, since a Mac may have no Python."""

import re
from typing import Any

from gpurig.base import paths


def _text(*names: str) -> str:
    return "".join((paths.BOOTSTRAP / "mac" / name).read_text(encoding="utf-8") for name in names)


def _escaped(text: str, octal: str) -> str:
    """Returns the text escaped to plain ASCII, so that the locale at either end does not matter."""
    return re.sub(rb"[^ -~]|['\\]", lambda byte: (octal % byte[0][0]).encode(), text.encode()).decode()


def _quoted(text: str) -> str:
    return "$'" + _escaped(text, "\\%03o") + "'"


def _script(body: str, arguments: list[str]) -> str:
    """Returns a script that calls `main`. Its braces keep bash from running a script that arrived only in part."""
    return f"{{\n{body}\nmain {' '.join(map(_quoted, arguments))} </dev/null\n}}\n"


def inspect_script(arguments: list[str]) -> str:
    return _script(_text("facts.sh", "look.sh"), arguments)


def job_script(job: dict[str, Any]) -> str:
    values = {
        "STEP": job["step"],
        "HASH": job["hash"],
        "LIMIT": str(job["seconds"]),
        "REUSE": "yes" if job["reuse_result"] else "",
        "GPURIG": job["folder"],
        "SCRIPT": job["script"],
    }
    # bash 3.2 garbles some control characters in an array's brackets.
    parameters = [f"PARAMETERS[{n}]={_quoted('='.join(pair))}" for n, pair in enumerate(job["parameters"].items())]
    files = [_write_command(name, text) for name, text in job["files"].items()]
    lines = [*(f"{name}={_quoted(value)}" for name, value in values.items()), "PARAMETERS=()", *parameters]
    return _script("\n".join([*lines, "write_files() {", *files, "}", job["runner"]]), [])


def _write_command(name: str, text: str) -> str:
    folder, data = f"./{name}".rpartition("/")[0], _escaped(text, "\\0%03o")
    return f"mkdir -p {_quoted(folder)} && printf %b '{data}' >{_quoted(name)} || return"


def parse_mac_facts(reported: dict[str, str]) -> dict[str, Any]:
    """Converts the fields that look.sh printed to the answer that look.py gives."""
    if "refused" in reported:
        path, _, rest = reported["refused"].partition("|")
        return {"refused": [path, *rest.rsplit("|", 1)]}
    return {
        **{key: reported[key] for key in ("machine_id", "user", "architecture", "kernel", "folder")},
        **{key: bool(reported[key]) for key in ("sudo", "driver_is_ours", "installed")},
        "os": f"macos-{reported['version']}",
        "os_build": reported["build"],
        "glibc": "",
        "folder_needs_sudo": False,
        "free_gb": int(reported["free_kb"] or 0) >> 20,
        "driver": reported["driver"] or None,
        "owner": reported["owner"] or None,
        "gpus": [],
        "programs": [],
    }
