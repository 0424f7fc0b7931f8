# mypy: ignore-errors
"""A machine with the NVIDIA driver, CUDA, cuDNN and JAX. This runs in pyinfra's own environment."""

import json
import shlex
from pathlib import Path

from pyinfra import config, host
from pyinfra.facts.server import Command
from pyinfra.operations import apt, files, server

wanted = json.loads(Path(host.data.wanted).read_text())
user, device, driver = wanted["login_user"], wanted["data_device"], wanted["driver_packages"]
CONDA, UV = "/opt/rig/tools/bin/python /opt/rig/conda_prefix.py", "/opt/rig/tools/bin/uv pip install"
CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"

config.SUDO = True
config.ENV = {"SSL_CERT_FILE": CERTIFICATES, "PIP_CERT": CERTIFICATES, "CONDA_MIRROR": "", "CONDA_PINS": ""}
kernel = host.get_fact(Command, "ls /boot | sed -n 's/^vmlinuz-//p' | sort -V | tail -n 1")

server.shell(name="Set the MTU", commands=f"ip link set $(ip route show default | cut -d' ' -f5) mtu {wanted['mtu']}")
files.line(name="List the data disk", path="/etc/fstab", line=f"{device} /data ext4 defaults,discard,nofail 0 2")
server.shell(
    name="Format and mount the data disk",
    commands=f"{{ blkid {device} || mkfs.ext4 -q -m 0 {device}; }} && mount --mkdir /data && chown {user}: /data",
)
files.replace(
    name="Enable the driver's components",
    path="/etc/apt/sources.list",
    text=" main$",
    replace=f" main {wanted['components']}",
)
apt.packages(
    name="Install the build tools, headers and driver",
    packages=["build-essential", "dkms", f"linux-headers-{kernel}", "curl", "python3-venv", *driver],
    no_recommends=True,
    update=True,
)
server.shell(
    name="Hold the kernel and the driver", commands=f"apt-mark hold linux-image-cloud-amd64 {' '.join(driver)}"
)
files.put(name="Copy the installer and the probes", src=wanted["files"], dest="/opt/rig/files.tar")
server.shell(
    name="Install uv and rattler",
    commands="tar -xf files.tar && python3 -m venv tools"
    " && tools/bin/pip install --no-cache-dir --disable-pip-version-check -r requirements.txt",
    _chdir="/opt/rig",
)
server.shell(name="Install CUDA", commands=f"CONDA={shlex.quote(wanted['cuda_conda'])} {CONDA} /opt/rig/cuda")
server.shell(
    name="Install cuDNN",
    commands=f"{UV} --python tools/bin/python --no-deps --target cudnn {shlex.join(wanted['cudnn_pypi'])}"
    " && ln -sfr cudnn/nvidia/cudnn/lib/libcudnn.so.* cudnn/nvidia/cudnn/lib/libcudnn.so",
    _chdir="/opt/rig",
)
server.shell(
    name="Install JAX and its Python",
    commands=f"CONDA={shlex.quote(wanted['jax_conda'])} {CONDA} /opt/rig/jax"
    f" && {UV} --python /opt/rig/jax/bin/python {shlex.join(wanted['jax_pypi'])}",
)
files.link(name="Put them in reach", path="/etc/profile.d/rig.sh", target="/opt/rig/env.sh")
server.shell(name="Verify", commands=f"bash /opt/rig/verify.sh {user} {wanted['mtu']} {kernel if driver else ''}")
