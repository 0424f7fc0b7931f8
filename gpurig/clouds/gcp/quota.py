"""The GCP quotas that a plan uses."""

from collections.abc import Iterable

from gpurig.catalog.offers import offers
from gpurig.clouds import vm_cloud
from gpurig.clouds.quota import Need, Vm, cpus_of, names, planned_vm, quota_from, running_vm, sum_needs
from gpurig.plan import Plan
from gpurig.plan.facts import Facts


def needs_of_node(plan: Plan) -> list[Need]:
    machine, vm = plan.machine, planned_vm(plan)
    disks = [(machine.disk_type, plan.boot_disk_gb)]
    disks += [(plan.data_disk.type or machine.disk_type, plan.data_disk.size_gb)] if plan.data_disk else []
    # The head has the networks that all nodes share.
    networks = (not plan.network.subnet) + len({nic.network for nic in plan.fabric.nics}) if plan.rank == 0 else 0
    addresses = [address_need(vm.region, "addresses_in_use"), address_need(vm.region)] * plan.network.public_address
    return [*vm_needs(vm), *disk_needs(disks, vm.region), *[network_need(vm.region)] * networks, *addresses]


def held_by_node(plan: Plan, facts: Facts) -> list[Need]:
    machine, found = plan.machine, facts.vm
    disks = [(disk.type or machine.disk_type, disk.size_gb) for disk in facts.data_disks if disk.zone == machine.zone]
    held = disk_needs(disks, str(machine.region))
    if found is None:
        return held
    region = vm_cloud("gcp").region_of(str(facts.vm_zone))
    held += vm_needs(vm) if (vm := running_vm(plan, facts)) else []
    boot = (found.settings.get("boot-type", machine.disk_type), found.boot_gb or plan.boot_disk_gb)
    return held + disk_needs([boot], region) + [address_need(region, "addresses_in_use")] * plan.network.public_address


def vm_needs(vm: Vm) -> list[Need]:
    if vm.provisioning == "reservation":
        return []
    table, needs = names()["gcp"], []
    is_preemptible = vm.provisioning in ("spot", "flex-start")
    listed = offers("gcp").machine_types.get(vm.type)
    gpu, count = (listed.gpu, listed.gpu_count) if listed and listed.gpu else (vm.gpu, vm.gpu_count)
    if entry := table["gpus"].get(vm.type) or table["gpus"].get(gpu):
        standard = tuple(quota_from(name, vm.region) for name in entry["standard"])
        preemptible = quota_from(entry["preemptible"], vm.region) if is_preemptible else None
        needs.append(Need("machine.gpu", f"x {gpu}", count, standard, preemptible))
    if gpu:
        needs.append(Need("machine.gpu", f"x {gpu}", count, (quota_from(table["all_gpus"]),), optional=True))
    if (name := table["cpus"].get(vm.type.partition("-")[0])) and (cpus := cpus_of("gcp", vm.type)):
        preemptible = quota_from(table["preemptible_cpus"], vm.region) if is_preemptible else None
        needs.append(Need("machine.type", "vCPUs", cpus, (quota_from(name, vm.region),), preemptible))
        needs.append(Need("machine.type", "vCPUs", cpus, (quota_from(table["all_cpus"]),), optional=True))
    return needs


def disk_needs(disks: Iterable[tuple[str | None, int]], region: str) -> list[Need]:
    named = ((name, size_gb) for disk_type, size_gb in disks if (name := names()["gcp"]["disks"].get(disk_type)))
    return sum_needs(Need("disks", "GB of disk", gb, (quota_from(name, region),), optional=True) for name, gb in named)


def network_need(region: str) -> Need:
    """Returns the need for one network. Networks are counted across all regions."""
    return Need("network.subnet", "network", 1, (quota_from(names()["network"]["gcp"]["networks"]),), optional=True)


def address_need(region: str, kind: str = "static_addresses") -> Need:
    quota = quota_from(names()["network"]["gcp"][kind], region)
    return Need("network.publicAddress", "address", 1, (quota,), optional=True)
