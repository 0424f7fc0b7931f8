"""Plans another provider's server from what the program declares of it. The first step checks those claims.

The server is new and serves one purpose, so it gets the steps of a cloud's VM, and not those of an existing host.
"""

from gpurig.base.problems import Refused, refuse
from gpurig.plan import MachinePlan
from gpurig.plan.findings import Findings
from gpurig.spec import Spec
from gpurig.spec.gpus import Gpu


def vague_gpu_error() -> Refused:
    fix = "Write the model and count that it has, such as T4 or H100:8, or none."
    return refuse("invalid-value", "machine.gpu", "gpurig does not choose this server's GPU.", fix)


def plan_server(spec: Spec, findings: Findings) -> MachinePlan:
    wanted = spec.machine
    if not isinstance(wanted.gpu, Gpu):
        raise vague_gpu_error()
    if wanted.nodes > 1:
        raise refuse("unsupported", "machine.nodes", "Such servers cannot form a cluster.", "Remove this key.")
    findings.reasons["cloud"] = "as declared; the first step checks it"
    findings.reasons["idle stop"] = "many providers bill a server that has powered itself off"
    if wanted.gpu.model == "NONE":
        return MachinePlan(wanted.cloud, wanted.os)
    return MachinePlan(wanted.cloud, wanted.os, wanted.gpu.model, wanted.gpu.number)
