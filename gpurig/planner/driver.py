"""Turns the solver's driver into what its source installs: a version and a module flavour."""

from collections.abc import Collection

from gpurig.base.problems import refuse
from gpurig.base.versions import at_least, leading, parts
from gpurig.catalog import catalog
from gpurig.catalog.models.nvidia import ModuleFlavour
from gpurig.compat.request import VersionRequest, without_unknowns
from gpurig.compat.rules import FLAVOURS, Platform, unbuildable_modules, unfit_modules
from gpurig.plan import DriverPlan
from gpurig.plan.facts import DriverFacts
from gpurig.plan.findings import Findings
from gpurig.planner.signed import why_not_signed
from gpurig.spec import Driver, Spec

PATH = "software.driver"
_ORIGINS = {
    "nvidia": "from NVIDIA's repository",
    "signed": "from Ubuntu, ready-built and signed",
    "distro": "from the distribution",
    "runfile": "from a checksummed runfile",
}


def check_driver_keys(wanted: Driver) -> None:
    exact = wanted.version != "latest" and len(parts(wanted.version)) > 1
    if wanted.source != "runfile" and (wanted.url or wanted.sha256):
        message = "url and sha256 belong to a runfile."
        raise refuse("unused-key", PATH, message, "Add `source: runfile`, or remove them.")
    if wanted.sha256 and not (wanted.url and exact):
        message = "Your own runfile needs more than its checksum."
        raise refuse("missing-key", PATH, message, "Give its full version and its url too.")
    if wanted.source in ("distro", "signed") and exact:
        fix = f'Write "{leading(wanted.version, 1)}" or no version, or use `source: runfile`.'
        raise refuse("unsupported", PATH, "A distribution carries only the current build of a branch.", fix)


def plan_driver(
    spec: Spec, version: str, request: VersionRequest, deployed: DriverFacts | None, findings: Findings
) -> DriverPlan:
    wanted, why_built = spec.software.driver, None
    if wanted.source == "preinstalled":
        findings.reasons["driver"] = "already on the machine; checked, never changed"
        return DriverPlan("preinstalled", None if wanted.version == "latest" else wanted.version, None)
    drivers, on = catalog().drivers, Platform.of(without_unknowns(request)[0])
    if wanted.source_is_left_out and on.os and on.os.signed_drivers:
        why_built = why_not_signed(spec, version, on, deployed)
        if not why_built:
            wanted, on = wanted.model_copy(update={"source": "signed"}), on._replace(driver_source="signed")
    broken = {} if "driver-kernel" in request.ignored_rules else unbuildable_modules(on, version)
    module = _flavour(wanted, version, on, broken)
    why = "as asked" if wanted.version != "latest" else "the best fit"
    if wanted.version == "latest" and leading(version, 1) == drivers.preferred[0]:
        why = "the long-term branch"
    if wanted.source == "nvidia" and len(parts(version)) == 2:
        message = f"{version} has two parts, but most driver versions have three."
        findings.warn("invalid-value", PATH, message, "Write the branch or the whole version.")
    findings.reasons["driver"] = f"{why}; {module} module {_ORIGINS[wanted.source]}"
    if why_built:
        findings.reasons["driver"] += f"; not Ubuntu's signed one, since {why_built}"
    if "open" in broken and not wanted.module:
        findings.reasons["driver"] += f"; the open one does not build against kernel {broken['open']}"
    if wanted.source != "runfile" or wanted.sha256:
        return DriverPlan(wanted.source, version, module, "", wanted.sha256 or "")
    if not (runfile := drivers.runfiles.get(version)):
        message = f"The catalog has no checksum for runfile {version}."
        raise refuse("not-in-catalog", PATH, message, "Give its full version, url and sha256.")
    path = f"{runfile.folder}/{version}/NVIDIA-Linux-x86_64-{version}.run"
    return DriverPlan("runfile", version, module, path, runfile.sha256)


def _flavour(wanted: Driver, version: str, on: Platform, broken: Collection[ModuleFlavour]) -> ModuleFlavour:
    why_not, recipe = unfit_modules(on.gpu_name, version), on.os and on.os.recipe
    for flavour in FLAVOURS:
        if wanted.source == "distro" and recipe and flavour not in recipe.distro_packages:
            why_not.setdefault(flavour, f"The distribution has no usable {flavour} module.")
    if wanted.module in why_not:
        raise refuse("incompatible", f"{PATH}.module", why_not[wanted.module], "Remove this key.")
    prefers_open = at_least(leading(version, 1), catalog().drivers.open_module_default_from)
    by_preference = FLAVOURS if prefers_open else FLAVOURS[::-1]
    return wanted.module or min(by_preference, key=lambda flavour: (flavour in why_not, flavour in broken))
