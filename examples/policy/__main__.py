"""A policy pack for gpurig's machines. Edit the limits, then run `pulumi preview --policy-pack PATH`."""

import ipaddress

from pulumi_policy import EnforcementLevel, PolicyPack, ResourceValidationPolicy

# In USD an hour, for a machine or a whole cluster.
MOST_HOURLY_COST = 5
GPUS = ("T4", "L4", "A10G")
# How many public addresses may reach SSH.
MOST_ADDRESSES = 256

# A stack file has one of these. A GpuMachine and a GpuHost each have a Rig inside.
MACHINES = ("gpurig:index:Rig", "gpurig:gke:Cluster")


def check_cost(args, report):
    # A sandbox and an existing host have no cost or sshFrom.
    if args.resource_type in MACHINES and (cost := args.props.get("hourlyCost", 0)) > MOST_HOURLY_COST:
        report(f"It costs ${cost:.2f} an hour, and the limit is ${MOST_HOURLY_COST:.2f}.")


def check_gpu(args, report):
    if args.resource_type in MACHINES and (gpu := args.props.get("gpu")) and gpu not in GPUS:
        report(f"The {gpu} is not among the approved GPUs: {', '.join(GPUS)}.")


def check_ssh(args, report):
    if args.resource_type not in MACHINES:
        return
    # `auto` is the deployer's one address.
    ranges = [ipaddress.ip_network(one) for one in args.props.get("sshFrom", ()) if one != "auto"]
    # Counted together, since two halves of the internet are all of it. A range may be a secret, so none is quoted.
    count = sum(one.num_addresses for one in ranges if not is_internal(one))
    if count > MOST_ADDRESSES:
        report(f"network.sshFrom admits {count:,} public addresses, and the limit is {MOST_ADDRESSES}.")


def is_internal(addresses):
    internal = map(ipaddress.ip_network, ("10.0.0.0/8", "127.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16"))
    return any(addresses[0] in one and addresses[-1] in one for one in internal)


PolicyPack(
    "gpurig-limits",
    enforcement_level=EnforcementLevel.MANDATORY,
    policies=[
        ResourceValidationPolicy("hourly-cost", "A machine stays under the hourly limit.", check_cost),
        ResourceValidationPolicy("approved-gpu", "A machine has an approved GPU.", check_gpu),
        ResourceValidationPolicy("ssh-from", "Few addresses may reach SSH.", check_ssh),
    ],
)
