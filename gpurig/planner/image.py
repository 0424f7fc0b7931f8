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
    """Returns the image to boot. It refuses a wrong one now, since the first step would do so only on a billed VM."""
    cloud, image = vm_cloud(wanted.cloud).catalog, wanted.image
    if image is None:
        if not ((system := catalog().os.get(wanted.os)) and system.recipe):
            return None
        return vm_cloud(wanted.cloud).plain_image(wanted.os, system.recipe)
    if image in DRIVER_IMAGE_KINDS:
        systems = ", ".join(dict.fromkeys(known.os for known in cloud.driver_images))
        message = f"{cloud.title} has no {image} image of {wanted.os}."
        raise refuse("unsupported", PATH, message, f"Set machine.os to one of: {systems}.")
    if (named := system_in(image)) and named != wanted.os:
        raise refuse("incompatible", PATH, f"This image is {named}, not {wanted.os}.", f"Set machine.os to {named}.")
    return image


def check_image(wanted: Machine, driver: DriverPlan, findings: Findings) -> None:
    image, cloud = wanted.image, cloud_named(wanted.cloud)
    if image is None:
        if driver.source == "preinstalled" and cloud.has_vms:
            fix = "Install one before this step runs, name an image that has one, or choose another source."
            findings.warn("limitation", "software.driver.source", "The plain image has no driver.", fix)
        return
    cloud.check_image(image, findings)
    if brings_driver(image) and driver.source != "preinstalled":
        fix = "Remove this key, or choose a plain image."
        findings.cannot_build("software.driver.source", "a second driver on an image that has one", fix)
    elif (branch := driver_in(image)) and driver.version and leading(driver.version, 1) != branch:
        message = f"The image has driver {branch}, not {driver.version}."
        findings.error("incompatible", "software.driver", message, "Remove the version, or choose a plain image.")
