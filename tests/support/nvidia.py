"""Stand-ins for NVIDIA's repository and runfiles, built in a guest and served on its loopback."""

from gpurig.base import paths
from gpurig.catalog import catalog
from support.plans import rehearsal_plan

FOLDER = "/var/tmp/nvidia"


class Downloads:
    def __init__(self, machine, system="debian-12"):
        self.machine, self.system = machine, system
        self.repository = catalog().os[self.system].recipe.nvidia_repository
        machine.run("sudo apt-get install --yes --no-install-recommends gpg gpg-agent")
        machine.copy(paths.ROOT / "tests/standins/nvidia", FOLDER)
        self.url = machine.serve(f"{FOLDER}/public", 8000)

    def publish(self, mirror, *versions, key="nvidia", signer=None):
        """Add versions to a repository, which is made if it is new. Returns its folder."""
        path = f"{mirror}/{self.repository}"
        self.machine.run(f"bash {FOLDER}/build.sh repository {path} {key} {signer or key} {' '.join(versions)}")
        return f"{FOLDER}/public/{path}"

    def offer_dkms(self):
        """What is published from now on needs a later DKMS than Debian 12's and brings one, as NVIDIA's does."""
        self.machine.run(f"bash {FOLDER}/build.sh dkms")

    def add_ubuntu_archive(self, version):
        self.machine.run(f"bash {FOLDER}/build.sh ubuntu_archive {version}")
        self.machine.run("sudo tee /etc/apt/sources.list.d/ubuntu.list", f"deb [trusted=yes] {self.url}/ubuntu/ ./\n")

    def publish_runfile(self, version):
        self.machine.run(f"bash {FOLDER}/build.sh runfile {version}")
        return f"{FOLDER}/public/NVIDIA-Linux-x86_64-{version}.run"

    def publish_kernel(self, number):
        """Makes it the only one on offer, as an archive does. Returns its name."""
        self.machine.run(f"bash {FOLDER}/build.sh kernel {number}")
        return f"6.1.0-{number}-cloud-amd64"

    def repository_plan(self, version, *overrides, mirror="good"):
        return rehearsal_plan(
            f"machine.os={self.system}",
            "software.driver.source=nvidia",
            f"software.driver.version={version}",
            f"mirrors.nvidia={self.url}/{mirror}",
            f"mirrors.nvidiaKeyringSha256={self._sha256(f'{mirror}/{self.repository}/cuda-keyring_1.1-1_all.deb')}",
            *overrides,
        )

    def runfile_plan(self, version, *overrides):
        name = f"NVIDIA-Linux-x86_64-{version}.run"
        return rehearsal_plan(
            "software.driver.source=runfile",
            f"software.driver.version={version}",
            f"software.driver.url={self.url}/{name}",
            f"software.driver.sha256={self._sha256(name)}",
            *overrides,
        )

    def _sha256(self, name):
        return self.machine.run(f"sha256sum {FOLDER}/public/{name}").split()[0]
