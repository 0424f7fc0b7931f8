"""Really installs a shipped stack's software in a guest, from the packages that ship."""

from pathlib import Path

from gpurig.config import stackfile
from gpurig.config.parse import parse_spec
from gpurig.plan import Step
from gpurig.plan.payload import result_of
from gpurig.planner import draft_plan
from gpurig.planner.installers.common import PACKAGE_FILES, install_parameters, probe_parameters
from gpurig.spec.mirrors import Mirrors
from support.plans import plan_of

_STANDINS = Path(__file__).parents[1] / "standins" / "libcuda"
_PACKAGES_ALONE = """
source lib/common.sh
source lib/packages.sh
source lib/old-python.sh
PREFIX=$GPURIG/alone
if [[ ${PIP_PINS-} ]]; then
  old_python_install
elif [[ ${CONDA-} ]]; then
  conda_install "$PREFIX"
fi
[[ -z ${PYPI-} ]] || unpack_wheels "$PREFIX/wheels"
for program in "$PREFIX"/bin/{python,x86_64-conda-linux-gnu-g++,docker-compose}; do
  [[ ! -e $program ]] || "$program" --version
done
rm -rf "$PREFIX"
"""
# Has a framework open its CUDA libraries. JAX names each when it checks their versions, which it does with a GPU.
_LOAD = {
    "torch": "import torch; assert torch.backends.cudnn.version() and not torch.cuda.is_available()",
    "tensorflow": "import tensorflow as tf; assert tf.config.list_physical_devices('GPU')",
    "jax": """
import importlib, jax, jax_plugins, pkgutil
[plugin] = [module.name for module in pkgutil.iter_modules(jax_plugins.__path__)]
importlib.import_module(f"jax_plugins.{plugin}")._load_nvidia_libraries()
versions = importlib.import_module(f"jax_{plugin.removeprefix('xla_')}_plugin._versions")
assert all(getattr(versions, f"{name}_get_version")() for name in ("cudnn", "cublas", "cufft", "cusolver", "cusparse"))
""",
}
_MAPPED = "print('mapped:', *{line.split()[-1] for line in open('/proc/self/maps') if '/lib' in line})"
_NVIDIAS = ("libcudart", "libcublas", "libcudnn", "libcufft", "libcusolver", "libcusparse", "libnccl", "libnv")


def shipped_plan(stack):
    return draft_plan(stack, parse_spec(stackfile.load(stack).config))


def guest_plan(stack, *overrides):
    """A host becomes a VM. NVIDIA's installers cannot be had, so conda-forge's toolkit of that version stands in."""
    spec = parse_spec(stackfile.load(stack).config)
    edits = ["rehearsal.sshPort=22", *(["machine={cloud: gcp, gpu: T4}"] if spec.machine.cloud == "host" else [])]
    if spec.software.cuda.source == "nvidia":
        edits.append("software.cuda.source=conda-forge")
        if theano := spec.software.frameworks.theano:
            wanted = {"version": theano.version, "packages": list(theano.packages), "useCudnn": False}
            edits.append(f"software.frameworks.theano={wanted}")
    return plan_of(*edits, *overrides, stack=stack)


def _steps_in_reach(plan):
    """Those that install from conda-forge and PyPI alone."""
    steps, left_out = [], {"driver", "containers", "exla"}
    for step in plan.steps:
        elsewhere = step.parameters.get("URL") or step.parameters.get("REPOSITORY")
        if elsewhere or left_out & {step.name, *step.built_on}:
            left_out.add(step.name)
        elif step.name in plan.software.recipes:
            steps.append(step)
    return steps


def prepare(machine, plan):
    machine.step(plan, "ready", OS=machine.run(". /etc/os-release && echo $ID-$VERSION_ID"), RETIRE_HOST_KEY="")
    machine.prepare(plan)


def install(machine, stack, plan):
    """Returns the steps that ran, and the checks of `verify` by name."""
    steps = _steps_in_reach(plan)
    for step in steps:
        machine.step(plan, step.name)
    parameters, _ = probe_parameters([Step("prepare", 0), *steps])
    checks = result_of(machine.step(plan, "verify", **parameters))["checks"]
    _install_the_rest(machine, shipped_plan(stack), steps)
    return steps, {check["name"]: check for check in checks}


def _install_the_rest(machine, shipped, steps):
    """Of a step that needs more than the indexes, or that another stood in for, the packages alone."""
    installed = [_pins(step.parameters) for step in steps]
    for name, recipe in shipped.software.recipes.items():
        parameters = install_parameters(recipe, Mirrors())
        assert "" not in _pins(parameters), f"{name} has no tested packages"
        if any(_pins(parameters)) and _pins(parameters) not in installed:
            _run_script(machine, shipped, _PACKAGES_ALONE, parameters)


def _pins(parameters):
    return parameters.get("CONDA_PINS"), parameters.get("PYPI_PINS")


def _run_script(machine, plan, text, parameters):
    script = "steps/cuda.sh"
    step = Step("script", 20, parameters, (*PACKAGE_FILES, "lib/old-python.sh"), script=script, texts={script: text})
    machine.step(plan._replace(steps=(step,)), step.name)


def install_libcuda(machine, plan):
    """NVIDIA's own, where a driver would put it, and in /opt/one-device a layer over it that claims a GPU."""
    machine.copy(_STANDINS, "/var/tmp/libcuda")
    parameters = {"CONDA": "cuda-compat", "CONDA_PINS": "", "CONDA_MIRROR": ""}
    _run_script(machine, plan, (_STANDINS / "install.sh").read_text(), parameters)


def loaded_libraries(machine, python, module):
    """The paths of NVIDIA's libraries that a framework maps. `python` is a command."""
    claim = "LD_LIBRARY_PATH=/opt/one-device " if module == "tensorflow" else ""
    output = machine.run(f"{claim}{python} -", f"{_LOAD[module]}\n{_MAPPED}")
    mapped = output.rpartition("mapped:")[2].split()
    return [path for path in mapped if Path(path).name.startswith(_NVIDIAS) and "libnvidia-" not in path]


def require_own_libraries(machine, python, module, prefix):
    paths = loaded_libraries(machine, python, module)
    names = " ".join(Path(path).name for path in paths)
    assert all(f"{name}.so" in names for name in ("libcudart", "libcublas", "libcudnn")), names
    assert [path for path in paths if not path.startswith(f"{prefix}/")] == []
