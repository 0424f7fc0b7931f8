"""Turns a Spec into a Plan. The planner is pure and offline, and imports neither Pulumi nor a cloud SDK."""

import difflib
from contextlib import suppress
from functools import partial

from gpurig.base.names import resource_name
from gpurig.base.problems import Refused, raise_on_errors
from gpurig.catalog import catalog
from gpurig.clouds import cloud_named
from gpurig.clouds.prices import LOCAL_SSD_GB
from gpurig.compat.rules import RULES
from gpurig.plan import MachinePlan, Plan, SoftwarePlan, VmPlan
from gpurig.plan.facts import Facts
from gpurig.plan.findings import Findings
from gpurig.plan.lock import Lock, unusable_lock_error
from gpurig.planner.buildable import note_unbuildable
from gpurig.planner.changes import with_changes
from gpurig.planner.cost import check_budget, estimate
from gpurig.planner.disks import (
    check_sizes,
    disks_to_price,
    facts_with_default_disks,
    plan_data_disk,
    without_data_disk,
)
from gpurig.planner.fabric import with_fabric
from gpurig.planner.image import check_image
from gpurig.planner.installers import INSTALLERS
from gpurig.planner.installers.common import SoftwareRequest
from gpurig.planner.installers.framework_builds import check_retired
from gpurig.planner.installers.idle import idle_minutes
from gpurig.planner.installers.python import CPU_RULE, IMPORTS_RULE
from gpurig.planner.installers.ray import TOKEN_RULE
from gpurig.planner.machine import plan_machine
from gpurig.planner.network import plan_network
from gpurig.planner.nodes import with_workers
from gpurig.planner.own_software import with_edited_environments
from gpurig.planner.owner import with_owner
from gpurig.planner.recipes import with_recipes
from gpurig.planner.repricing import repriced
from gpurig.planner.retirements import RETIRED, check_retirements
from gpurig.planner.secret_steps import with_secrets
from gpurig.planner.signed import note_change_to_signed
from gpurig.planner.software import check_locked_driver, plan_software
from gpurig.planner.steps import is_fresh, outline_steps, steps_of
from gpurig.planner.targets.changes import with_settings
from gpurig.planner.targets.host import checked_against_host, plan_host, plan_host_machine, plan_host_software
from gpurig.planner.targets.host_cluster import plan_hosts
from gpurig.planner.targets.server import plan_server
from gpurig.planner.unused import note_unused_keys
from gpurig.planner.vm import login_user, plan_vm
from gpurig.spec import Spec
from gpurig.spec.gpus import GpuChoice


def make_plan(stack: str, spec: Spec, facts: Facts | None = None, lock: Lock | None = None) -> Plan:
    """Returns a plan that can be built, or raises Refused with every error found."""
    plan = draft_plan(stack, spec, facts, lock)
    if plan.errors:
        raise Refused(plan.errors)
    return plan


def plan_before_lookup(stack: str, spec: Spec, facts: Facts, lock: Lock | None) -> Plan:
    """Returns a plan before any cloud lookup. A VM may exist without the default data disk, so that breaks no limit."""
    try:
        return make_plan(stack, spec, facts, lock)
    except Refused:
        if spec.disks.data_is_left_out and cloud_named(spec.machine.cloud).has_vms:
            with suppress(Refused):
                return make_plan(stack, without_data_disk(spec), facts, lock)
        raise


def draft_plan(stack: str, spec: Spec, facts: Facts | None = None, lock: Lock | None = None) -> Plan:
    """Returns a plan that may be over budget or unbuildable, and says so. Raises Refused if there is none to show."""
    if facts and facts.prices is not None:
        return repriced(draft_plan(stack, spec, facts._replace(prices=None), lock), spec.limits, facts.prices)
    facts = facts or Facts()
    if lock:
        lock.require_fit(stack, spec)
    if isinstance(spec.machine.gpu, GpuChoice):
        from gpurig.planner.gpus.choose import plan_choice  # other plans are spared the import

        return plan_choice(stack, spec, facts, lock, partial(draft_plan, stack))
    if lock is None:
        return with_secrets(_plan_all_nodes(stack, spec, facts, None), spec.marked_secrets)
    try:
        return with_secrets(_plan_all_nodes(stack, spec, facts, lock), spec.marked_secrets)
    except (LookupError, ValueError):
        # Installers trust a lock's versions and recipes. Planning without it raises any fault that is not the lock's.
        with suppress(Refused):
            _plan_all_nodes(stack, spec, facts, None)
        raise unusable_lock_error(stack) from None


def _plan_all_nodes(stack: str, spec: Spec, facts: Facts, lock: Lock | None) -> Plan:
    cloud = cloud_named(spec.machine.cloud)
    if cloud.manages_nodes:
        from gpurig.planner.targets.gke import plan_gke  # other plans are spared the import

        _check_rule_names(spec, findings := Findings())
        return plan_gke(stack, spec, facts, lock, findings)
    if cloud.uses_existing_machines:
        plan = plan_hosts(spec, facts, lambda one, found: _plan_head(stack, one, found, lock))
    else:
        plan = with_workers(stack, spec, _plan_head(stack, spec, facts, lock), facts)
        if due := facts_with_default_disks(spec.disks, plan, facts):
            plan = with_workers(stack, spec, _plan_head(stack, spec, due, lock), due)
    return with_owner(plan if cloud.has_vms else with_settings(plan, spec), facts)


