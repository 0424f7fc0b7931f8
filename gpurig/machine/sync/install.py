"""Installs the user's own source in its environments, once it is on the machine."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from gpurig.base.problems import Refused, refuse
from gpurig.machine.sync.remote import Shell
from gpurig.spec import Spec
from gpurig.spec.dependencies import Local

# An environment that `up` has yet to make, or a folder that .gitignore kept back, is passed over.
_INSTALL = """
tool=$1/tools/install-local.sh
[ -x "$tool" ] && [ -e "$4" ] || exit 0
if [ -z "$2" ]; then . "$1/env.sh" && "$tool" "$3" "$4" "$5"
elif grep -rqsxF "# name: $2" "$1/envs"; then "$1/bin/run-in" "$2" "$tool" "$3" "$4" "$5"; fi
"""


def local_parts(spec: Spec) -> list[tuple[str, Local]]:
    """Returns each part of the user's source with the name of its environment, which is empty for a Mix project."""
    software = spec.software
    sections = (*vars(software.frameworks).values(), *software.environments.values())
    # Only a file can name a part, and most stacks are thus spared the planner and the catalog.
    if not (software.project or any(one and one.requirements for one in sections)):
        return []
    from gpurig.planner.installers.python import own_environments

    parts = [
        (one.name, local) for one in own_environments(spec) for local in one.dependencies.local if local.kind != "mix"
    ]
    project = software.project
    return parts + [("", local) for local in (project.dependencies.local if project else ()) if local.kind == "mix"]


def install_local(
    machine: Shell, installation: str, spec: Spec, project: Path, here: Path, there: str
) -> Iterator[str]:
    """Installs the parts that lie in the synced folder, and yields a line on each that was new or had changed."""
    for environment, local in local_parts(spec):
        if local.path.is_relative_to(here):
            path = str(PurePosixPath(there, local.path.relative_to(here).as_posix()))
            part = (local.kind, path, os.path.relpath(local.path, project))
            try:
                if machine.run(_INSTALL, installation, environment, *part).endswith(b"installed\n"):
                    yield (
                        f"Installed {path} in the environment {environment}."
                        if environment
                        else f"Fetched the Mix packages of {path}."
                    )
            except Refused as refused:
                message = f"{path} was copied, but does not install. {refused.problems[0].message}"
                raise refuse(
                    "machine-error", local.path.name, message, "Fix that, and run `gpurig sync` again."
                ) from None
