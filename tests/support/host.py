"""A guest as a shared server: other people's toolkits, a user without sudo, and a deployer with an ssh config."""

import shutil
from contextlib import contextmanager

from gpurig.base import paths, ssh_keys
from support.machine import booted
from support.project import Project

PLANT = r"""
set -e
useradd --create-home --shell /bin/bash ada
for version in 10.1 10.2 11.1; do
  mkdir -p /usr/local/cuda-$version/bin /usr/local/cuda-$version/lib64
  printf '#!/bin/sh\necho "release %s,"\n' $version >/usr/local/cuda-$version/bin/nvcc
  chmod +x /usr/local/cuda-$version/bin/nvcc
  echo junk >/usr/local/cuda-$version/lib64/libcudnn.so.9
done
ln -s cuda-11.1 /usr/local/cuda
printf '#!/bin/sh\nexec /usr/local/cuda-10.1/bin/nvcc "$@"\n' >/usr/bin/nvcc
chmod +x /usr/bin/nvcc
echo 'export PATH=/usr/local/cuda/bin:$PATH CUDA_HOME=/usr/local/cuda' >/etc/profile.d/cuda.sh
echo /usr/local/cuda-10.2/lib64 >/etc/ld.so.conf.d/cuda.conf
mkdir -p /etc/docker /opt/matlab
printf '{"data-root": "/srv/docker"}' >/etc/docker/daemon.json
printf 'echo "Welcome to the lab"\nalias ll="ls -l"' >/home/ada/.bashrc
"""
# Every path outside what a running system rewrites by itself, with its owner, mode and content.
SNAPSHOT = r"""
cd /
find bin boot etc home lib opt root sbin srv usr var/lib -xdev \( -path var/lib/apt -o -path var/lib/dpkg \
  -o -path var/lib/systemd -o -path var/lib/sudo -o -name __pycache__ -o -name '*-' \) -prune \
  -o -printf '%p %y %u %m %l\n' | sort
find etc home opt root usr/local -type f ! -name '*-' ! -name ld.so.cache -exec cksum {} + | sort -k 3
dpkg-query --show; apt-mark showhold; apt-mark showmanual; ip -o link | grep -o 'mtu [0-9]*'
"""


class Lab:
    def __init__(self, machine, project):
        self.machine = machine
        self.project = project
        self.ssh_folder = project.folder / "home" / ".ssh"

    def snapshot(self):
        return set(self.machine.run("sudo sh", SNAPSHOT).splitlines())

    def write_stack(self, *overrides):
        self.project.set("machine={cloud: host}", "disks={}", "network={}", "software={}", *overrides)

    def use_real_steps(self, *names):
        for name in names:
            shutil.copy(paths.BOOTSTRAP / "steps" / f"{name}.sh", self.project.script(name))


@contextmanager
def shared_host(folder):
    """`lab` reaches it as ada, and `lab-admin` as a user with sudo."""
    with booted("shared-host") as machine:
        lab, key, guest = Lab(machine, Project(folder)), ssh_keys.new_private_key(), machine.guest.description
        machine.run("sudo sh", PLANT)
        for user in ("ada", guest.user):
            machine.run(
                f"sudo -u {user} sh -c 'mkdir -p ~/.ssh && cat >>~/.ssh/authorized_keys'", ssh_keys.public_key_of(key)
            )
        lab.ssh_folder.mkdir(parents=True)
        (lab.ssh_folder / "lab-key").touch(mode=0o600)
        (lab.ssh_folder / "lab-key").write_text(key)
        (lab.ssh_folder / "known_hosts").write_text(f"[127.0.0.1]:{guest.port} {machine.guest.host_key}\n")
        (lab.ssh_folder / "config").write_text(
            f"Host lab\n  User ada\nHost lab-admin\n  User {guest.user}\n"
            f"Host lab lab-admin\n  HostName 127.0.0.1\n  Port {guest.port}\n  IdentityFile {lab.ssh_folder}/lab-key\n"
            "  RequestTTY force\n  RemoteCommand tmux attach\n"
        )
        lab.project.environment |= {"HOME": str(lab.ssh_folder.parent), "RATTLER_CACHE_DIR": str(folder / "rattler")}
        yield lab
