"""Turns a plan's values into the argument blocks of a Compute Engine instance."""

import pulumi
from pulumi_gcp import compute

from gpurig.plan import Plan

_BOOT_IMAGE = "bootDisk.initializeParams.image"
# A VM keeps the script that it was created with, if any: a new script could power off a machine that is in use.
_BOOT_SCRIPT = 'metadata["startup-script"]'


def scheduling(plan: Plan) -> compute.InstanceSchedulingArgs:
    if plan.machine.provisioning == "spot":
        return compute.InstanceSchedulingArgs(
            provisioning_model="SPOT",
            preemptible=True,
            automatic_restart=False,
            on_host_maintenance="TERMINATE",
            # This is Google's default, but omitting it would show a diff on every run.
            instance_termination_action="STOP",
        )
    if plan.machine.provisioning == "flex-start" or plan.vm.reservation_bound:
        seconds = plan.vm.max_run_seconds
        return compute.InstanceSchedulingArgs(
            provisioning_model="RESERVATION_BOUND" if plan.vm.reservation_bound else "FLEX_START",
            automatic_restart=False,
            on_host_maintenance="TERMINATE",
            # The only action that the provider documents or tests for these. The data disk is not deleted with the VM.
            instance_termination_action="DELETE",
            max_run_duration=compute.InstanceSchedulingMaxRunDurationArgs(seconds=seconds) if seconds else None,
        )
    # A VM with a GPU cannot migrate, and an e2 must.
    maintenance = "TERMINATE" if plan.machine.gpu else "MIGRATE"
    return compute.InstanceSchedulingArgs(on_host_maintenance=maintenance, automatic_restart=True)


def reservation_affinity(plan: Plan) -> compute.InstanceReservationAffinityArgsDict | None:
    if plan.vm.reservation:
        return {
            "type": "SPECIFIC_RESERVATION",
            "specific_reservation": {"key": "compute.googleapis.com/reservation-name", "values": [plan.vm.reservation]},
        }
    return {"type": "NO_RESERVATION"} if plan.machine.provisioning == "flex-start" else None


def shielded(plan: Plan) -> compute.InstanceShieldedInstanceConfigArgs | None:
    """Returns None unless the stack asks for it, since an image without UEFI refuses even the defaults."""
    if not (wanted := plan.vm.shielded):
        return None
    return compute.InstanceShieldedInstanceConfigArgs(
        enable_secure_boot=wanted.secure_boot,
        enable_vtpm=wanted.vtpm,
        enable_integrity_monitoring=wanted.integrity_monitoring,
    )


def options(plan: Plan) -> pulumi.ResourceOptions:
    # Local SSDs that come with a type look undeclared, and the provider would replace the VM to remove them.
    ignored = [] if plan.vm.local_ssds else ["scratchDisks"]
    # The provider matches an image to its family by name, and fails on some. A replacement must not ignore the image:
    # CLI 3.125 would pass the old nested value to the new VM, and the old image may be gone by then.
    if plan.vm.keeps_image and not plan.vm.must_replace:
        ignored += [_BOOT_IMAGE, _BOOT_SCRIPT]
    return pulumi.ResourceOptions(
        # Two VMs would need twice the quota, and could not share the name or the data disk.
        delete_before_replace=True,
        ignore_changes=ignored,
        # The provider gives up after 20 minutes, and forgets the VM.
        custom_timeouts=pulumi.CustomTimeouts(create="1h"),
        replace_on_changes=["metadata"] if plan.vm.must_replace else None,
    )
