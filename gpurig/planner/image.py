"""The image that a cloud's VM boots."""

from gpurig.base.problems import refuse
from gpurig.base.versions import leading
from gpurig.catalog import catalog
from gpurig.clouds import cloud_named, vm_cloud
from gpurig.config.defaults import DRIVER_IMAGE_KINDS, brings_driver, driver_in, system_in
from gpurig.plan import DriverPlan
from gpurig.plan.findings import Findings
from gpurig.spec import Machine

PATH = "machine.image"


def plan_image(wanted: Machine) -> str | None:
    """The first step would find a wrong image out too, but on a VM that is already billed."""
    cloud, image = vm_cloud(wanted.cloud).catalog, wanted.image
    if image is None:
        if not ((system := catalog().os.get(wanted.os)) and system.recipe):
            return None
        return vm_cloud(wanted.cloud).plain_image(wanted.os, system.recipe)
    if image in DRIVER_IMAGE_KINDS:
        systems = " or ".join(dict.fromkeys(known.os for known in cloud.driver_images))
        raise refuse(PATH, f"{cloud.title} has no {image} image of {wanted.os}.", f"Set machine.os to {systems}.")
    if (named := system_in(image)) and named != wanted.os:
        raise refuse(PATH, f"This image is {named}, not {wanted.os}.", f"Set machine.os to {named}.")
    return image


def check_image(wanted: Machine, driver: DriverPlan, findings: Findings) -> None:
    image, cloud = wanted.image, cloud_named(wanted.cloud)
    if image is None:
        if driver.source == "preinstalled" and cloud.has_vms:
            fix = "Install one before this step runs, name an image that has one, or choose another source."
            findings.add("warning", "software.driver.source", "The plain image has no driver.", fix)
        return
    cloud.check_image(image, findings)
    if brings_driver(image) and driver.source != "preinstalled":
        fix = "Remove this key, or choose a plain image."
        findings.cannot_build("software.driver.source", "a second driver on an image that has one", fix)
    elif (branch := driver_in(image)) and driver.version and leading(driver.version, 1) != branch:
        message = f"The image has driver {branch}, not {driver.version}."
        findings.add("error", "software.driver", message, "Remove the version, or choose a plain image.")
