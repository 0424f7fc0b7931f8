"""Theano, on an old Python. Unlike the other frameworks it compiles on the machine, against a toolkit."""

from dataclasses import replace

from gpurig.base.versions import at_least, between, leading
from gpurig.catalog import catalog
from gpurig.plan import PREFIXES, Recipe, Step
from gpurig.plan.findings import Findings
from gpurig.planner.installers import toolkit
from gpurig.planner.installers.common import SoftwareRequest, StepContext, with_parameters
from gpurig.planner.installers.old_python import check_packages, old_recipe, old_step, python_of
from gpurig.spec.environments import Framework

_PATH = "software.frameworks.theano"


def recipes(request: SoftwareRequest) -> dict[str, Recipe]:
    wanted, version = request.spec.software.frameworks.theano, request.software.frameworks.get("theano", "")
    if not wanted or not (release := catalog().theano.releases.get(version)):
        return {}
    conda = (*catalog().theano.conda, *release.conda)
    recipe = old_recipe("theano", f"{PREFIXES}/theano-{version}", wanted, conda, release.pip)
    return {"theano": replace(recipe, parameters=recipe.parameters | {"THEANO": version})}


def check(request: SoftwareRequest, findings: Findings) -> None:
    if not (wanted := request.spec.software.frameworks.theano):
        return
    facts, version = catalog().theano, request.software.frameworks["theano"]
    check_packages(_PATH, wanted, findings)
    if "theano" not in request.software.recipes:
        fix = f"It installs {', '.join(facts.releases)}. Theano's successor is PyTensor."
        findings.cannot_build(_PATH, f"Theano {version}", fix)
        return
    supported = catalog().frameworks["theano"].releases[version].python
    pythons = [python for python in facts.pythons if between(python, supported)]
    if leading(python_of(wanted), 2) not in pythons:
        message = f"conda-forge has what Theano {version} needs for Python {', '.join(pythons)}."
        fix = "Write one. On today's Python, its successor is PyTensor."
        findings.error("incompatible", f"{_PATH}.python", message, fix)
    if request.machine.gpu:
        _check_gpu(request, wanted, version, findings)


def _check_gpu(request: SoftwareRequest, wanted: Framework, version: str, findings: Findings) -> None:
    steps, first = toolkit.step_names(request.software, "theano"), catalog().theano.gpu_from
    if not at_least(version, first):
        fix = f'It needs pygpu 0.6, and gpurig installs 0.7. Write "{first}", or `gpu: none` under gpurig:machine.'
        findings.cannot_build(_PATH, f"Theano {version} on a GPU", fix)
    elif wanted.use_cudnn and len(steps) < 2:
        message = "Theano runs without cuDNN here."
        findings.info("limitation", _PATH, message, "Write `useCudnn: false` to confirm that.")
    elif wanted.use_cudnn and not toolkit.has_nvcc(request.software, "theano"):
        fix = "Write `source: nvidia` under software.cuda, or `useCudnn: false` under theano."
        findings.cannot_build(_PATH, "Theano with cuDNN on conda-forge's old CUDA, which lacks the headers", fix)


def steps(context: StepContext) -> list[Step]:
    if "theano" not in context.plan.software.frameworks:
        return []
    return [with_theanorc(old_step("theano", context, "steps/theano.sh", "probes/theano_probe.py"), context)]


def with_theanorc(step: Step, context: StepContext) -> Step:
    """Returns the step with the inputs of a .theanorc. It gets a toolkit only if Theano is among the frameworks."""
    software, wanted = context.plan.software, context.spec.software.frameworks.theano
    cuda, cudnn = toolkit.prefixes(software, "theano") if wanted else (None, None)
    parameters = {
        "DEVICE": "cuda" if context.gpus and cuda else "cpu",
        "CUDA": toolkit.folder(cuda or ""),
        "CUDNN": toolkit.folder(cudnn) if cudnn and wanted and wanted.use_cudnn else "",
    }
    files = (*step.files, "lib/theano.sh", "tools/theano_report.py")
    built_on = toolkit.step_names(software, "theano") if wanted else ()
    return replace(with_parameters(step, **parameters), files=files, built_on=built_on)
