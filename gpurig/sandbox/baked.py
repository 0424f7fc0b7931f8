"""Images that `gpurig bake` made from sandbox guests. Each is a folder with a root file system."""

import shlex
import subprocess
import sys
from pathlib import Path

from gpurig.base import paths
from gpurig.config.defaults import is_baked_name
from gpurig.sandbox.host import as_root
from gpurig.sandbox.image import remove_tree, run

_TAR = ("tar", "--numeric-owner", "--xattrs", "--xattrs-include=*", "--sparse")
# Copying files, not blocks, works for both VMs and containers, and leaves out the contents of free blocks.
PACK = shlex.join(["sudo", "-n", *_TAR, "--create", "--one-file-system", "--warning=none", "--directory=/", "."])
CHANGED_WHILE_READ = 1


def folder_of(name: str) -> Path:
    return paths.home() / "baked" / name


def root_of(name: str | None) -> Path | None:
    """Returns the image's root file system, or None if there is no such image."""
    return folder_of(name) / "root" if name and is_baked_name(name) and folder_of(name).is_dir() else None


def draft_of(stack: str) -> Path:
    return folder_of(f".{stack}")


def discard_draft(stack: str) -> bool:
    """Deletes the stack's unfinished image, and returns whether there was one."""
    if found := draft_of(stack).exists():
        subprocess.run(root_command("discard", str(draft_of(stack))), check=True)
    return found


def root_command(*arguments: str) -> list[str]:
    """Returns the command that runs `main` as root."""
    return as_root([sys.executable, "-B", "-P", "-m", "gpurig.sandbox.baked", *arguments])


def main(action: str, draft: str, steps: str = "") -> None:
    """Deletes the draft. For `unpack`, then extracts standard input into it and scrubs the result. Needs root."""
    root = Path(draft, "root")
    remove_tree(Path(draft))
    if action == "unpack":
        root.mkdir(parents=True)
        run(*_TAR, "--extract", f"--directory={root}")
        for script in ("scrub.py", "search.py"):
            run(sys.executable, "-I", paths.BOOTSTRAP / "bake" / script, root, steps)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except subprocess.CalledProcessError as error:
        sys.exit("\n".join(error.output.splitlines()[-5:]))
