"""CUDA and cuDNN: the machine's, and those of a framework that cannot run on them."""

from gpurig.base.versions import at_least, between, format_range, leading, newest_first, parts, within
from gpurig.catalog import catalog
from gpurig.catalog.libraries import libraries
from gpurig.catalog.models.nvidia import CudnnBuild
from gpurig.catalog.models.software import ExlaRecipe
from gpurig.plan import PREFIXES, Recipe, SoftwarePlan, Step, Toolkit
from gpurig.plan.findings import Findings
from gpurig.planner.installers.common import (
    PACKAGE_FILES,
    SoftwareRequest,
    StepContext,
    install_parameters,
    is_bare,
)
from gpurig.spec import Cuda, Spec

# The other frameworks' wheels bring their own CUDA.
_NEED_A_TOOLKIT = ("exla", "theano")
# The key of the user's Mix project among a plan's environments.
MIX_PROJECT = "mix"
RELOCK = "Run `gpurig lock --update` on this stack."
_FILES = (*PACKAGE_FILES, "lib/toolkit.sh")
_FROM_NVIDIA = "Write `source: nvidia` under software.cuda."
# conda-forge's gcc for an old nvcc would otherwise get the headers of a glibc that is years younger than it.
_OLD_HEADERS = "sysroot_linux-64=2.17"


def step_names(software: SoftwarePlan, name: str) -> tuple[str, ...]:
    """Returns the steps that install a framework's CUDA and, if it has one, its cuDNN."""
    suffix = _suffix(name) if name in software.toolkits else ""
    return tuple(step for step in (f"cuda{suffix}", f"cudnn{suffix}") if step in software.recipes)


def prefixes(software: SoftwarePlan, name: str) -> tuple[str, str | None]:
    """Returns a framework's CUDA and cuDNN paths on a cloud. Give scripts `folder(path)`, which suits a host too.

    Each has include/, lib/ and a variables.sh for an environment. CUDA's targets/x86_64-linux/lib has its libraries
    and no others.
    """
    cuda, *cudnn = (software.recipes[step].parameters["PREFIX"] for step in step_names(software, name))
    return cuda, next(iter(cudnn), None)


def folder(prefix: str) -> str:
    """Returns the path relative to $GPURIG."""
    return prefix.removeprefix(f"{PREFIXES}/")


def has_nvcc(software: SoftwarePlan, name: str) -> bool:
    return not _is_libraries(software.recipes[step_names(software, name)[0]])


def exla_recipe(software: SoftwarePlan) -> ExlaRecipe | None:
    """Returns the recipe of the planned EXLA. A Mix project brings its own, so any recipe for its toolkit serves it."""
    version, known = software.frameworks.get("exla"), catalog().exla
    own = (entry for key, entry in known.items() if version in (key, *entry.later_patches))
    cuda = software.toolkit_of("exla").cuda if MIX_PROJECT in software.environments else None
    return next(own, None) or next((entry for entry in known.values() if cuda in entry.builds), None)


def recipes(request: SoftwareRequest) -> dict[str, Recipe]:
    made = {}
    for owner, toolkit in _toolkits(request.software).items():
        made[f"cuda{_suffix(owner)}"] = _cuda(request, owner, str(toolkit.cuda))
        made[f"cudnn{_suffix(owner)}"] = _cudnn(owner, str(toolkit.cuda), toolkit.cudnn) if toolkit.cudnn else None
    return {name: recipe for name, recipe in made.items() if recipe}


def check(request: SoftwareRequest, findings: Findings) -> None:
    software, wanted = request.software, request.spec.software.cuda
    _check_own_copy(wanted, findings)
    for owner, toolkit in _toolkits(software).items():
        path, cuda = f"software.frameworks.{owner}.cuda" if owner else "software.cuda", str(toolkit.cuda)
        if not (recipe := software.recipes.get(f"cuda{_suffix(owner)}")):
            findings.cannot_build(path, f"CUDA {cuda} from {wanted.source}", _other_toolkits(cuda))
        elif wanted.source == "nvidia" and "SHA256" not in recipe.parameters:
            findings.error("lock", path, "The lock has conda-forge's toolkit, from an earlier gpurig.", RELOCK)
        elif _is_libraries(recipe):
            message = f"conda-forge has only the libraries of CUDA {cuda}: there is no nvcc, and there are no headers."
            findings.info("limitation", path, message, _FROM_NVIDIA)
        if toolkit.cudnn and f"cudnn{_suffix(owner)}" not in software.recipes:
            findings.cannot_build("software.cudnn", f"cuDNN {toolkit.cudnn} for CUDA {cuda}", _other_cudnns(cuda))


