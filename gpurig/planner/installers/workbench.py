"""The catalog's ready-made environments: `nlp`, and research code that needs Python 2.7."""

from dataclasses import replace

from gpurig.base.versions import at_least, between, format_range, leading
from gpurig.catalog import catalog
from gpurig.plan import PREFIXES, Recipe, Step
from gpurig.plan.findings import Findings
from gpurig.planner.installers import frameworks, theano
from gpurig.planner.installers.common import SoftwareRequest, StepContext, with_probe
from gpurig.planner.installers.old_python import PYTHON, check_packages, old_recipe, old_step, python_of
from gpurig.planner.installers.python import environment_step, is_ready_made
from gpurig.spec import Spec
from gpurig.spec.environments import Environment

# In order of preference: Keras's name for each, and the first release that today's Keras runs on.
_BACKENDS = {"tensorflow": ("tensorflow", "2.16"), "jax": ("jax", "0.4.20"), "pytorch": ("torch", "2.6")}
# Today's Keras and scikit-learn need it.
_OLDEST_PYTHON = "3.11"


def _asked(spec: Spec) -> dict[str, Environment]:
    return {name: wanted for name, wanted in spec.software.environments.items() if is_ready_made(name)}


def recipes(request: SoftwareRequest) -> dict[str, Recipe]:
    asked = _asked(request.spec).items()
    made = {name: _nlp(wanted, request) if name == "nlp" else _research(name, wanted) for name, wanted in asked}
    return {f"env-{name}": recipe for name, recipe in made.items() if recipe}


def _backend(request: SoftwareRequest) -> str | None:
    named = request.spec.software.frameworks
    chosen = {name: version for name, version in request.software.frameworks.items() if getattr(named, name)}
    return next((name for name, (_, first) in _BACKENDS.items() if at_least(chosen.get(name, "0.0"), first)), None)


def _nlp(wanted: Environment, request: SoftwareRequest) -> Recipe | None:
    """Returns the backend's recipe with the NLP packages, so that it gets the wheels that fit this GPU and driver."""
    if not (backend := _backend(request)):
        return None
    facts, asked = catalog().nlp, getattr(request.spec.software.frameworks, backend)
    edits = {"python": wanted.python, "packages": (*facts.pypi, *wanted.wanted), "requirements": None, "build": None}
    recipe = frameworks.framework_recipe(backend, asked.model_copy(update=edits), request)
    assert recipe
    parameters = {key: value for key, value in recipe.parameters.items() if key not in ("VERSION", "MODULE")}
    parameters |= {"NAME": "nlp", "PREFIX": f"{PREFIXES}/env-nlp-py{recipe.python}", "BACKEND": _BACKENDS[backend][0]}
    return replace(recipe, parameters=parameters, conda=(*recipe.conda, *facts.conda))


def _research(name: str, wanted: Environment) -> Recipe:
    code, parameters = catalog().research[name], {}
    conda, pip = list(code.conda), [*code.pip, *(pin for key in code.shares for pin in catalog().shared_pins[key])]
    if code.revision:
        conda.append("git")
        parameters["REVISION"] = code.revision
    if code.theano:
        conda += [*catalog().theano.conda, *catalog().theano.releases[code.theano].conda]
        parameters["THEANO"] = code.theano
    recipe = old_recipe(name, f"{PREFIXES}/env-{name}", wanted, conda, pip)
    return replace(recipe, parameters=recipe.parameters | parameters)


def check(request: SoftwareRequest, findings: Findings) -> None:
    for name, wanted in _asked(request.spec).items():
        path = f"software.environments.{name}"
        for note in (catalog().nlp if name == "nlp" else catalog().research[name]).notes:
            findings.info("limitation", path, note.message, note.fix)
        if name == "nlp":
            _check_nlp(path, request, findings)
            continue
        check_packages(path, wanted, findings)
        if leading(python_of(wanted), 2) != PYTHON:
            message = f"{name} runs only on Python {PYTHON}."
            findings.error("incompatible", f"{path}.python", message, "Remove this key.")
        if catalog().research[name].theano and request.machine.gpu and "theano" not in request.software.frameworks:
            fix = "Add theano to software.frameworks, whose CUDA it then shares."
            findings.warn("limitation", path, f"{name} will run on the CPU.", fix)


def _check_nlp(path: str, request: SoftwareRequest, findings: Findings) -> None:
    if not (backend := _backend(request)):
        choices = ", ".join(f"{name} {first}" for name, (_, first) in _BACKENDS.items())
        fix = f"Add one to software.frameworks, no older than: {choices}."
        findings.error("missing-key", path, "Its Keras needs a framework to compute with.", fix)
        return
    version, framework = request.software.frameworks[backend], catalog().frameworks[backend]
    release = framework.releases.get(version)
    oldest, newest = release.python if release and release.python else (_OLDEST_PYTHON, "3")
    pythons = (oldest if at_least(oldest, _OLDEST_PYTHON) else _OLDEST_PYTHON, newest)
    if not between(str(request.software.recipes["env-nlp"].python), pythons):
        message = f"Its libraries and {framework.title} {version} run on Python {format_range(pythons)}."
        findings.error("incompatible", f"{path}.python", message, "Write one.")


def steps(context: StepContext) -> list[Step]:
    return [_nlp_step(context) if name == "nlp" else _research_step(name, context) for name in _asked(context.spec)]


def _nlp_step(context: StepContext) -> Step:
    step = with_probe(environment_step("env-nlp", context), "probes/nlp_probe.py")
    return replace(step, script="steps/nlp.sh", files=(*step.files, "steps/environment.sh"))


def _research_step(name: str, context: StepContext) -> Step:
    code = catalog().research[name]
    step = old_step(f"env-{name}", context, "steps/research.sh", "probes/research_probe.py", name)
    parameters = {**step.parameters, "REPOSITORY": code.repository or "", "MODULE": code.module}
    step = replace(step, parameters=parameters, files=(*step.files, "lib/keep.sh"))
    return theano.with_theanorc(step, context) if code.theano else step
