"""Ansible and pyinfra, each given the plan's packages and gpurig's own probes."""

import json
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gpurig.base import paths
from gpurig.cli.running import access_of
from gpurig.plan import Plan
from gpurig.remote.ssh import ssh_options

from .stacks import Stack, timed

RECIPES = Path(__file__).with_name("recipes")
REPORT = "opt/rig/result.json"
_SHARED = (
    *("tools/conda_prefix.py", "tools/requirements.txt", "tools/report.py"),
    *("probes/mtu_probe.py", "probes/cuda_probe.cu", "probes/jax_probe.py", "probes/verdict.py"),
    *("driver/dkms.sh", "driver/no-drm.sh", "driver/update-initramfs.sh"),
)


def install(venv: Path) -> None:
    uv = Path(sys.executable).with_name("uv")
    timed("peers", [uv, "venv", "--allow-existing", "--python", sys.executable, venv])
    options = ("--python", venv, "--require-hashes", "--compile-bytecode")
    timed("peers", [uv, "pip", "sync", *options, RECIPES / "requirements.lock"])


def _wanted(plan: Plan) -> dict[str, Any]:
    steps = {step.name: step.parameters for step in plan.steps}
    driver = steps.get("driver", {})
    return {
        "login_user": plan.login_user,
        "data_device": steps["prepare"]["DATA_DEVICE"],
        "mtu": steps["mtu"]["MTU"],
        "components": driver.get("COMPONENTS", ""),
        "driver_packages": driver.get("PACKAGES", "").split(),
        "cuda_conda": steps["cuda"]["CONDA"],
        "cudnn_pypi": steps["cudnn"]["PYPI"].splitlines(),
        "jax_conda": steps["jax"]["CONDA"],
        "jax_pypi": steps["jax"]["PYPI"].splitlines(),
    }


@contextmanager
def command_of(peer: str, stack: Stack, venv: Path) -> Iterator[tuple[list[str | Path], dict[str, str]]]:
    """Its command line and variables."""
    access = access_of(stack.target)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with tarfile.open(folder / "files.tar", "w") as archive:
            for file in (*(paths.BOOTSTRAP / shared for shared in _SHARED), *RECIPES.glob("files/*")):
                archive.add(file, file.name)
        wanted = _wanted(stack.plan) | {"files": str(folder / "files.tar"), "tuned": peer == "tuned-ansible"}
        (folder / "wanted.json").write_text(json.dumps(wanted))
        options = ssh_options(access, folder, terminal=False)
        # pyinfra knows a host by its address alone.
        del options["HostKeyAlias"]
        (folder / "known_hosts").write_text(f"[{access.address}]:{options['Port']} {access.host_key}\n")
        options |= {"HostName": access.address, "UserKnownHostsFile": folder / "known_hosts"}
        (folder / "config").write_text("Host guest\n" + "".join(f"  {key} {value}\n" for key, value in options.items()))
        if peer.endswith("ansible"):
            arguments = (
                "--inventory=guest,",
                f"--extra-vars=@{name}/wanted.json",
                f"--ssh-common-args=-F {name}/config",
            )
            variables = {"ANSIBLE_CONFIG": str(RECIPES / "ansible.cfg"), "ANSIBLE_HOME": name}
            yield [venv / "bin/ansible-playbook", *arguments, RECIPES / "playbook.yml"], variables
        else:
            arguments = ("--yes", f"--data=ssh_config_file={name}/config", f"--data=wanted={name}/wanted.json")
            yield [venv / "bin/pyinfra", *arguments, "@ssh/guest", RECIPES / "deploy.py"], {}
