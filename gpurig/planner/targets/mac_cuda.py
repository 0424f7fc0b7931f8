"""CUDA on macOS 10.13: NVIDIA's own installers, and frameworks built from source, since no wheel has CUDA there."""

from dataclasses import replace

from gpurig.base.problems import refuse
from gpurig.base.versions import at_least, between, leading, within
from gpurig.catalog import catalog
from gpurig.catalog.mac import mac_facts
from gpurig.plan import DriverPlan, SoftwarePlan, Step
from gpurig.plan.facts import HostFacts
from gpurig.plan.findings import Findings
from gpurig.plan.payload import digest
from gpurig.planner.installers.common import with_probe
from gpurig.planner.targets.mac_steps import Mac, flag
from gpurig.spec import Driver, Spec
from gpurig.spec.builds import Build
from gpurig.spec.environments import Framework

_BUILD_MINUTES = 600


def plan_software(spec: Spec, found: HostFacts | None, findings: Findings) -> SoftwarePlan:
    wanted, facts = spec.software, mac_facts()
    driver = _driver(wanted.driver, found, findings)
    if found and found.driver not in (None, driver) and not found.driver_is_ours and _may_install(spec):
        message = f"This replaces the Mac's driver, {found.driver}. `down` does not bring it back."
        findings.warn("machine-change", "software.driver", message)
    if "source" in wanted.cuda.model_fields_set and wanted.cuda.source != "nvidia":
        findings.error("unsupported", "software.cuda.source", "conda-forge has no CUDA for a Mac.", "Remove this key.")
    asked = "latest" if wanted.cuda.version == "latest" else leading(wanted.cuda.version, 2)
    cuda = _one_of([facts.toolkit.version], "software.cuda", asked, findings)
    cudnn = _one_of(list(facts.cudnn), "software.cudnn", wanted.cudnn.version, findings)
    findings.reasons["cuda"] = f"NVIDIA's installer; needs Xcode {facts.toolkit.xcode}"
    findings.reasons["cudnn"] = "checked against its checksum" if facts.cudnn[cudnn].url else "you download it"
    message = "Homebrew no longer supports macOS 10.13, so conda, coreutils and the JDK come from conda-forge."
    findings.info("limitation", "machine.os", message)
    frameworks = {name: _framework(name, framework, findings) for name, framework in _asked(spec).items()}
    return SoftwarePlan(DriverPlan(wanted.driver.source, driver, None), cuda, 0, cudnn, frameworks)


def _asked(spec: Spec) -> dict[str, Framework]:
    named = {name: getattr(spec.software.frameworks, name) for name in mac_facts().builds}
    return {name: wanted for name, wanted in named.items() if wanted}


def _may_install(spec: Spec) -> bool:
    return spec.machine.allow_driver_change and spec.software.driver.source != "preinstalled"


def _one_of(known: list[str], path: str, asked: str, findings: Findings) -> str:
    fitting = [version for version in known if within(version, asked)]
    if not fitting:
        fix = f"Choose one of: {', '.join(known)}. For anything newer, put the card in a Linux machine."
        findings.error("unsupported", path, f"gpurig cannot install version {asked} on a Mac.", fix)
    return (fitting or known)[0]


def _driver(wanted: Driver, found: HostFacts | None, findings: Findings) -> str:
    if wanted.source not in ("nvidia", "preinstalled"):
        message = f"A Mac has no {wanted.source} driver."
        findings.error("unsupported", "software.driver.source", message, "Remove this key.")
    drivers = mac_facts().web_drivers
    known = sorted(drivers, key=lambda version: not found or drivers[version].build != found.os_build)
    version = _one_of(known, "software.driver", wanted.version, findings)
    chosen = drivers[version]
    findings.reasons["driver"] = f"for macOS {chosen.macos} ({chosen.build}), with CUDA driver {chosen.cuda_driver}"
    return version


def _framework(name: str, wanted: Framework, findings: Findings) -> str:
    known, title, path = mac_facts().builds[name], catalog().frameworks[name].title, f"software.frameworks.{name}"
    version = known.version if within(known.version, wanted.version) else str(wanted.version)
    if not between(version, (known.version, known.last)):
        fix = f'Write "{known.version}". For a current one, use mac-metal, or put the card in a Linux machine.'
        raise refuse("unsupported", path, f"gpurig cannot build {title} {version} for CUDA on a Mac.", fix)
    if wanted.build is None and "build" in wanted.model_fields_set:
        message = f"No wheel of {title} {version} has CUDA for a Mac."
        raise refuse("unsupported", f"{path}.build", message, "Write true.")
    if version != known.version and not (wanted.build and wanted.build.revision):
        fix = f'Write the tag of {version}, or the version "{known.version}".'
        raise refuse("missing-key", f"{path}.build.revision", f"gpurig knows the source of {known.version} alone.", fix)
    if _lacks_patch(name, wanted):
        message = "TensorFlow does not build for CUDA on a Mac as released, so `up` will stop and ask for a patch."
        findings.warn("missing-key", f"{path}.build.patches", message, "Name yours here.")
    findings.reasons[name] = f"built from {(wanted.build and wanted.build.revision) or known.revision}"
    return version


def _lacks_patch(name: str, wanted: Framework) -> bool:
    """Returns whether TensorFlow still needs a patch. The user's own repository may be patched already."""
    return name == "tensorflow" and not (wanted.build and (wanted.build.patches or wanted.build.repository))


