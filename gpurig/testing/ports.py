"""Reads who may reach which port from the declared firewall rules. Rules that deny are not subtracted."""

import ipaddress
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from gpurig.testing.resource import UNKNOWN, Resource

ANYWHERE = "0.0.0.0/0"
_EVERY_PORT = range(65536)
# A rule is public if it admits more public addresses than a large organisation has: a /16, or in IPv6 a /32.
_MOST_ADDRESSES = {4: 2**16, 6: 2**96}
_PRIVATE = ("10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12", "192.168.0.0/16")
_PRIVATE_RANGES = tuple(map(ipaddress.ip_network, (*_PRIVATE, "fc00::/7", "fe80::/10")))
# Starts a source that names other machines of the account.
_GROUP = "group "
_PROTOCOLS = {"-1": "all", "1": "icmp", "6": "tcp", "17": "udp", "58": "icmpv6", UNKNOWN: "all"}
_GCP_POLICY = r"gcp:compute/\w+:(Network|RegionNetwork)?FirewallPolicy(Rule|WithRules)"
_OTHER_FIREWALL = r"(?!(gcp|aws):).*:\w*(Firewall|Security(Group|List|Rule))(Rules?|SecurityRule)?"

Inputs = Mapping[str, Any]
# A protocol, its ports, and the sources.
_Opening = tuple[str, range, list[Any]]


@dataclass(frozen=True)
class OpenPort:
    # The rule's key in `Run.resources`.
    resource: str
    # tcp, udp, icmp, all, or another that the rule names.
    protocol: str
    # Empty for ICMP.
    ports: range
    # Address ranges, `group NAME` for a tag or a security group, or a word in brackets for what cannot be read.
    sources: tuple[str, ...]

    @property
    def is_public(self) -> bool:
        """Returns whether the sources cover much of the internet, or may do so because one cannot be read."""
        ranges = [_range_of(source) for source in self.sources if not source.startswith(_GROUP)]
        counts = dict.fromkeys(_MOST_ADDRESSES, 0)
        for one in set(ranges):
            if one is None:
                return True
            if not any(one[0] in private and one[-1] in private for private in _PRIVATE_RANGES):
                counts[one.version] += one.num_addresses
        return any(counts[version] > most for version, most in _MOST_ADDRESSES.items())

    def __repr__(self) -> str:
        first, last = (self.ports[0], self.ports[-1]) if self.ports else (0, 0)
        ports = f"port {first}" if first == last else f"ports {first}-{last}"
        what = "everything" if self.protocol == "all" else f"{self.protocol} {ports}" if self.ports else self.protocol
        return f"{self.resource} opens {what} to {', '.join(self.sources)}"


def _range_of(source: str) -> ipaddress.IPv4Network | ipaddress.IPv6Network | None:
    with suppress(ValueError):
        return ipaddress.ip_network(source, strict=False)
    return None


def open_ports(resources: Mapping[str, Resource], hidden: Mapping[str, str]) -> list[OpenPort]:
    """`hidden` has the name of each encrypted value, by the value that stood in for it."""
    found = []
    for key, resource in resources.items():
        for protocol, ports, sources in _openings(resource.type, resource.inputs):
            protocol = _PROTOCOLS.get(str(protocol), str(protocol).lower())
            ports = range(0) if protocol.startswith("icmp") else _EVERY_PORT if protocol == "all" else ports
            named = tuple(hidden.get(source, source) if isinstance(source, str) else UNKNOWN for source in sources)
            found.append(OpenPort(key, protocol, ports, named))
    return found


def _openings(kind: str, inputs: Inputs) -> Iterable[_Opening]:
    match kind:
        case "gcp:compute/firewall:Firewall":
            return _gcp_firewall(inputs)
        case "gcp:container/cluster:Cluster":
            return _gke_endpoint(inputs)
        case "aws:ec2/securityGroup:SecurityGroup" | "aws:ec2/defaultSecurityGroup:DefaultSecurityGroup":
            return map(_aws_rule, _sections(inputs, "ingress"))
        case (
            "aws:ec2/securityGroupRule:SecurityGroupRule" | "aws:vpc/securityGroupIngressRule:SecurityGroupIngressRule"
        ):
            return [] if inputs.get("type") == "egress" else [_aws_rule(inputs)]
        case "azure:network/networkSecurityGroup:NetworkSecurityGroup":
            return (opening for rule in _sections(inputs, "securityRules") for opening in _azure_rule(rule))
        case "azure:network/networkSecurityRule:NetworkSecurityRule":
            return _azure_rule(inputs)
    if re.fullmatch(_GCP_POLICY, kind):
        rules = _sections(inputs, "rules") if kind.endswith("WithRules") else [inputs]
        return (opening for rule in rules for opening in _gcp_policy_rule(rule))
    # Silence about another provider's firewall would pass for safety.
    return (
        [("all", _EVERY_PORT, ["[a firewall that gpurig cannot read]"])] if re.fullmatch(_OTHER_FIREWALL, kind) else []
    )


