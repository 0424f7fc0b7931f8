"""The parts of lib/kernel.sh that read only names, for the systems that no guest runs."""

import subprocess
import sys

import pytest

from gpurig.base import paths

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the scripts run on Linux")
UBUNTU = """\
installed linux-base debconf
installed linux-gcp linux-image-gcp (= 6.8.0-1021.23), linux-headers-gcp (= 6.8.0-1021.23)
installed linux-image-gcp linux-image-6.8.0-1021-gcp, microcode-initrd
installed linux-headers-gcp linux-headers-6.8.0-1021-gcp
installed linux-image-6.8.0-1021-gcp kmod, linux-base, linux-modules-6.8.0-1021-gcp
installed linux-modules-nvidia-580-server-open-gcp linux-modules-nvidia-580-server-open-6.8.0-1021-gcp (= 1)
installed linux-image-generic linux-image-6.8.0-51-generic
config-files linux-image-gcp-edge linux-image-6.8.0-1021-gcp
"""


def call(*arguments, stdin=""):
    command = ["bash", "-euc", 'source "$0"; "$@"', paths.BOOTSTRAP / "lib/kernel.sh", *arguments]
    return subprocess.run(command, input=stdin, capture_output=True, text=True, check=True).stdout.split()


@pytest.mark.parametrize(
    ("kernel", "flavour"),
    [
        ("6.1.0-37-cloud-amd64", "cloud-amd64"),
        ("6.1.0-0.deb11.21-cloud-amd64", "cloud-amd64"),
        ("6.12.117+deb13-cloud-amd64", "cloud-amd64"),
        ("6.12.48+deb13+1-amd64", "amd64"),
        ("6.8.0-1021-gcp", "gcp"),
        ("7.0.0-1004-aws", "aws"),
    ],
)
def test_a_kernels_flavour_is_what_follows_its_version(kernel, flavour):
    assert call("kernel_flavour", kernel) == [flavour]


def test_every_package_that_would_bring_the_next_kernel_is_found_and_no_other():
    assert call("metapackages_of", "6.8.0-1021-gcp", stdin=UBUNTU) == [
        "linux-gcp",
        "linux-headers-gcp",
        "linux-image-gcp",
        "linux-modules-nvidia-580-server-open-gcp",
    ]
    debian = "installed linux-image-cloud-amd64 linux-image-6.12.117+deb13-cloud-amd64 (= 6.12.117-1)\n"
    assert call("metapackages_of", "6.12.117+deb13-cloud-amd64", stdin=debian) == ["linux-image-cloud-amd64"]
