"""A Mac has no Python to count on, so its look and its jobs travel as bash scripts."""

import re
from typing import Any

from gpurig.base import paths


def _text(*names: str) -> str:
    return "".join((paths.BOOTSTRAP / "mac" / name).read_text(encoding="utf-8") for name in names)


def _escaped(text: str, octal: str) -> str:
    """Plain ASCII, whatever the locale at either end."""
    return re.sub(rb"[^ -~]|['\\]", lambda byte: (octal % byte[0][0]).encode(), text.encode()).decode()


def _word(text: str) -> str:
    return "$'" + _escaped(text, "\\%03o") + "'"


def _whole(body: str, arguments: list[str]) -> str:
    """In braces, so that bash runs none of a script that a dropped connection cut short."""
    return f"{{\n{body}\nmain {' '.join(map(_word, arguments))} </dev/null\n}}\n"


def look_script(arguments: list[str]) -> str:
    return _whole(_text("facts.sh", "look.sh"), arguments)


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
    parameters = [f"PARAMETERS[{n}]={_word('='.join(pair))}" for n, pair in enumerate(job["parameters"].items())]
    files = [_writing(name, text) for name, text in job["files"].items()]
    lines = [*(f"{name}={_word(value)}" for name, value in values.items()), "PARAMETERS=()", *parameters]
    return _whole("\n".join([*lines, "write_files() {", *files, "}", job["runner"]]), [])


def _writing(name: str, text: str) -> str:
    folder, data = f"./{name}".rpartition("/")[0], _escaped(text, "\\0%03o")
    return f"mkdir -p {_word(folder)} && printf %b '{data}' >{_word(name)} || return"


def found_on_mac(told: dict[str, str]) -> dict[str, Any]:
    """From the lines of look.sh, what look.py would have answered."""
    if "refused" in told:
        path, _, rest = told["refused"].partition("|")
        return {"refused": [path, *rest.rsplit("|", 1)]}
    return {
        **{key: told[key] for key in ("machine_id", "user", "architecture", "kernel", "folder")},
        **{key: bool(told[key]) for key in ("sudo", "driver_is_ours", "installed")},
        "os": f"macos-{told['version']}",
        "os_build": told["build"],
        "glibc": "",
        "folder_needs_sudo": False,
        "free_gb": int(told["free_kb"] or 0) >> 20,
        "driver": told["driver"] or None,
        "owner": told["owner"] or None,
        "gpus": [],
        "programs": [],
    }
