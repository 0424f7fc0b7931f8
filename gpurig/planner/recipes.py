"""What each step installs for a chosen set of versions. A step that gpurig has no way to do gets no recipe."""

from dataclasses import replace

from gpurig.base.versions import at_least, leading
from gpurig.catalog import catalog
from gpurig.clouds import cloud_named
from gpurig.compat.rules import minimum_driver
from gpurig.plan import DriverPlan, Recipe, SoftwarePlan
from gpurig.planner.installers import INSTALLERS
from gpurig.planner.installers.common import SoftwareRequest
from gpurig.planner.pypi import with_limits
from gpurig.planner.tested import bases_first, glibc_of, with_tested_pins


def with_recipes(request: SoftwareRequest) -> SoftwarePlan:
    """Returns the software with missing recipes added. Earlier releases locked none for steps they could not do."""
    if request.machine.os.startswith("macos") or cloud_named(request.machine.cloud).manages_nodes:
        return request.software
    kept = dict(request.software.recipes)
    # A JAX recipe without NAME is from an earlier release, and was for the CPU only.
    if request.machine.gpu and "jax" in kept and "NAME" not in kept["jax"].parameters:
        del kept["jax"]
    made = {"driver": driver} if (driver := _driver(request.software, request.machine.os)) else {}
    for installer in INSTALLERS:
        made |= installer.recipes(request)
    recipes = {name: with_limits(recipe, recipe.pypi) for name, recipe in made.items()} | kept
    glibc = glibc_of(request.machine.os, request.host)
    for name, recipe in bases_first(recipes):
        # A recipe that was kept without pins is installed already, and tested pins would change its versions.
        if name not in kept:
            recipes[name] = with_tested_pins(recipe, recipes, request.spec.mirrors, glibc)
    return replace(request.software, recipes=recipes)


def _driver(software: SoftwarePlan, os: str) -> Recipe | None:
    driver, system = software.driver, catalog().os.get(os)
    if driver.source == "preinstalled":
        return Recipe({"MIN_VERSION": minimum_driver(software.cuda)})
    if not (apt := system and system.recipe):
        return None
    if driver.source == "nvidia" and driver.module:
        if not at_least(str(driver.version), catalog().drivers.pinning_from):
            return None
        packages = {
            "COMPONENTS": " ".join(apt.nvidia_components),
            "PACKAGES": _packages(apt.packages_from_nvidia(str(driver.version), driver.module), driver),
        }
        keyring = {"KEYRING": apt.nvidia_keyring, "KEYRING_SHA256": apt.nvidia_keyring_sha256}
        return Recipe({"REPOSITORY": apt.nvidia_repository, **keyring, **packages})
    if driver.source == "distro" and driver.module:
        names = _packages(apt.distro_packages[driver.module], driver)
        return Recipe({"COMPONENTS": " ".join(apt.distro_components), "PACKAGES": names})
    if driver.source == "signed" and driver.module:
        signed = catalog().drivers.signed
        module = _packages([signed.module[driver.module]], driver)
        return Recipe({"SIGNED_MODULE": module, "PACKAGES": _packages(signed.packages[driver.module], driver)})
    return Recipe({"RUNFILE_SHA256": driver.runfile_sha256})


def _packages(names: list[str], driver: DriverPlan) -> str:
    return " ".join(names).replace("{branch}", leading(str(driver.version), 1))