def _is_asked_for(spec: Spec, planned: SoftwarePlan, has_gpu: bool) -> bool:
    """Returns whether the stack names the machine's toolkit, or anything that uses it."""
    software = spec.software
    builds = software.builds or any(one.build for _, one in software.frameworks if one)
    needed = builds or any(name in planned.frameworks for name in _NEED_A_TOOLKIT)
    for step, environment in planned.environments.items():
        used = [libraries()[name] for name in environment.libraries]
        lacks_cuda = (
            {*environment.frameworks} - {"pytorch", *environment.on_cpu}
            and step in planned.recipes
            and "OWN_CUDA" not in planned.recipes[step].parameters
        )
        needed = (
            needed
            or any(one.build or one.needs_nvcc or one.uses_toolkit for one in used)
            or bool(lacks_cuda and has_gpu)
        )
    return bool(needed or {"cuda", "cudnn"} & software.model_fields_set)


def steps(context: StepContext) -> list[Step]:
    is_asked_for = _is_asked_for(context.spec, context.plan.software, bool(context.plan.machine.gpu))
    if is_bare(context.spec) and not is_asked_for:
        return []
    loading = {"WHEELS_FIRST": "yes"} if context.plan.software.frameworks and not is_asked_for else {}
    made = []
    for owner in _toolkits(context.plan.software):
        cuda, *cudnn = step_names(context.plan.software, owner)
        recipe = context.recipes[cuda]
        parameters = _parameters(recipe, context.spec, None if owner else context.spec.software.cuda.url) | loading
        script = "cuda-installer" if "SHA256" in parameters else "cuda-libraries" if _is_libraries(recipe) else "cuda"
        minutes = 60 if "SHA256" in parameters else 30
        made.append(Step(cuda, minutes, parameters, _FILES, after=("prepare",), script=f"steps/{script}.sh"))
        probe = "probes/cuda_libraries_probe.py" if _is_libraries(recipe) else "probes/cuda_probe.cu"
        for name in cudnn:
            parameters = _parameters(context.recipes[name], context.spec)
            parameters |= {"CUDA": folder(recipe.parameters["PREFIX"]), **loading}
            probes = () if owner else (probe,)
            step = Step(name, 20, parameters, _FILES, built_on=(cuda,), script="steps/cudnn.sh", probe_files=probes)
            made.append(step)
    return made


def _toolkits(software: SoftwarePlan) -> dict[str, Toolkit]:
    """Returns the toolkits by the framework that owns them. The machine's toolkit has the empty name."""
    own = {name: toolkit for name, toolkit in software.toolkits.items() if name in _NEED_A_TOOLKIT}
    return {"": Toolkit(software.cuda, None if software.cudnn == "none" else software.cudnn)} | own


def _suffix(owner: str) -> str:
    return f"-{owner}" if owner else ""


def _is_libraries(recipe: Recipe) -> bool:
    return any(package.startswith("cudatoolkit=") for package in recipe.conda)


