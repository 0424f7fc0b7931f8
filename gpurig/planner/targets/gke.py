"""A zonal GKE cluster: one system node, and a pool of the stack's GPU machines that grows from none."""

from gpurig.base.names import resource_name
from gpurig.base.problems import Refused, raise_on_errors, refuse
from gpurig.catalog import catalog
from gpurig.clouds import vm_cloud
from gpurig.plan import MachinePlan, NetworkPlan, Plan, Step
from gpurig.plan.facts import Facts
from gpurig.plan.findings import Findings
from gpurig.plan.gke import GkePlan, PoolPlan, cluster_name
from gpurig.plan.lock import Lock
from gpurig.plan.payload import digest
from gpurig.planner.cost import check_budget
from gpurig.planner.disks import check_sizes
from gpurig.planner.machine import plan_machine
from gpurig.planner.machine_types import refuse_arm
from gpurig.planner.network import plan_network
from gpurig.planner.retirements import check_retirements
from gpurig.planner.targets import gke_changes
from gpurig.planner.targets.gke_cost import cluster_cost
from gpurig.planner.targets.gke_keys import as_one_machine
from gpurig.planner.targets.gke_software import driver_mode, plan_gke_software
from gpurig.planner.vm import plan_vm
from gpurig.spec import Spec

NODE_OS = "cos"
SYSTEM_DISK_GB = 50
_MIN_SYSTEM_CPUS = 2


def plan_gke(stack: str, asked: Spec, facts: Facts, lock: Lock | None, findings: Findings) -> Plan:
    spec = as_one_machine(asked, findings)
    check_sizes(spec, findings)
    network = _network(spec, findings)
    machine = software = system = None
    if check_retirements(spec, findings):
        with findings.collecting():
            machine = _gpu_node(spec, Facts(default_zone=_default_zone(spec, facts)), lock, findings)
            system = _system_node(asked.gke.system_type, machine, findings)
        with findings.collecting():
            software = lock.software if lock else plan_gke_software(spec, machine, findings)
    if machine is None or software is None or system is None:
        raise Refused(findings.errors)
    vm = plan_vm(spec, machine, software, findings)
    raise_on_errors(findings.problems)

    most, mode = asked.machine.nodes, driver_mode(str(software.driver.version))
    if lock:
        findings.reasons |= dict.fromkeys(("type", "cuda", "cudnn", *software.frameworks), "locked")
    findings.reasons["driver"] = f"GKE's {mode}; a newer GKE may bring a newer one"
    findings.reasons["GPU nodes"] = f"{machine.provisioning}; as many as Pods ask for"
    findings.reasons.pop("scratch", None)
    cost = cluster_cost(system, SYSTEM_DISK_GB, machine, spec.disks.boot, most)
    check_budget(cost, spec.limits, findings)
    plan = Plan(
        name=resource_name(stack),
        machine=machine._replace(cloud="gke", os=NODE_OS, image=None),
        boot_disk_gb=spec.disks.boot,
        network=network,
        software=software,
        cost=cost,
        rehearsal=spec.rehearsal is not None,
        reasons=findings.reasons,
        unbuildable=tuple(findings.unbuildable),
        vm=vm,
        gke=GkePlan(
            cluster=cluster_name(resource_name(stack)),
            channel=asked.gke.channel.upper(),
            max_nodes=most,
            driver_mode=mode,
            system=_pool(system, SYSTEM_DISK_GB),
            gpu=_pool(machine, spec.disks.boot, vm.nic_type),
        ),
    )
    settings = gke_changes.settings_of(plan)
    change = gke_changes.change_since(facts.vm.settings, settings) if facts.vm else None
    return plan._replace(
        vm=vm._replace(settings=settings, has_scratch=False, change=change),
        steps=(_verify(asked, plan, settings),),
        problems=(*findings.problems, *([change.problem] if change else [])),
    )


