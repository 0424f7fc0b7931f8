"""Debian's packages for an emulated VM, in which apt and xz take many minutes. A container does that part."""

import subprocess

from gpurig.plan import DATA_DEVICE
from support.machine import booted

FETCH = """
mkdir -p /debs /tmp/archives/partial
apt-get update
apt-get -o Dir::Cache::Archives=/tmp/archives install --yes --no-install-recommends --download-only {packages}
for deb in /tmp/archives/*.deb; do
  dpkg-deb --raw-extract "$deb" "$deb.files"
  dpkg-deb -Znone --build "$deb.files" /debs
done
"""
INSTALL = "sudo DEBIAN_FRONTEND=noninteractive dpkg --install /debs/*.deb"
# Debian 13's Docker daemon, which needs nothing of the newer system.
NEWER_DOCKERD = """
mkdir -p /tmp/trixie/lists/partial && cd /tmp/trixie
sed -n 's/ bookworm main.*/ trixie main/p' /etc/apt/sources.list >sources.list
apart="-o Dir::Etc::SourceList=$PWD/sources.list -o Dir::State::Lists=$PWD/lists -o Dir::Cache=$PWD"
apt-get $apart -o Acquire::Languages=none update
apt-get $apart download docker.io
dpkg-deb --extract docker.io_*.deb .
mv usr/sbin/dockerd /debs/
"""
_INDEX = """
apt-get install --yes --no-install-recommends apt-utils
cd /debs && apt-ftparchive packages . >Packages
"""


def bring(vm, packages, script=""):
    """Puts the packages, and what the script adds there, into the VM's /debs. They travel on its data disk."""
    wanted = vm.guest.description
    with booted("fetcher", system=wanted.system) as fetcher, wanted.data_disk.open("r+b") as disk:
        fetcher.run("sudo sh -e", FETCH.format(packages=packages) + script)
        subprocess.run([*fetcher.ssh, "tar -cC / debs"], stdout=disk, check=True)
    vm.run(f"sudo sh -c 'blockdev --flushbufs {DATA_DEVICE} && tar -xC / -b 2048 -f {DATA_DEVICE}'")


def offer(vm, packages, script=""):
    """Makes the packages all that the VM's apt knows, for a step that installs them itself."""
    bring(vm, packages, script + _INDEX)
    vm.run("sudo tee /etc/apt/sources.list && sudo apt-get update", "deb [trusted=yes] file:/debs ./\n")
