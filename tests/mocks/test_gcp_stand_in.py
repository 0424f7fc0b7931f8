"""The stand-in is as awkward as the provider. If it were not, the lifecycle tests would prove nothing."""

import json

import pytest

from gpurig.base import paths
from gpurig.rehearsal import gcp_rules

VM = json.loads((paths.ROOT / "tests/formats/gcp-resources-1.json").read_text())["vm"]["inputs"]
BARE = {key: value for key, value in VM.items() if key != "guestAccelerators"}
NIC, SCHEDULING = VM["networkInterfaces"][0], VM["scheduling"]


def booting(image, size=50):
    return VM | {"bootDisk": {"initializeParams": {"image": image, "size": size, "type": "pd-balanced"}}}


def effect(old, new):
    """Of going from one set of inputs to another, after a refresh."""
    built = gcp_rules.as_built(old, None, "test", "v20260101", "127.0.0.2")
    changed, replaces = gcp_rules.diff("instances", built, new, built)
    return "replace" if replaces else "stop" if gcp_rules.needs_a_stop(built, new) else "update" if changed else "same"


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        (VM | {"labels": {"team": "ml"}}, "update"),
        (booting("debian-cloud/debian-12", size=60), "update"),
        (VM | {"networkInterfaces": [NIC | {"accessConfigs": [{"natIp": "203.0.113.1"}]}]}, "update"),
        (VM | {"machineType": "n1-standard-16"}, "stop"),
        (VM | {"serviceAccount": {"scopes": ["cloud-platform"]}}, "stop"),
        (BARE, "same"),
        (booting("debian-cloud/debian-13"), "replace"),
        (VM | {"scheduling": SCHEDULING | {"preemptible": True}}, "replace"),
        (VM | {"scheduling": SCHEDULING | {"maxRunDuration": {"seconds": 600}}}, "replace"),
        (VM | {"networkInterfaces": [NIC | {"nicType": "GVNIC"}]}, "replace"),
        (VM | {"reservationAffinity": {"type": "NO_RESERVATION"}}, "replace"),
    ],
)
def test_an_edit_does_what_it_does_in_the_provider(new, expected):
    assert effect(VM, new) == expected


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        (VM, "same"),
        (booting("ubuntu-os-cloud/ubuntu-2404-lts-amd64"), "same"),
        (BARE | {"machineType": "g2-standard-8"}, "same"),
        (booting("ubuntu-os-accelerator-images/ubuntu-accelerator-2404-amd64-with-nvidia-580"), "replace"),
        (BARE | {"machineType": "a2-ultragpu-1g"}, "replace"),
    ],
)
def test_unchanged_inputs_replace_a_vm_with_an_accelerator_image_or_bundled_disks(inputs, expected):
    assert effect(inputs, inputs) == expected
