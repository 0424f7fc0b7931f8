"""A git revision's files, in a folder outside the repository."""

import os
import subprocess
from pathlib import Path

from gpurig.base.problems import refuse


def export(revision: str, within: Path, scratch: Path) -> tuple[Path, Path]:
    """The top of the repository that holds `within`, and a copy of it as it was at `revision`."""
    top = _git(within, "rev-parse", "--show-toplevel")
    if top.returncode != 0:
        message = f"There is no file {revision}, and git finds no repository here: {top.stderr.strip()}"
        raise refuse("--base", message, "Give the path of the earlier stack file.")
    repository = Path(top.stdout.rstrip("\n")).resolve()
    # With an index of its own, git changes nothing in the repository. `git archive` would obey export-ignore.
    copy, index = scratch / "revision", {"GIT_INDEX_FILE": str(scratch / "index")}
    found = _git(repository, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
    if found.returncode != 0:
        fix = "Give a stack file, a branch, a tag or a commit. A shallow clone may have to fetch it first."
        raise refuse("--base", f"{revision} is neither a file nor a revision.", fix)
    copy.mkdir()
    for command in (("read-tree", found.stdout.strip()), (f"--work-tree={copy}", "checkout-index", "--all")):
        done = _git(repository, "-c", "core.splitIndex=false", "-c", "core.fsmonitor=false", *command, **index)
        if done.returncode != 0:
            raise refuse("--base", f"git could not read {revision}: {done.stderr.strip()}", "")
    return repository, copy


def _git(folder: Path, *arguments: str, **variables: str) -> subprocess.CompletedProcess[str]:
    # No stack reads a file that is large enough for LFS.
    environment = os.environ | {"GIT_LFS_SKIP_SMUDGE": "1", **variables}
    try:
        return subprocess.run(
            ["git", "-C", str(folder), *arguments],
            env=environment,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
    except FileNotFoundError:
        raise refuse("--base", "This is no file, and git is not installed.", "Install it, or give a file.") from None
