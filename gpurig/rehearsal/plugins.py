"""Makes the stand-ins into plugins that the engine can start."""

import os
import shlex
import shutil
import sys
from importlib.metadata import version
from pathlib import Path
from pkgutil import resolve_name

from gpurig.base.paths import CLOUD_LINK

# Each provider's stand-in is given by name, so that a plugin imports only its own class.
STAND_INS = {"gcp": "gpurig.rehearsal.gcp:GcpStandIn", "aws": "gpurig.rehearsal.aws:AwsStandIn"}


def released_command_plugin() -> Path | None:
    """Returns the folder of the real command provider, if it is installed."""
    if on_path := shutil.which("pulumi-resource-command"):
        return Path(on_path).parent
    cache = Path(os.environ.get("PULUMI_HOME") or Path.home() / ".pulumi") / "plugins"
    folder = cache / f"resource-command-v{version('pulumi-command')}"
    return folder if (folder / "pulumi-resource-command").is_file() else None


def install(folder: Path, cloud: Path) -> dict[str, Path]:
    """Writes the launchers into `folder`, and returns the folder to use for each provider."""
    folder.mkdir(parents=True, exist_ok=True)
    released = released_command_plugin()
    for name in STAND_INS if released else [*STAND_INS, "command"]:
        command = shlex.join([sys.executable, "-P", "-m", "gpurig.rehearsal.plugins", name, str(cloud)])
        launcher = folder / f"pulumi-resource-{name}"
        # fsencode preserves the paths' bytes, even if the locale cannot represent them.
        launcher.write_bytes(os.fsencode(f'#!/bin/sh\nGRPC_ENABLE_FORK_SUPPORT=0 exec {command} "$@"\n'))
        launcher.chmod(0o755)
    (folder / CLOUD_LINK).unlink(missing_ok=True)
    # Windows may refuse a link, and has only the command stand-in.
    if os.name != "nt":
        (folder / CLOUD_LINK).symlink_to(cloud.absolute())
    return dict.fromkeys(STAND_INS, folder) | {"command": released or folder}


def _serve(name: str, cloud: Path, engine_address: str) -> None:
    from gpurig.rehearsal.cloud import StandInCloud
    from gpurig.rehearsal.server import serve

    if name in STAND_INS:
        stand_in = resolve_name(STAND_INS[name])(StandInCloud(cloud))
    else:
        stand_in = resolve_name("gpurig.rehearsal.command:CommandStandIn")()
    serve(stand_in, version(f"pulumi-{name}"), engine_address)


if __name__ == "__main__":
    # The engine's address comes last, after any logging flags.
    _serve(sys.argv[1], Path(sys.argv[2]), sys.argv[-1])
