"""Erlang, Elixir, a Mix project with EXLA, and Livebook."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from gpurig.catalog import catalog
from gpurig.catalog.models.software import ExlaRecipe
from gpurig.clouds import cloud_named
from gpurig.plan import PREFIXES, Recipe, SoftwarePlan, Step
from gpurig.plan.findings import Findings
from gpurig.planner.installers import toolkit
from gpurig.planner.installers.common import PACKAGE_FILES, SoftwareRequest, StepContext, install_parameters
from gpurig.spec import Spec

_PATH = "software.frameworks.exla"
_GITHUB = "https://github.com"
_ELIXIR_SOURCE = "elixir-lang/elixir/archive/v{ELIXIR}.tar.gz"
_RELEASE = "elixir-nx/{package}/releases/download/v{version}/"
# Followed by a target, this names the parameter in which a lock pins an XLA that has no published checksum.
_PIN = "XLA_SHA256_"


def recipes(request: SoftwareRequest) -> dict[str, Recipe]:
    exla = toolkit.exla_recipe(request.software)
    if "exla" not in request.software.frameworks and _has_mix_project(request.spec):
        return {"elixir": _elixir(catalog().exla[str(catalog().frameworks["exla"].preferred)])}
    if not exla or not (build := exla.builds.get(str(request.software.toolkit_of("exla").cuda))):
        return {}
    version = request.software.frameworks["exla"]
    beam = f"{exla.elixir}-otp-{exla.erlang}"
    pins = exla.mix | (dict.fromkeys(("nx", "exla"), version) if version in exla.later_patches else {})
    parameters = {
        "PREFIX": f"{PREFIXES}/exla-{version}-{build.target}",
        "XLA_TARGET": build.target,
        "MIX_PACKAGES": _as_words(pins),
    }
    if exla.overrides:
        parameters["MIX_OVERRIDES"] = " ".join(exla.overrides)
    made = {"elixir": _elixir(exla), "exla": Recipe(parameters, pypi=tuple(build.wheels))}
    if request.spec.software.livebook:
        made["livebook"] = Recipe({"VERSION": exla.livebook, "PREFIX": f"{PREFIXES}/livebook-{exla.livebook}-{beam}"})
    return made


def _has_mix_project(spec: Spec) -> bool:
    project = spec.software.project
    return project is not None and any(one.kind == "mix" for one in project.dependencies.local)


def _elixir(exla: ExlaRecipe) -> Recipe:
    prefix = f"{PREFIXES}/elixir-{exla.elixir}-otp-{exla.erlang}"
    parameters = {"ERLANG": exla.erlang, "ELIXIR": exla.elixir, "PREFIX": prefix}
    if exla.elixir_sha256:
        return Recipe(parameters | {"SHA256": exla.elixir_sha256}, conda=(f"erlang={exla.erlang}", "make"))
    return Recipe(parameters, conda=(f"erlang={exla.erlang}", f"elixir={exla.elixir}"))


def check(request: SoftwareRequest, findings: Findings) -> None:
    software, wanted = request.software, request.spec.software.frameworks.exla
    if "exla" not in software.frameworks:
        if request.spec.software.livebook:
            fix = "Add exla under software.frameworks."
            findings.error("missing-key", "software.livebook", "Livebook runs on the Elixir that comes with EXLA.", fix)
        return
    for key in ("packages", "requirements", "python"):
        if wanted and getattr(wanted, key):
            fix = "Put Python packages under software.environments, and Hex packages in your own mix.exs."
            findings.error("unused-key", f"{_PATH}.{key}", "This is for Python, and EXLA runs on Elixir.", fix)
    exla, recipe = toolkit.exla_recipe(software), software.recipes.get("exla")
    cuda = str(software.toolkit_of("exla").cuda)
    build = exla.builds.get(cuda) if exla else None
    if not (recipe and exla):
        known = "; ".join(
            f"{', '.join((version, *entry.later_patches))} with CUDA {' or '.join(entry.builds)}"
            for version, entry in catalog().exla.items()
        )
        what = f"exla {software.frameworks['exla']} with CUDA {cuda}"
        findings.cannot_build(_PATH, what, f"It installs EXLA {known}.")
    elif "exla" in software.toolkits and (not build or build.target != recipe.parameters["XLA_TARGET"]):
        findings.error("lock", _PATH, "The lock has an XLA for another toolkit than EXLA's own.", toolkit.RELOCK)
    elif unpinned_target(request):
        message = f"xla {exla.mix['xla']} has no checksum, so a real machine downloads it only once it is pinned."
        findings.warn("limitation", _PATH, message, "The first `up` pins it. With a lock, run `gpurig lock` again.")


def with_xla_pinned(request: SoftwareRequest, sha256_at: Callable[[str], str]) -> SoftwarePlan:
    software, exla = request.software, toolkit.exla_recipe(request.software)
    if not (exla and (target := unpinned_target(request))):
        return software
    recipe = software.recipes["exla"]
    url = _downloads(exla, _pins(exla, recipe), target, request.spec.mirrors.github or _GITHUB)["XLA_URL"]
    recipe = replace(recipe, parameters=recipe.parameters | {_PIN + target: sha256_at(url)})
    return replace(software, recipes=software.recipes | {"exla": recipe})


def without_pins(parameters: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in parameters.items() if not name.startswith(_PIN)}


def unpinned_target(request: SoftwareRequest) -> str | None:
    exla, recipe = toolkit.exla_recipe(request.software), request.software.recipes.get("exla")
    if not (exla and recipe) or exla.xla_has_checksums:
        return None
    target = recipe.parameters["XLA_TARGET"] if request.machine.gpu_count else "cpu"
    return None if _PIN + target in recipe.parameters else target


def _pins(exla: ExlaRecipe, recipe: Recipe) -> dict[str, str]:
    """Returns the versions of all Mix packages. The catalog fills in any that a lock does not name."""
    return exla.mix | dict(pin.split("=") for pin in recipe.parameters["MIX_PACKAGES"].split())


def steps(context: StepContext) -> list[Step]:
    software, mirrors = context.plan.software, context.spec.mirrors
    if "elixir" not in context.recipes:
        return []
    github = mirrors.github or _GITHUB
    elixir = install_parameters(context.recipes["elixir"], mirrors)
    if "SHA256" in elixir:
        elixir["URL"] = f"{github}/{_ELIXIR_SOURCE.format(**elixir)}"
    made = [Step("elixir", 20, elixir, (*PACKAGE_FILES, "lib/toolkit.sh"), after=("prepare",))]
    if not (exla := toolkit.exla_recipe(software)):
        return made
    parameters = without_pins(install_parameters(context.recipes["exla"], mirrors)) | {
        "LOGIN_USER": context.plan.login_user,
        "HEX_MIRROR_URL": mirrors.hex or "",
    }
    if "exla" in software.toolkits:
        parameters["OWN_TOOLKIT"] = " ".join(map(toolkit.folder, filter(None, toolkit.prefixes(software, "exla"))))
    if not context.gpus:
        # XLA's CUDA build may link the driver's library, so it is loaded only with a GPU, and after the driver.
        parameters["XLA_TARGET"] = "cpu"
    if not exla.xla_has_checksums:
        parameters["XLA_SHA256"] = context.recipes["exla"].parameters.get(_PIN + parameters["XLA_TARGET"], "")
        is_trial = context.spec.rehearsal or cloud_named(context.plan.machine.cloud).runs_local_guests
        parameters["XLA_IS_TRIAL"] = "yes" if is_trial else ""
    pins = _pins(exla, context.recipes["exla"])
    parameters |= {"MIX_PACKAGES": _as_words(pins)} | _downloads(exla, pins, parameters["XLA_TARGET"], github)
    made += [
        Step(
            "exla",
            60,
            parameters,
            ("lib/packages.sh", "lib/mix.sh", "lib/keep.sh", "tools/mix.exs", "tools/config.exs"),
            after=("driver",) if context.gpus else (),
            built_on=(*toolkit.step_names(software, "exla"), "elixir"),
            probe_files=("probes/exla_probe.exs",),
        ),
    ]
    if context.spec.software.livebook:
        parameters = context.recipes["livebook"].parameters | {"LOGIN_USER": context.plan.login_user}
        made.append(Step("livebook", 30, parameters, ("lib/mix.sh", "tools/livebook.sh"), built_on=("exla",)))
    return made


def _downloads(exla: ExlaRecipe, pins: dict[str, str], target: str, github: str) -> dict[str, str]:
    paths = {
        package: (_RELEASE + name).format(package=package, version=pins[package], target=target)
        for package, name in exla.archives.items()
    }
    return {f"{package.upper()}_URL": f"{github}/{path}" for package, path in paths.items()} | {
        "XLA_FOLDER": f"{pins['xla']}/{exla.xla_folder}",
        "XLA_HAS_CHECKSUMS": "yes" if exla.xla_has_checksums else "",
    }


def _as_words(pins: dict[str, str]) -> str:
    return " ".join(f"{name}={version}" for name, version in pins.items())