def _drivers(mac: Mac) -> dict[str, str]:
    version = str(mac.software.driver.version)
    return {
        "WEB_DRIVER": version,
        "CUDA_DRIVER": mac_facts().web_drivers[version].cuda_driver,
        "ALLOW_DRIVER_CHANGE": flag(_may_install(mac.spec)),
    }


def _cudnn(mac: Mac) -> dict[str, str]:
    version, file = mac.software.cudnn, mac_facts().toolkit.cudnn_file
    known = mac_facts().cudnn[version]
    return {"CUDNN": version, "CUDNN_FILE": file, "CUDNN_URL": known.url, "CUDNN_SHA256": known.sha256}


def checklist(mac: Mac) -> dict[str, str]:
    """Returns the parameters of mac/checklist.sh."""
    toolkit, drivers = mac_facts().toolkit, mac_facts().web_drivers
    return {
        **_drivers(mac),
        **_cudnn(mac),
        "MACOS_BUILD": drivers[str(mac.software.driver.version)].build,
        "KNOWN_DRIVERS": ", ".join(f"{version} for {known.build}" for version, known in drivers.items()),
        "CUDA": toolkit.version,
        "XCODE": toolkit.xcode,
        "COMPILER": toolkit.compiler,
        "LACKS_PATCH": flag(any(_lacks_patch(name, wanted) for name, wanted in _asked(mac.spec).items())),
    }


def steps(mac: Mac) -> list[Step]:
    wanted, facts = mac.spec.software, mac_facts()
    web, toolkit, bazel = facts.web_drivers[str(mac.software.driver.version)], facts.toolkit, facts.bazel
    driver = {
        **_drivers(mac),
        "WEB_DRIVER_URL": wanted.driver.url or web.url,
        "WEB_DRIVER_SHA256": wanted.driver.sha256 or web.sha256,
        "CUDA_DRIVER_URL": web.cuda_driver_url,
        "NVIDIA_TEAM": facts.teams.nvidia,
        "ALLOW_REBOOT": flag(mac.spec.machine.allow_reboot),
    }
    cuda = {
        "CUDA": toolkit.version,
        "CUDA_FILE": toolkit.file,
        "CUDA_URL": wanted.cuda.url or toolkit.url,
        "CUDA_SHA256": wanted.cuda.sha256 or toolkit.sha256,
    }
    tools = {
        "BAZEL": bazel.version if wanted.frameworks.tensorflow else "",
        "BAZEL_URL": bazel.url,
        "BAZEL_SHA256": bazel.sha256,
        "JDK": bazel.jdk,
    }
    made = [
        replace(mac.step("driver", 45, driver | mac.sudo, "mac/system.sh"), may_reboot=mac.spec.machine.allow_reboot),
        mac.step("cuda", 90, cuda | mac.sudo, "mac/system.sh"),
        replace(mac.step("cudnn", 20, _cudnn(mac)), probe_files=("probes/cuda_probe.cu", "mac/gflops.cu")),
        mac.step("tools", 45, tools | mac.mirrors),
    ]
    for name, framework in _asked(mac.spec).items():
        # One build at a time: each takes all of a laptop.
        made.append(replace(_build(mac, name, framework), after=(made[-1].name,), built_on=("cuda", "cudnn")))
    return made


def _build(mac: Mac, name: str, wanted: Framework) -> Step:
    known, build, version = mac_facts().builds[name], wanted.build or Build(), mac.software.frameworks[name]
    compute = catalog().gpus[str(mac.machine.gpu)].compute
    variables = {
        "tensorflow": {
            "TF_CUDA_VERSION": mac.software.cuda,
            "TF_CUDNN_VERSION": leading(mac.software.cudnn, 1),
            "TF_CUDA_COMPUTE_CAPABILITIES": compute,
        },
        "pytorch": {"TORCH_CUDA_ARCH_LIST": compute},
    }[name]
    texts = {
        "answers": "".join(f"{answer}\n" for answer in build.answers),
        **{f"variables/{key}": value for key, value in (known.env | variables | dict(build.env)).items()},
        **{f"patches/{place:03}-{patch.name}": patch.unix_text for place, patch in enumerate(build.patches)},
    }
    source = {
        "REPOSITORY": build.repository or known.repository,
        "REVISION": build.revision or known.revision,
        "TOOLS": "\n".join(build.tools),
        "BUILD_PACKAGES": "\n".join((*known.packages, *build.packages)),
        "CONFIGURE": build.configure or known.configure or ("./configure" if build.answers else ""),
        "COMMAND": build.command or known.command,
    }
    python = mac.python(name, wanted, known.python)
    key = digest([source, texts, python["CONDA"], mac.software.cuda, mac.software.cudnn])[:12]
    # Other revisions of these projects often carry the number of the next release.
    expected = version if source["REVISION"] == known.revision else ""
    parameters = python | source | {"BUILD_KEY": key, "MODULE": known.module, "VERSION": expected}
    # The commit is not part of the key, so that a wheel which took hours to build is kept.
    is_ours = (source["REPOSITORY"], source["REVISION"]) == (known.repository, known.revision)
    parameters["COMMIT"] = known.commit if is_ours else ""
    files = ("mac/python.sh", "lib/environment.sh")
    step = mac.step(name, build.minutes or _BUILD_MINUTES, parameters, *files, script="build")
    is_newer_pytorch = name == "pytorch" and at_least(version, "0.4")
    return with_probe(replace(step, texts=texts), "probes/pytorch_probe.py" if is_newer_pytorch else known.probe)
