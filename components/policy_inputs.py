"""The inputs that a machine's component registers, for policy packs to judge and for a diff to show."""

from typing import Any

from gpurig.clouds import cloud_named
from gpurig.plan import Plan

from .stored_values import listed_sources


def policy_inputs(plan: Plan) -> dict[str, Any]:
    machine, network = plan.machine, plan.network
    inputs: dict[str, Any] = {"cloud": machine.cloud, "gpu": machine.gpu, "gpuCount": machine.gpu_count}
    inputs |= {"nodes": plan.node_count, "idleStopMinutes": plan.idle_minutes}
    # Of other machines, gpurig knows neither the price nor the firewall.
    if cloud_named(machine.cloud).has_vms or plan.gke:
        inputs |= {
            "machineType": machine.type,
            "provisioning": machine.provisioning,
            # Prices that one person has fetched would show as a change to the next.
            "hourlyCost": round((plan.catalog_cost or plan.cost).judged_hourly, 3),
            "sshFrom": [*listed_sources(plan), *["auto"] * bool(network.address_service)],
        }
    return inputs
