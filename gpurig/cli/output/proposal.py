"""Words what an update is about to do, for the lines just above the question."""

from collections.abc import Sequence

from pulumi import automation

from gpurig.cli.output.report import duration
from gpurig.clouds import cloud_named, provider_of_type
from gpurig.plan import Plan
from gpurig.planner.cost import describe_cost, describe_hourly_cost
from gpurig.state.nodes import split_name

_VERBS = {"create": "creates", "update": "updates", "replace": "replaces", "delete": "deletes"}


def new_machine(plan: Plan) -> list[str]:
    machine, cloud = plan.machine, cloud_named(plan.machine.cloud)
    if plan.host:
        hosts = ", ".join(node.host.login.address for node in plan.nodes if node.host)
        return [f"This installs the software on {hosts}, in {plan.host.folder}."]
    if cloud.runs_local_guests:
        guests = f"{plan.node_count} guests" if plan.workers else "a guest"
        return [f"This creates {guests} on this computer, at no cost."]
    gpus = f"{machine.gpu_count} x {machine.gpu}" if machine.gpu else "no GPU"
    kind = f"{machine.type} with {gpus}, in {machine.zone}"
    if plan.gke:
        return [f"This creates a GKE cluster whose GPU nodes are {kind}.", describe_cost(plan.cost)]
    what = f"{plan.node_count} machines, each" if plan.workers else "a machine,"
    return [f"This creates {what} {kind} on {machine.cloud}.", running_cost(plan)]


def running_cost(plan: Plan) -> str:
    """Returns a sentence on what the machine costs once it runs, and when that ends."""
    idle = f"It stops itself after {duration(plan.idle_minutes * 60)} of idleness." if plan.idle_minutes else ""
    return f"It costs {describe_hourly_cost(plan.cost)} while it runs. {idle or 'It runs until you stop it.'}"


def cloud_changes(prefix: str, planned: Sequence[automation.StepEventMetadata]) -> list[str]:
    """Returns a line that names the cloud resources which a preview would change, if there are any."""
    names: dict[str, dict[str, None]] = {}
    for step in planned:
        provider = provider_of_type(step.type)
        # A data disk is never deleted by an update, whatever Pulumi calls its leaving the state.
        is_retained = provider and step.type == provider.disk and step.op.value in ("delete", "replace")
        if provider and not is_retained and (verb := _VERBS.get(step.op.value)):
            names.setdefault(verb, {})[split_name(prefix, step.urn.rpartition("::")[2])[1]] = None
    parts = "; ".join(f"{verb} {', '.join(names[verb])}" for verb in _VERBS.values() if verb in names)
    return [f"In the cloud, this {parts}."] if parts else []
