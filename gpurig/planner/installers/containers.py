"""Docker, and its images. On an existing host Docker is only used, never installed or configured."""

import re
from dataclasses import replace

from gpurig.catalog import catalog
from gpurig.clouds import cloud_named
from gpurig.plan import PREFIXES, Recipe, Step
from gpurig.plan.findings import Findings
from gpurig.planner.installers.common import (
    PACKAGE_FILES,
    WITH_VARIABLES,
    SoftwareRequest,
    StepContext,
    install_parameters,
)
from gpurig.planner.installers.order import in_order
from gpurig.spec import Spec
from gpurig.spec.containers import Docker, Image
from gpurig.spec.variables import as_file

_PATH = "software.docker"
_PROBE = "probes/container_probe.py"
# COPY or ADD, but not from another stage, an address or a here-document.
_COPIES = r"(?im)^[ \t]*(COPY|ADD)\s(?!.*(--from=|://|<<))"


def recipes(request: SoftwareRequest) -> dict[str, Recipe]:
    if not request.spec.software.docker or cloud_named(request.machine.cloud).uses_existing_machines:
        return {}
    return {"containers": Recipe({"PREFIX": f"{PREFIXES}/compose"}, conda=(catalog().containers.compose,))}


def _source(wanted: Docker, spec: Spec) -> str:
    """Returns where Docker comes from. The sandbox defaults to its distribution, as it does for everything else."""
    is_old = spec.machine.os in catalog().containers.old_in
    return wanted.source or ("docker" if is_old and not cloud_named(spec.machine.cloud).runs_local_guests else "distro")


def check(request: SoftwareRequest, findings: Findings) -> None:
    spec, wanted, cloud = request.spec, request.spec.software.docker, cloud_named(request.machine.cloud)
    if not wanted:
        return
    for name, image in wanted.build.items():
        if not re.search(r"(?im)^[ \t]*+FROM\s", image.dockerfile.text):
            message = "It has no FROM line."
            findings.error("invalid-value", f"{_PATH}.build.{name}.dockerfile", message, "Name a Dockerfile.")
        if name.endswith("-"):
            findings.error("invalid-value", f"{_PATH}.build.{name}", "An image's name cannot end in -.", "Rename it.")
        if image.context:
            message = f"Its {image.context.entries} files and folders are stored in plain state."
            findings.info("insecure", f"{_PATH}.build.{name}.context", message, "Keep secrets out with .dockerignore.")
        elif re.search(_COPIES, image.dockerfile.unix_text.replace("\\\n", " ")):
            message = "The Dockerfile copies files, but none are sent with it."
            findings.warn("missing-key", f"{_PATH}.build.{name}", message, "Name their folder as `context`.")
    if cloud.uses_existing_machines:
        _check_for_host(wanted, findings)
    elif cloud.runs_local_guests or (spec.rehearsal and "containers" not in spec.rehearsal.skip):
        fix = "Write `machine.backend: qemu`" + (", or pass --skip containers." if spec.rehearsal else ".")
        if spec.machine.backend == "nspawn":
            findings.error("incompatible", _PATH, "Docker cannot run in a guest that is itself a container.", fix)
        elif spec.machine.backend == "auto":
            message = "Without KVM the guest is a container, in which Docker cannot run."
            findings.warn("incompatible", _PATH, message, fix)
    elif _source(wanted, spec) == "distro" and spec.machine.os in catalog().containers.old_in:
        message = f"The Docker of {spec.machine.os} does not give the MTU to new networks, such as Compose's."
        findings.warn("limitation", f"{_PATH}.source", message, "Remove this key.")


def _check_for_host(wanted: Docker, findings: Findings) -> None:
    for key, value in (("source", wanted.source), ("shmSize", wanted.shm_size)):
        if value:
            message = "An existing host's Docker is used as it is."
            findings.warn("unused-key", f"{_PATH}.{key}", message, "Remove this key.")
    if wanted.images or wanted.build:
        findings.info("limitation", _PATH, "Images go into the host's own Docker, and `down` leaves them there.")


def steps(context: StepContext) -> list[Step]:
    wanted = context.spec.software.docker
    if not wanted:
        return []
    made = [replace(_docker(wanted, context), after=context.present("prepare", "driver"), probe_files=(_PROBE,))]
    if wanted.images:
        parameters = {"IMAGES": "\n".join(dict.fromkeys(wanted.images))}
        made.append(Step("images", 60, parameters, built_on=("containers",)))
    after = ("images",) if wanted.images else ()
    builds = [_image(name, image, wanted, after) for name, image in wanted.build.items()]
    return made + in_order(builds, f"{_PATH}.build")


def _docker(wanted: Docker, context: StepContext) -> Step:
    if context.plan.host:
        probe = ("python3", _PROBE, "theirs")
        return Step("containers", 5, {"GPUS": str(context.gpus)}, script="host/check-docker.sh", probe=probe)
    known, mirrors, source = catalog().containers, context.spec.mirrors, _source(wanted, context.spec)
    packages = known.docker_packages if source == "docker" else known.distro_packages[context.plan.machine.os]
    parameters = install_parameters(context.recipes["containers"], mirrors) | {
        "LOGIN_USER": context.plan.login_user,
        "SHM_MIB": str(max(1, round(wanted.shm_size * 1024))) if wanted.shm_size else "",
        "PACKAGES": " ".join(packages),
    }
    if source == "docker":
        parameters["DOCKER_URL"] = mirrors.docker or known.docker_url
        parameters["DOCKER_KEY"] = mirrors.docker_key or known.docker_key
    if context.gpus:
        parameters["TOOLKIT_URL"] = mirrors.container_toolkit or known.toolkit_url
        parameters["TOOLKIT_KEY"] = mirrors.container_toolkit_key or known.toolkit_key
    files = (*PACKAGE_FILES, "lib/apt.sh", "lib/repository.sh", "tools/docker_config.py", "tools/docker_mtu.py")
    return Step("containers", 30, parameters, files, probe=("python3", _PROBE, f"{PREFIXES}/docker-shm"))


def _image(name: str, image: Image, wanted: Docker, after: tuple[str, ...]) -> Step:
    dockerfile, files = image.dockerfile.unix_text, image.context.text if image.context else ""
    texts = {"Dockerfile": dockerfile, "context.b64": files, "arguments": as_file(image.args)}
    # The image may start from another of the stack's images.
    used = re.findall(r"(?im)(?:^[ \t]*+FROM\s++(?:--\S++\s++)*|--from=)([a-z0-9-]+)(?::latest)?(?!\S)", dockerfile)
    stages = re.findall(r"(?im)^[ \t]*+FROM\s.*\sAS\s+(\S+)", dockerfile)
    bases = [f"image-{other}" for other in sorted(wanted.build) if other in used and other not in (name, *stages)]
    step = Step(f"image-{name}", image.minutes, {"NAME": name}, (WITH_VARIABLES,), script="steps/image.sh", texts=texts)
    return replace(step, after=after, built_on=("containers", *bases))
