"""Each shipped stack's software, really installed from the packages that ship, and probed on the CPU.

The sandbox stacks go through `gpurig up` in test_installed.py and test_ray_cluster.py. A stack whose system no guest
has gets Debian 13.
"""

import pytest
from support import software
from support.machine import booted
from support.shipped import STACKS, cloud_of

pytestmark = [pytest.mark.slow, pytest.mark.guest]
ELSEWHERE = {"aws-t4-nlp": "test_workbench.py", "gcp-t4-exla": "test_exla.py"}
MODULES = {"pytorch": "torch", "tensorflow": "tensorflow", "jax": "jax"}
RAY_TASK = """
import ray
ray.init(num_cpus=1, include_dashboard=False, _node_ip_address="127.0.0.1")
print("Ray computed", ray.get(ray.remote(lambda: 6 * 7).remote()))
"""


def families():
    """Stacks with the same frameworks share a guest, and so their downloads. Twins are installed once."""
    found = {}
    for stack in STACKS:
        if cloud_of(stack) in ("gcp", "aws", "host") and not stack.startswith("mac-") and stack not in ELSEWHERE:
            plan = software.shipped_plan(stack)
            packages = repr([recipe for name, recipe in plan.software.recipes.items() if name != "driver"])
            found.setdefault("-".join(plan.software.frameworks), {}).setdefault(packages, stack)
    return [pytest.param(list(stacks.values()), id=name) for name, stacks in found.items()]


@pytest.mark.parametrize("stacks", families())
def test_the_software_of_shipped_stacks_installs_and_computes(stacks):
    systems = {software.shipped_plan(stack).machine.os for stack in stacks}
    with booted("shipped", system="debian-12" if "debian-12" in systems else "debian-13") as machine:
        for stack in stacks:
            # A shipped service needs a GPU and its model.
            plan = software.guest_plan(stack, "services={}")
            software.prepare(machine, plan)
            if stack == stacks[0] and MODULES.keys() & plan.software.frameworks:
                software.install_libcuda(machine, plan)
            check_stack(machine, stack, plan)
            # Nothing of one stack may help the next, but its downloads.
            machine.run("cd /opt/gpurig && sudo rm -rf $(ls | grep -vxE 'cache|tools|.*[.]sh') /var/lib/gpurig/steps")


def check_stack(machine, stack, plan):
    steps, checks = software.install(machine, stack, plan)
    names = {step.name for step in steps}
    for name in {"cuda", *plan.software.frameworks} & names:
        assert (checks[f"{name}-cpu"]["status"], checks[f"{name}-gpu"]["status"]) == ("passed", "not verified")
    for name in MODULES.keys() & names:
        prefix = plan.software.recipes[name].parameters["PREFIX"]
        software.require_own_libraries(machine, f"run-in {name} python", MODULES[name], prefix)
    if "ray" in names:
        assert "Ray computed 42" in machine.run("python -", RAY_TASK)