def _gcp_firewall(rule: Inputs) -> Iterator[_Opening]:
    if _is_inbound(rule):
        sources = [*_listed(rule, "sourceRanges"), *_groups(rule, "sourceTags", "sourceServiceAccounts")]
        for allowed in _sections(rule, "allows"):
            yield from _gcp_ports(allowed.get("protocol", "all"), allowed, sources)


def _gcp_policy_rule(rule: Inputs) -> Iterator[_Opening]:
    if _is_inbound(rule) and rule.get("action") not in ("deny", "goto_next"):
        [match] = _sections(rule, "match") or [{}]
        lists = _listed(match, "srcAddressGroups", "srcFqdns", "srcRegionCodes", "srcThreatIntelligences")
        sources = [*_listed(match, "srcIpRanges"), *(f"[{name}]" for name in lists)]
        tags = [f"{_GROUP}{tag.get('name')}" for tag in _sections(match, "srcSecureTags")]
        for allowed in _sections(match, "layer4Configs") or [{}]:
            yield from _gcp_ports(allowed.get("ipProtocol", "all"), allowed, sources + tags)


def _is_inbound(rule: Inputs) -> bool:
    return rule.get("direction") != "EGRESS" and rule.get("disabled") is not True


def _gcp_ports(protocol: str, allowed: Inputs, sources: list[Any]) -> Iterator[_Opening]:
    for ports in _listed(allowed, "ports") or [""]:
        yield protocol, _ports_in(ports), sources or [ANYWHERE]


def _gke_endpoint(cluster: Inputs) -> Iterator[_Opening]:
    allowed = _sections(cluster, "masterAuthorizedNetworksConfig")
    if any(one.get("enablePrivateEndpoint") is True for one in _sections(cluster, "privateClusterConfig")):
        return
    sources = [block.get("cidrBlock") for one in allowed for block in _sections(one, "cidrBlocks")]
    sources += ["[all of Google Cloud]" for one in allowed if one.get("gcpPublicCidrsAccessEnabled")]
    if sources or not allowed:
        yield "tcp", range(443, 444), sources or [ANYWHERE]


def _aws_rule(rule: Inputs) -> _Opening:
    sources = _listed(rule, "cidrBlocks", "ipv6CidrBlocks", "cidrIpv4", "cidrIpv6")
    sources += [f"[{name}]" for name in _listed(rule, "prefixListIds", "prefixListId")]
    sources += _groups(rule, "securityGroups", "sourceSecurityGroupId", "referencedSecurityGroupId")
    sources += [f"{_GROUP}self"] if rule.get("self") else []
    protocol = rule.get("protocol") or rule.get("ipProtocol") or "all"
    # A source is missing where it came from an output that the mocks do not give.
    return protocol, _ports(rule.get("fromPort"), rule.get("toPort")), sources or [UNKNOWN]


def _azure_rule(rule: Inputs) -> Iterator[_Opening]:
    if rule.get("direction") != "Outbound" and rule.get("access") != "Deny":
        # Any other service tag, such as Internet, is no range, and so counts as public.
        prefixes = _listed(rule, "sourceAddressPrefix", "sourceAddressPrefixes")
        sources = [f"{_GROUP}{one}" if one in ("VirtualNetwork", "AzureLoadBalancer") else one for one in prefixes]
        sources += _groups(rule, "sourceApplicationSecurityGroupIds")
        for ports in _listed(rule, "destinationPortRange", "destinationPortRanges") or [""]:
            protocols = ("tcp", "udp") if rule.get("protocol") == "*" else (rule.get("protocol", "all"),)
            yield from ((protocol, _ports_in(ports), sources or [UNKNOWN]) for protocol in protocols)


def _ports_in(text: object) -> range:
    first, _, last = str(text).partition("-")
    return _ports(first, last or first)


def _ports(first: object, last: object) -> range:
    is_known = str(first).isdecimal() and str(last).isdecimal()
    return range(int(str(first)), int(str(last)) + 1) if is_known else _EVERY_PORT


def _listed(inputs: Inputs, *keys: str) -> list[Any]:
    values = (inputs[key] for key in keys if inputs.get(key))
    return [item for value in values for item in (value if isinstance(value, list) else [value])]


def _groups(inputs: Inputs, *keys: str) -> list[str]:
    return [f"{_GROUP}{name}" for name in _listed(inputs, *keys)]


def _sections(inputs: Inputs, key: str) -> list[Inputs]:
    """Returns the sections under the key. An unknown one may allow anything."""
    unknown = {"cidrBlocks": [UNKNOWN], "cidrBlock": UNKNOWN, "srcIpRanges": [UNKNOWN]}
    return [section if isinstance(section, Mapping) else unknown for section in _listed(inputs, key)]