def _network(spec: Spec, findings: Findings) -> NetworkPlan:
    network = plan_network(spec, findings, service="The control plane")
    most = catalog().gke.most_authorized_ranges
    findings.reasons["mtu"] = "for the network, the nodes and the Pods; a change replaces the cluster"
    if len(network.ssh_from) + bool(network.address_service) > most:
        message = f"GKE allows at most {most} ranges."
        findings.error("invalid-value", "network.sshFrom", message, "Write fewer, wider ones.")
    return network


def _default_zone(spec: Spec, facts: Facts) -> str | None:
    """Returns the default zone. Clusters are not looked up, so following `gcp:region` could replace one elsewhere."""
    region, usual = facts.default_zone, vm_cloud("gcp").catalog.default_zone
    if not vm_cloud("gcp").is_listed_region(region):
        return region
    if spec.machine.zones or usual.startswith(f"{region}-"):
        return None
    fix = f"Write {region}; if the cluster exists, write its zone."
    message = "A GKE cluster does not follow gcp:region, so this key is required."
    raise refuse("missing-key", "machine.zones", message, fix)


def _gpu_node(spec: Spec, facts: Facts, lock: Lock | None, findings: Findings) -> MachinePlan:
    wanted = lock.machine_for(spec.machine, facts) if lock else spec.machine
    machine = plan_machine(wanted, facts, findings, spec.disks.type)
    if not machine.gpu:
        raise refuse("invalid-value", "machine.gpu", "A GKE stack needs a GPU.", "Write one such as L4.")
    names = catalog().gke.accelerators
    accelerator = machine.accelerator_type or names.get(str(machine.type)) or names.get(machine.gpu)
    if attachable := vm_cloud("gcp").catalog.attachable.get(machine.gpu):
        accelerator = accelerator or attachable.accelerator_type
    if not accelerator:
        message = f"The catalog lacks GKE's name for the {machine.gpu}."
        raise refuse("not-in-catalog", "machine.gpu", message, "Choose another GPU.")
    if len(set(wanted.zones)) > 1:
        findings.info("limitation", "machine.zones", f"The cluster is in {machine.zone}; no other zone is tried.")
    return machine._replace(accelerator_type=accelerator)


def _system_node(named: str | None, beside: MachinePlan, findings: Findings) -> MachinePlan:
    path, table, usual = "gke.systemType", vm_cloud("gcp").offers, catalog().gke.system_types
    refuse_arm("gcp", named, path)
    name = named or next((one for one in usual if table.machine_price(one, str(beside.region))), usual[-1])
    listed = table.machine_types.get(name)
    if listed and (listed.gpu or listed.cpus < _MIN_SYSTEM_CPUS):
        message = f"{name} cannot be the system node."
        raise refuse("invalid-value", path, message, f"Write one with two vCPUs and no GPU, such as {usual[0]}.")
    if not listed and name not in usual:
        message = f"{name} is not in the catalog, so it was not checked."
        findings.warn("not-in-catalog", path, message, "Check its name.")
    disk_type = vm_cloud("gcp").catalog.family_of(name).disk_types[0]
    return MachinePlan("gcp", NODE_OS, type=name, zone=beside.zone, region=beside.region, disk_type=disk_type)


def _pool(node: MachinePlan, disk_gb: int, nic_type: str | None = None) -> PoolPlan:
    gvnic = nic_type == "GVNIC" or vm_cloud("gcp").catalog.family_of(str(node.type)).needs_gvnic
    return PoolPlan(str(node.type), disk_gb, str(node.disk_type), gvnic)


def _verify(spec: Spec, plan: Plan, settings: dict[str, str]) -> Step:
    parameters = {
        "IMAGE": spec.gke.verify_image or catalog().gke.verify_image,
        "GPUS": str(plan.machine.gpu_count),
        "DRIVER": str(plan.software.driver.version),
        "MTU": str(plan.network.mtu),
        # New nodes are verified anew.
        "NODES": digest(gke_changes.of_gpu_nodes(settings)),
    }
    return Step("verify", spec.gke.verify_timeout, parameters, reuse_result=False, script="probes/gke_probe.py")
