"""The image that a cloud's VM boots."""

import re

from gpurig.catalog import catalog
from gpurig.implied import DRIVER_IMAGE_KINDS, brings_driver, driver_in, system_in
from gpurig.plan import DriverPlan
from gpurig.planner.findings import Findings
from gpurig.problems import refuse
from gpurig.spec import Machine
from gpurig.versions import leading

PATH = "machine.image"


def plan_image(wanted: Machine) -> str | None:
    """The first step would find a wrong image out too, but on a VM that is already billed."""
    cloud, image = catalog().clouds[wanted.cloud], wanted.image
    if image is None:
        if not ((system := catalog().os.get(wanted.os)) and system.recipe):
            return None
        return system.recipe.gcp_image if wanted.cloud == "gcp" else system.recipe.aws_image
    if image in DRIVER_IMAGE_KINDS:
        systems = " or ".join(dict.fromkeys(known.os for known in cloud.driver_images))
        raise refuse(PATH, f"{cloud.title} has no {image} image of {wanted.os}.", f"Set machine.os to {systems}.")
    if (named := system_in(image)) and named != wanted.os:
        raise refuse(PATH, f"This image is {named}, not {wanted.os}.", f"Set machine.os to {named}.")
    return image


def check_image(wanted: Machine, driver: DriverPlan, findings: Findings) -> None:
    image = wanted.image
    if image is None:
        if driver.source == "preinstalled" and wanted.cloud != "sandbox":
            fix = "Install one before this step runs, name an image that has one, or choose another source."
            findings.add("warning", "software.driver.source", "The plain image has no driver.", fix)
        return
    if wanted.cloud == "aws" and not re.fullmatch(r"ami-[0-9a-f]{8,17}|/[\w./-]{1,220}", image):
        fix = "Write plain, deep-learning, an AMI's id, or the path of an SSM parameter that holds one."
        findings.cannot_build(PATH, f"the image {image!r} on AWS", fix)
    if brings_driver(image) and driver.source != "preinstalled":
        fix = "Remove this key, or choose a plain image."
        findings.cannot_build("software.driver.source", "a second driver on an image that has one", fix)
    elif (branch := driver_in(image)) and driver.version and leading(driver.version, 1) != branch:
        message = f"The image has driver {branch}, not {driver.version}."
        findings.add("error", "software.driver", message, "Remove the version, or choose a plain image.")