def _cuda(request: SoftwareRequest, owner: str, version: str) -> Recipe | None:
    software, wanted, facts = request.software, request.spec.software.cuda, catalog().cuda
    known, prefix = facts.toolkits.get(version), f"{PREFIXES}/cuda-{version}"
    compiler = f"gxx_linux-64={min(max(software.gcc, 9), known.max_gcc) if owner and known else software.gcc}"
    if wanted.source == "nvidia":
        installer = facts.installers.get(version)
        sha256 = (not owner and wanted.sha256) or (installer and installer.sha256)
        if not sha256 or not at_least(version, next(iter(facts.installers))):
            return None
        parameters = {"VERSION": version, "PREFIX": f"{prefix}-nvidia{_suffix(owner)}", "SHA256": sha256}
        parameters["FILE"] = installer.path if installer else ""
        return Recipe(parameters, conda=(compiler,) if at_least(version, "12") else (compiler, _OLD_HEADERS))
    parameters = {"VERSION": version, "PREFIX": prefix + _suffix(owner)}
    if known and known.conda_forge == "none":
        return None
    if known and known.conda_forge == "libraries":
        return Recipe(parameters, conda=(f"cudatoolkit={version}",))
    packages = [f"cuda-version={version}", compiler, *facts.packages]
    runs_exla = owner == ("exla" if "exla" in software.toolkits else "")
    if runs_exla and (exla := exla_recipe(software)):
        packages += exla.cuda_packages
    return Recipe(parameters, conda=tuple(packages))


def _cudnn(owner: str, cuda: str, version: str) -> Recipe | None:
    series = leading(cuda, 1)
    parameters = {"VERSION": version, "PREFIX": f"{PREFIXES}/cudnn-{version}-cuda{series}{_suffix(owner)}"}
    build = next((build for build in _cudnn_builds(cuda) if within(build.version, version)), None)
    if build and build.archive:
        return Recipe(parameters | {"FILE": build.archive.path, "SHA256": build.archive.sha256})
    if build:
        return Recipe(parameters, conda=(f"cudnn={build.version}", f"cudatoolkit={cuda}"))
    if not at_least(version, _first_wheel(cuda) or "999"):
        return None
    wheel = f"nvidia-cudnn-cu{series}=={version}" + (".*" if len(parts(version)) < 4 else "")
    return Recipe(parameters, pypi=(wheel,))


def _first_wheel(cuda: str) -> str | None:
    wheels = catalog().cudnn.first_wheels
    return next((wheels[series] for series in newest_first(wheels) if at_least(cuda, series)), None)


def _cudnn_builds(cuda: str) -> list[CudnnBuild]:
    return [build for build in catalog().cudnn.builds if between(cuda, build.cuda)]


def _parameters(recipe: Recipe, spec: Spec, url: str | None = None) -> dict[str, str]:
    parameters = install_parameters(recipe, spec.mirrors)
    if "FILE" in parameters:
        path = parameters.pop("FILE")
        parameters["URL"] = url or _address(path, spec.mirrors.nvidia)
    return parameters


def _address(path: str, mirror: str | None) -> str:
    if mirror and mirror.endswith("/cuda/repos"):
        return f"{mirror.removesuffix('/cuda/repos')}/{path}"
    if mirror:
        return f"{mirror}/{path.rpartition('/')[2]}"
    is_early = path.startswith("cuda/") and not at_least(path.split("/")[1], "10.1")
    return f"{catalog().cuda.early_download_url if is_early else catalog().cuda.download_url}/{path}"


def _check_own_copy(wanted: Cuda, findings: Findings) -> None:
    if (wanted.url or wanted.sha256) and wanted.source != "nvidia":
        findings.error("unused-key", "software.cuda", "url and sha256 belong to NVIDIA's installer.", _FROM_NVIDIA)
    elif (wanted.url or wanted.sha256) and not (wanted.url and "." in wanted.version):
        fix = 'Give its url, and its version as in "11.8".'
        findings.error("missing-key", "software.cuda", "Your own installer needs both a url and a full version.", fix)


def _other_toolkits(cuda: str) -> str:
    first, *_, last = catalog().cuda.installers
    if not at_least(cuda, first):
        return f"Write {first} or later: conda-forge has no gcc that an older nvcc accepts."
    return f"It has checksums for {format_range((first, last))}. For another, give url and sha256 under software.cuda."


def _other_cudnns(cuda: str) -> str:
    offered = [build.version for build in sorted(_cudnn_builds(cuda), key=lambda build: parts(build.version))]
    if wheel := _first_wheel(cuda):
        offered = [*(version for version in offered if not at_least(version, wheel)), f"{wheel} or later"]
    return f"It installs cuDNN {', '.join(offered)}." if offered else "Write CUDA 9.2 or later."