def _plan_head(stack: str, spec: Spec, facts: Facts, lock: Lock | None) -> Plan:
    findings, cloud = Findings(), cloud_named(spec.machine.cloud)
    _check_rule_names(spec, findings)
    check_sizes(spec, findings)
    note_unused_keys(spec, findings)
    network = plan_network(spec, findings, facts)
    if cloud.uses_existing_machines and spec.machine.os.startswith("macos"):
        from gpurig.planner.targets.mac import plan_mac  # other plans are spared the import

        return plan_mac(stack, spec, facts.host, lock, network, findings)
    check_retired(spec, findings)
    host = machine = software = data_disk = None
    if _runs_linux(spec, findings) and check_retirements(spec, findings):
        with findings.collecting():
            if cloud.uses_existing_machines:
                host = plan_host(stack, spec.machine, facts.host)
                machine = plan_host_machine(spec, facts.host, findings)
            elif cloud.uses_declared_servers:
                machine = plan_server(spec, findings)
            else:
                wanted = lock.machine_for(spec.machine, facts.together) if lock else spec.machine
                machine = plan_machine(wanted, facts.together, findings, spec.disks.type)
                data_disk = plan_data_disk(stack, spec.disks, machine, facts, findings)
        with findings.collecting():
            software = _software(spec, machine, facts, lock, findings)
    if machine is None or software is None:
        raise Refused(findings.errors)

    vm = plan_vm(spec, machine, software, findings) if cloud.has_vms else VmPlan()
    data_type, scratch_gb = data_disk.type if data_disk else None, vm.local_ssds * LOCAL_SSD_GB
    disks = disks_to_price(spec, machine, facts)
    plan = Plan(
        name=resource_name(stack),
        machine=machine,
        boot_disk_gb=spec.disks.boot,
        data_disk=data_disk,
        network=network,
        software=software,
        cost=estimate(machine, disks, data_type, scratch_gb, network.public_address, spec.machine.nodes),
        rehearsal=spec.rehearsal is not None,
        reasons=findings.reasons,
        vm=vm,
        host=host,
        login_user=facts.host.user if facts.host else login_user(spec.machine),
        node_count=spec.machine.nodes,
        idle_minutes=idle_minutes(spec.limits, machine),
        is_fresh=is_fresh(spec, facts),
    )
    plan = with_fabric(spec, plan, facts.together, findings)
    if cloud.has_vms:
        plan = plan._replace(vm=with_changes(stack, plan, facts, findings))
    raise_on_errors(findings.problems)
    check_budget(plan.cost, spec.limits, findings)
    note_unbuildable(spec, machine, software, findings)
    return plan._replace(
        steps=outline_steps(software) if findings.unbuildable else steps_of(spec, plan, facts.host),
        problems=tuple(findings.problems),
        unbuildable=tuple(findings.unbuildable),
    )


def _software(
    spec: Spec, machine: MachinePlan | None, facts: Facts, lock: Lock | None, findings: Findings
) -> SoftwarePlan | None:
    on_host = cloud_named(spec.machine.cloud).uses_existing_machines
    if lock:
        software = lock.software
        check_locked_driver(spec, software.driver, findings)
        findings.reasons |= dict.fromkeys(("type", "driver", "cuda", "cudnn", *software.frameworks), "locked")
        software = with_edited_environments(spec, machine, software, findings)
    elif on_host and machine:
        software = plan_host_software(spec, machine, facts.host, findings)
    elif not on_host:
        software = plan_software(spec, machine, findings, deployed=facts.driver)
    if machine is None:
        return None
    software = with_recipes(SoftwareRequest(spec, machine, software, facts.host))
    if not on_host:
        check_image(spec.machine, software.driver, findings)
        note_change_to_signed(spec, software.driver, facts.driver, findings)
    elif facts.host:
        software = checked_against_host(spec.machine, machine, software, facts.host, findings)
    for installer in INSTALLERS:
        installer.check(SoftwareRequest(spec, machine, software, facts.host), findings)
    return software


def _runs_linux(spec: Spec, findings: Findings) -> bool:
    system = catalog().os.get(spec.machine.os)
    if (system and system.is_mac) or spec.machine.os.startswith("macos"):
        fix = "Write debian-12, or `cloud: host` for a Mac of your own."
        findings.error("unsupported", "machine.os", f"There is no {spec.machine.os} on {spec.machine.cloud}.", fix)
        return False
    return True


def _check_rule_names(spec: Spec, findings: Findings) -> None:
    known = [*RULES, RETIRED, TOKEN_RULE, CPU_RULE, IMPORTS_RULE]
    for rule in spec.ignore_rules:
        if rule not in known:
            close = difflib.get_close_matches(rule, known, n=1)
            fix = f"Did you mean {close[0]}?" if close else f"The rules are: {', '.join(known)}."
            findings.error("invalid-value", "ignoreRules", f"There is no rule {rule!r}.", fix)
