"""The AWS quotas that a plan uses."""

import re
from typing import Any

from gpurig.clouds.quota import Need, Vm, cpus_of, names, planned_vm, quota_from, running_vm
from gpurig.plan import Plan
from gpurig.plan.facts import Facts


def needs_of_node(plan: Plan) -> list[Need]:
    vm = planned_vm(plan)
    # The head has the network that all nodes share.
    networks = [network_need(vm.region)] if plan.rank == 0 and not plan.network.subnet else []
    return [*vm_needs(vm), *networks, *([address_need(vm.region)] if plan.network.public_address else [])]


def held_by_node(plan: Plan, facts: Facts) -> list[Need]:
    return vm_needs(vm) if (vm := running_vm(plan, facts)) else []


def vm_needs(vm: Vm, cpus: int = 0) -> list[Need]:
    """Returns the VM's need of vCPUs. A reserved VM has none, since a reservation takes its quota when created."""
    entry: dict[str, Any] = next((entry for entry in names()["aws"] if re.match(entry["types"], vm.type)), {})
    quotas = tuple(quota_from(name, vm.region) for name in entry.get(vm.provisioning, []))
    cpus = cpus_of("aws", vm.type) or cpus
    return [Need("machine.type", "vCPUs", cpus, quotas)] if quotas and cpus else []


def network_need(region: str) -> Need:
    quota = quota_from(names()["network"]["aws"]["networks"], region)
    return Need("network.subnet", "network", 1, (quota,), optional=True)


def address_need(region: str) -> Need:
    quota = quota_from(names()["network"]["aws"]["static_addresses"], region)
    return Need("network.publicAddress", "address", 1, (quota,), optional=True)
