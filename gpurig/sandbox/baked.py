"""Images that `gpurig bake` made of sandbox guests: each a folder that holds a root file system."""

import shlex
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from gpurig.base import paths
from gpurig.base.problems import refuse
from gpurig.config.defaults import is_baked_name
from gpurig.planner.baking import Image
from gpurig.sandbox.host import as_root
from gpurig.sandbox.image import remove_tree, run

_TAR = ("tar", "--numeric-owner", "--xattrs", "--xattrs-include=*", "--sparse")
# File by file, which works for a VM and a container alike, and takes no free block along.
_PACK = shlex.join(["sudo", "-n", *_TAR, "--create", "--one-file-system", "--warning=none", "--directory=/", "."])
_CHANGED_WHILE_READ = 1


def folder_of(name: str) -> Path:
    return paths.home() / "baked" / name


def root_of(name: str | None) -> Path | None:
    """None unless there is such an image."""
    return folder_of(name) / "root" if name and is_baked_name(name) and folder_of(name).is_dir() else None


def draft_of(stack: str) -> Path:
    return folder_of(f".{stack}")


def discard_draft(stack: str) -> bool:
    """Returns whether there was one."""
    if found := draft_of(stack).exists():
        subprocess.run(_as_root("discard", str(draft_of(stack))), check=True)
    return found


def bake(stack: str, name: str, ssh: Sequence[str], steps: str) -> Image:
    """The image takes its name only once it is whole and scrubbed."""
    image, draft = folder_of(name), draft_of(stack)
    if image.exists():
        raise refuse("--name", f"There is an image {name} already.", f"Choose another name, or delete {image}.")
    image.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    try:
        with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as errors:
            with subprocess.Popen(
                [*ssh, _PACK], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors
            ) as pack:
                unpack = subprocess.run(
                    _as_root("unpack", str(draft), steps), stdin=pack.stdout, stderr=errors, check=False
                )
            if unpack.returncode != 0 or pack.returncode not in (0, _CHANGED_WHILE_READ):
                errors.seek(0)
                raise refuse(stack, f"No image was made: {errors.read()[-1000:].strip()}.", "The guest is unchanged.")
        draft.rename(image)
    finally:
        discard_draft(stack)
    return Image(name, f"sudo rm -rf {shlex.quote(str(image))}")


def _as_root(*arguments: str) -> list[str]:
    return as_root([sys.executable, "-B", "-P", "-m", "gpurig.sandbox.baked", *arguments])


def main(action: str, draft: str, steps: str = "") -> None:
    """As root."""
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
