"""The program behind `gpurig bake`: boot disk, snapshot, copy on a helper VM, scrub, snapshot, image."""

import pulumi
from pulumi_gcp import compute

from gpurig.base.names import resource_name
from gpurig.base.problems import refuse
from gpurig.plan import DATA_DEVICE, DATA_DEVICE_NAME

from ...baking import helper_key, long_timeout, plan_helper, read_order, scrub_disk, wait_for_boot
from ...deployment import this_stack
from ...intents import recording_intents
from .. import lookup
from ..invoke import ask_one
from ..machine import GcpMachine

# The guest OS features that a GPU machine needs to boot. The provider refuses features newer than itself.
_FEATURES = ("UEFI_COMPATIBLE", "GVNIC", "IDPF", "VIRTIO_SCSI_MULTIQUEUE")


@recording_intents()
def main() -> None:
    with read_order() as order:
        project, zone = order.disk["project"], order.zone
        _require_unused_name(order.name, project)
        original = ask_one("getDisk", order.disk | {"zone": zone}, "the boot disk") or {}
        plan = plan_helper(order, lambda stack, spec, _: lookup.look_up(stack, [zone], project, spec.network.subnet))

    def snapshot(role: str, disk: pulumi.Input[str], *after: pulumi.Resource) -> compute.Snapshot:
        name, region = f"{plan.name}-{role}", str(plan.machine.region)
        return compute.Snapshot(
            name, name=name, source_disk=disk, zone=zone, storage_locations=[region], opts=long_timeout(*after)
        )

    raw, helper = snapshot("raw", order.disk["name"]), GcpMachine(plan, helper_key())
    name, disk_type, size = f"{plan.name}-copy", plan.machine.disk_type, int(original["size"])
    copy = compute.Disk(
        name, name=name, zone=zone, type=disk_type, size=size, snapshot=raw.self_link, opts=long_timeout()
    )
    attachment = compute.AttachedDisk(
        name,
        disk=copy.self_link,
        instance=helper.vm.self_link,
        zone=zone,
        device_name=DATA_DEVICE_NAME,
        opts=pulumi.ResourceOptions(depends_on=[wait_for_boot(plan, helper)]),
    )
    # A snapshot comes first, because a disk attached to a running VM cannot be imaged.
    clean = snapshot("clean", copy.name, scrub_disk(plan, helper, order, DATA_DEVICE, attachment))
    features = [one["type"] for one in original.get("guestOsFeatures") or [] if one["type"] in _FEATURES]
    image = compute.Image(
        order.name,
        name=order.name,
        source_snapshot=clean.self_link,
        guest_os_features=[compute.ImageGuestOsFeatureArgs(type=feature) for feature in features] or None,
        labels={**plan.vm.labels, "gpurig-baked": "yes", "gpurig": resource_name(this_stack())},
        opts=long_timeout().merge(pulumi.ResourceOptions(retain_on_delete=True)),
    )
    pulumi.export("reference", image.id)
    pulumi.export("deleteCommand", f"gcloud compute images delete {order.name} --project {project}")


def _require_unused_name(name: str, project: str) -> None:
    # Google's own wording for a 404, or the provider's.
    absences = (f"images/{name}' was not found", f"images/{name} not found")
    if ask_one("getImage", {"name": name, "project": project}, f"the image {name}", *absences) is not None:
        raise refuse("conflict", "--name", f"There is an image {name} already.", "Choose another name.")
