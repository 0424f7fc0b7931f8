"""Which rules count as open to the world. The SDKs' own classes declare them, so the inputs' names are real."""

import pulumi
import pytest
from pulumi_aws import ec2, vpc
from pulumi_gcp import compute, container

from gpurig.testing import run_program

SSH = [{"protocol": "tcp", "ports": ["22"]}]
PORTS = {"protocol": "tcp", "from_port": 20, "to_port": 25}
ALL = {"ip_protocol": "all"}


def firewall(**rule):
    return compute.Firewall("rule", network="n", **{"allows": SSH} | rule)


def group(**rule):
    return ec2.SecurityGroup("rule", ingress=[PORTS | rule])


def policy_rule(action="allow", **match):
    rule = {"action": action, "direction": "INGRESS", "priority": 1, "match": {"layer4_configs": [ALL]} | match}
    return compute.NetworkFirewallPolicyRule("rule", firewall_policy="p", **rule)


def on_azure(source, **rule):
    """With the names that pulumi-azure sends."""
    rule = {"access": "Allow", "direction": "Inbound", "protocol": "Tcp", "destinationPortRange": "22"} | rule
    kind = "azure:network/networkSecurityGroup:NetworkSecurityGroup"
    return pulumi.CustomResource(kind, "rule", {"securityRules": [rule | {"sourceAddressPrefix": source}]})


def lone_rule(direction):
    return ec2.SecurityGroupRule("rule", type=direction, security_group_id="g", cidr_blocks=["0.0.0.0/0"], **PORTS)


@pytest.mark.parametrize(
    "program",
    [
        lambda: firewall(source_ranges=["0.0.0.0/0"]),
        lambda: firewall(source_ranges=["0.0.0.0/1", "128.0.0.0/1"]),
        lambda: firewall(source_ranges=["::/0"]),
        lambda: firewall(source_ranges=["2000::/3"], source_tags=["ours"]),
        lambda: firewall(source_ranges=["8.0.0.0/6"]),
        lambda: firewall(source_ranges=["20.1.0.0/16", "20.2.0.0/16"]),
        lambda: firewall(source_ranges=[pulumi.Output.secret("0.0.0.0/0")]),
        lambda: firewall(source_ranges=[compute.Address("unmocked").self_link]),
        lambda: firewall(allows=[{"protocol": "all"}]),
        lambda: firewall(allows=[{"protocol": "6", "ports": ["1-1024"]}]),
        lambda: policy_rule(src_ip_ranges=["0.0.0.0/0"]),
        lambda: policy_rule(src_region_codes=["US"]),
        lambda: compute.NetworkFirewallPolicyWithRules(
            "rule", rules=[{"action": "allow", "priority": 1, "match": {"layer4_configs": [ALL]}}]
        ),
        lambda: group(cidr_blocks=["0.0.0.0/0"]),
        lambda: group(ipv6_cidr_blocks=["::/0"], protocol="-1", from_port=0, to_port=0),
        lambda: group(prefix_list_ids=["pl-1"]),
        lambda: lone_rule("ingress"),
        lambda: vpc.SecurityGroupIngressRule("rule", security_group_id="g", ip_protocol="-1", cidr_ipv6="::/0"),
        lambda: on_azure("Internet"),
        lambda: on_azure("*", protocol="*", destinationPortRange="*"),
        lambda: pulumi.CustomResource("azure-native:network:NetworkSecurityGroup", "rule"),
    ],
)
def test_ssh_is_open_to_the_world(program):
    run = run_program(program)
    assert {one.resource for one in run.open_to_world} == {"rule"} and run.who_may_reach(22)


@pytest.mark.parametrize(
    ("program", "sources"),
    [
        (lambda: firewall(source_ranges=["10.0.0.0/8", "35.235.240.0/20"]), {"10.0.0.0/8", "35.235.240.0/20"}),
        (lambda: firewall(source_ranges=["2001:db8::/48", "fd00::/8"]), {"2001:db8::/48", "fd00::/8"}),
        (lambda: firewall(source_tags=["ours"]), {"group ours"}),
        (lambda: firewall(direction="EGRESS"), set()),
        (lambda: firewall(disabled=True), set()),
        (lambda: firewall(allows=None, denies=SSH), set()),
        (lambda: firewall(allows=[{"protocol": "icmp"}]), set()),
        (lambda: policy_rule("deny", src_ip_ranges=["0.0.0.0/0"]), set()),
        (lambda: group(self=True, security_groups=["sg-1"]), {"group self", "group sg-1"}),
        (lambda: group(protocol="udp", cidr_blocks=["192.0.2.0/24"]), set()),
        (lambda: lone_rule("egress"), set()),
        (lambda: on_azure("VirtualNetwork"), {"group VirtualNetwork"}),
        (lambda: on_azure("*", access="Deny"), set()),
    ],
)
def test_nothing_is_open_to_the_world(program, sources):
    run = run_program(program)
    assert (run.open_to_world, run.who_may_reach(22)) == ([], sources)


def test_what_a_preview_does_not_know_counts_as_open():
    def program():
        ec2.SecurityGroup("rule", ingress=ec2.Eip("address").public_ip.apply(lambda _: []))

    assert repr(run_program(program, preview=True).open_to_world) == "[rule opens everything to [unknown]]"


@pytest.mark.parametrize(
    ("allowed", "is_open"),
    [
        (None, True),
        ({"cidr_blocks": [{"cidr_block": "0.0.0.0/0"}]}, True),
        ({"gcp_public_cidrs_access_enabled": True}, True),
        ({"cidr_blocks": [{"cidr_block": "192.0.2.0/24"}]}, False),
    ],
)
def test_a_gke_clusters_endpoint_is_a_port(allowed, is_open):
    run = run_program(lambda: container.Cluster("gke", master_authorized_networks_config=allowed))
    assert bool(run.open_to_world) == is_open and run.who_may_reach(443)
