"""Values that follow from other keys. They are filled in once, so that the planner and the lock see the same Spec."""

import re
from typing import Any

from gpurig.catalog import catalog
from gpurig.catalog.names import os_name
from gpurig.clouds import cloud_named, vm_cloud
from gpurig.spec import Spec
from gpurig.spec.gpus import Gpu

DRIVER_IMAGE_KINDS = ("accelerator", "deep-learning")
# The systems that a guest can run, by their names in Debian's archive.
GUEST_SUITES = {"debian-12": "bookworm", "debian-13": "trixie"}
GUEST_OS = "debian-12"


def with_defaults(spec: Spec) -> Spec:
    spec = _from_image(spec) if spec.machine.image and cloud_named(spec.machine.cloud).has_vms else spec
    spec = _for_server(spec) if cloud_named(spec.machine.cloud).uses_declared_servers else spec
    return _for_guest(spec) if spec.rehearsal and spec.rehearsal.as_guest else spec


def with_values(spec: Spec, machine: dict[str, Any] | None = None, driver: dict[str, Any] | None = None) -> Spec:
    software = spec.software.model_copy(update={"driver": spec.software.driver.model_copy(update=driver)})
    return spec.model_copy(update={"machine": spec.machine.model_copy(update=machine), "software": software})


def system_in(image: str) -> str | None:
    """Returns the operating system that the name of an image, or of an AMI's SSM parameter, indicates."""
    name = image if image.startswith("/") else image.rpartition("/")[2]
    pattern = r"(debian|ubuntu|centos|rocky|rhel)(?:-accelerator|-linux|/server|/release)?[-/]([0-9][0-9.]*)"
    named = (os_name("-".join(found)) for found in re.findall(pattern, name))
    return next((system for system in named if system in catalog().os), None)


def guest_system(named: str) -> str:
    """Returns the guest system that stands in for an operating system, or for an image whose name indicates one."""
    system = system_in(named)
    return system if system in GUEST_SUITES else GUEST_OS


def is_baked_name(image: str) -> bool:
    """Returns whether a baked image may have this name, by GCP's rule and AWS's minimum length."""
    # The sandbox follows the same rule, which makes the name safe for a folder.
    is_kind = image in ("plain", *DRIVER_IMAGE_KINDS)
    return not is_kind and bool(re.fullmatch(r"[a-z][-a-z0-9]{1,61}[a-z0-9]", image))


def brings_driver(image: str | None) -> bool:
    return bool(re.search(r"ubuntu-accelerator-|deeplearning[-/]", image or ""))


def driver_in(image: str | None) -> str | None:
    found = re.search(r"-nvidia-([0-9]{3})\b", image or "")
    return found[1] if found else None


def _from_image(spec: Spec) -> Spec:
    wanted, image = spec.machine, str(spec.machine.image).strip()
    stated = wanted.os if "os" in wanted.model_fields_set else None
    kind = re.sub(r"[ _]", "-", image.lower())
    if kind == "plain":
        return with_values(spec, {"image": None})
    if kind in DRIVER_IMAGE_KINDS:
        offered = [known for known in vm_cloud(wanted.cloud).catalog.driver_images if stated in (None, known.os)]
        # AWS has only one kind of driver image, which serves for both.
        image = next((known.name for known in sorted(offered, key=lambda known: known.kind != kind)), kind)
    driver: dict[str, Any] = {}
    if brings_driver(image) and "source" not in spec.software.driver.model_fields_set:
        driver["source"] = "preinstalled"
        if spec.software.driver.version == "latest":
            driver["version"] = driver_in(image) or "latest"
    return with_values(spec, {"image": image, "os": stated or system_in(image) or wanted.os}, driver)


def _for_server(spec: Spec) -> Spec:
    """Returns the spec with no driver to install, if the server has no GPU and the stack asks for none."""
    is_needed = spec.machine.gpu != Gpu("NONE", 1) or spec.software.driver.model_fields_set
    return spec if is_needed else with_values(spec, driver={"source": "preinstalled"})


def _for_guest(spec: Spec) -> Spec:
    """Returns the spec for a guest, which is plain Debian with the stack's key and must never use a jump host."""
    assert spec.rehearsal
    skip = spec.rehearsal.skip
    if brings_driver(spec.machine.image) and spec.software.driver.source == "preinstalled":
        skip = (*skip, "driver")
    plain = {"os": guest_system(spec.machine.os), "image": None, "os_login": None, "shielded": None}
    network = spec.network.model_copy(update={"jump_host": None, "public_address": True})
    rehearsal = spec.rehearsal.model_copy(update={"skip": skip})
    # Debian has no signed modules.
    driver = {"source": "nvidia"} if spec.software.driver.source == "signed" else None
    return with_values(spec, plain, driver).model_copy(update={"network": network, "rehearsal": rehearsal})
