"""A cluster of existing hosts. Each is planned as it was found, and then they must agree."""

import ipaddress
from collections.abc import Callable
from dataclasses import replace

from gpurig.base.names import host_node_name
from gpurig.base.problems import Problem, Refused, raise_on_errors, refuse
from gpurig.config.defaults import with_values
from gpurig.plan import Plan
from gpurig.plan.facts import Facts, HostFacts
from gpurig.plan.findings import Findings
from gpurig.planner.steps import steps_of
from gpurig.spec import ClusterHost, Spec

_PATH = "machine.hosts"


def plan_hosts(spec: Spec, facts: Facts, plan_one: Callable[[Spec, Facts], Plan]) -> Plan:
    specs = host_specs(spec)
    if len(specs) == 1:
        plan = plan_one(specs[0], facts)
        _refuse_promotion(plan, facts.host)
        return plan
    findings, nodes = Findings(), []
    for rank, one in enumerate(specs):
        try:
            plan = _as_node(one, plan_one(one, facts.of_node(rank)), rank, facts.of_node(rank).host)
        except Refused as refused:
            raise Refused([about_host(one.machine.address, problem) for problem in refused.problems]) from None
        nodes.append(plan)
    head = nodes[0]
    _refuse_promotion(head, facts.host)
    for one, plan in zip(specs, nodes, strict=True):
        _check_agreement(head, plan, findings)
        shared = [problem for problem in plan.problems if all(problem in node.problems for node in nodes)]
        for problem in plan.problems:
            findings.add_problem(problem if problem in shared else about_host(one.machine.address, problem))
    _check_addresses(nodes, findings)
    raise_on_errors(findings.problems)
    unbuildable = tuple(dict.fromkeys(problem for plan in nodes for problem in plan.unbuildable))
    return head._replace(workers=tuple(nodes[1:]), problems=tuple(findings.problems), unbuildable=unbuildable)


def host_specs(spec: Spec) -> list[Spec]:
    """Returns a stack for each host, as if it named only that host. `user` and `port` are the hosts' defaults."""
    wanted = spec.machine
    if not wanted.hosts:
        if wanted.nodes > 1:
            message = "gpurig cannot make more hosts."
            raise refuse("unsupported", "machine.nodes", message, "List them in machine.hosts instead.")
        return [spec]
    for key, value in (("address", wanted.address), ("hostKey", wanted.host_key)):
        if value:
            message = "This key is for a single host, but machine.hosts is set."
            raise refuse("invalid-value", f"machine.{key}", message, "Move it into machine.hosts.")
    if "nodes" in wanted.model_fields_set and wanted.nodes != len(wanted.hosts):
        raise refuse("invalid-value", "machine.nodes", f"machine.hosts lists {len(wanted.hosts)}.", "Remove this key.")
    if wanted.os.startswith("macos") and len(wanted.hosts) > 1:
        raise refuse("unsupported", _PATH, "Macs cannot form a cluster.", "Give each a stack of its own.")
    places = [(host.address.lower(), host.port or wanted.port) for host in wanted.hosts]
    if twice := [address for index, (address, port) in enumerate(places) if (address, port) in places[:index]]:
        raise refuse("invalid-value", _PATH, f"{twice[0]} is listed twice.", "Keep one of them.")
    return [_alone(spec, host) for host in wanted.hosts]


def _alone(spec: Spec, host: ClusterHost) -> Spec:
    wanted = spec.machine
    login = {"port": host.port or wanted.port, "user": host.user or wanted.user, "host_key": host.host_key}
    return with_values(spec, {"address": host.address, **login, "nodes": len(wanted.hosts), "hosts": (host,)})


def about_host(address: str | None, problem: Problem) -> Problem:
    path = _PATH if problem.path == "machine.address" else problem.path
    return replace(problem, path=path, message=f"On {address}: {problem.message}")


def _as_node(spec: Spec, plan: Plan, rank: int, found: HostFacts | None) -> Plan:
    assert plan.host
    if found and not found.sudo:
        message = "A cluster's names and services take sudo without a password."
        raise refuse("credentials", _PATH, message, "Have it granted, or give the host a stack of its own.")
    login = plan.host.login
    name = host_node_name(plan.name, login.address, login.port) if rank else plan.name
    address = spec.machine.hosts[0].private_address or (found and found.address) or ""
    if found and not _is_reachable(address):
        message = f"SSH arrives at {address or 'an unknown address'}, which the other hosts cannot use."
        fix = "Set this host's privateAddress to an IPv4 address that they can reach."
        raise refuse("missing-key", _PATH, message, fix)
    folder = plan.host.folder if found else plan.host.folder.removesuffix(plan.name) + name
    plan = plan._replace(name=name, rank=rank, host=plan.host._replace(folder=folder, private_address=address))
    return plan if plan.unbuildable else plan._replace(steps=steps_of(spec, plan, found))


def _is_reachable(address: str) -> bool:
    try:
        return not ipaddress.IPv4Address(address).is_loopback
    except ValueError:
        return False


def _refuse_promotion(head: Plan, found: HostFacts | None) -> None:
    """Refuses to make a worker the head. Pulumi deletes last, so removing the worker would damage the new head."""
    if head.host and found and host_node_name(head.name, *head.host.login[:2]) in found.neighbours:
        message = f"{head.host.login.address} is a worker of this cluster, and cannot become its head in one update."
        raise refuse("unsupported", _PATH, message, "Take it out of the list and run `up`; then put it first.")


def _check_agreement(head: Plan, node: Plan, findings: Findings) -> None:
    assert head.host
    assert node.host
    first, other = head.host.login.address, node.host.login.address
    if node.machine.gpu_count != head.machine.gpu_count:
        message = f"{first} has {head.machine.gpu_count} GPUs and {other} has {node.machine.gpu_count}."
        findings.error("incompatible", _PATH, message, "List hosts with the same number.")
    for name, version in head.software.frameworks.items():
        if (differing := node.software.frameworks.get(name)) != version:
            message = f"{first} would get {version}, and {other} {differing}."
            findings.error("incompatible", f"software.frameworks.{name}", message, "Write a version that runs on both.")


def _check_addresses(nodes: list[Plan], findings: Findings) -> None:
    owners: dict[str, str] = {}
    for host in (plan.host for plan in nodes if plan.host and plan.host.private_address):
        if host.private_address in owners:
            message = f"{owners[host.private_address]} and {host.login.address} both have {host.private_address}."
            findings.error("conflict", _PATH, message, "List each host once, or give each its privateAddress.")
        owners[host.private_address] = host.login.address
