"""The program behind `gpurig bake`: boot disk, snapshot, copy on a helper VM, scrub, snapshot, image."""

import pulumi
from pulumi_gcp import compute

from gpurig.base.names import resource_name
from gpurig.base.problems import refuse
from gpurig.plan import DATA_DEVICE, DATA_DEVICE_NAME

from ...baking import booted, cleaned, helper_key, ordered, plan_helper, slow
from ...deployment import this_stack
from ...intents import noting_intents
from .. import lookup
from ..invoke import ask_one
from ..machine import GcpMachine

# Those that a GPU machine needs in order to boot. The provider refuses any that is newer than itself.
_FEATURES = ("UEFI_COMPATIBLE", "GVNIC", "IDPF", "VIRTIO_SCSI_MULTIQUEUE")


@noting_intents()
def main() -> None:
    with ordered() as order:
        project, zone = order.disk["project"], order.zone
        _require_free(order.name, project)
        original = ask_one("getDisk", order.disk | {"zone": zone}, "the boot disk") or {}
        plan = plan_helper(order, lambda stack, spec, _: lookup.look_up(stack, [zone], project, spec.network.subnet))

    def snapshot(role: str, disk: pulumi.Input[str], *after: pulumi.Resource) -> compute.Snapshot:
        name, region = f"{plan.name}-{role}", str(plan.machine.region)
        return compute.Snapshot(
            name, name=name, source_disk=disk, zone=zone, storage_locations=[region], opts=slow(*after)
        )

    raw, helper = snapshot("raw", order.disk["name"]), GcpMachine(plan, helper_key())
    name = f"{plan.name}-copy"
    copy = compute.Disk(
        name,
        name=name,
        zone=zone,
        type=plan.machine.disk_type,
        size=int(original["size"]),
        snapshot=raw.self_link,
        opts=slow(),
    )
    attachment = compute.AttachedDisk(
        name,
        disk=copy.self_link,
        instance=helper.vm.self_link,
        zone=zone,
        device_name=DATA_DEVICE_NAME,
        opts=pulumi.ResourceOptions(depends_on=[booted(plan, helper)]),
    )
    # By way of a snapshot, because no image can be made of a disk that a running VM has attached.
    clean = snapshot("clean", copy.name, cleaned(plan, helper, order, DATA_DEVICE, attachment))
    features = [one["type"] for one in original.get("guestOsFeatures") or [] if one["type"] in _FEATURES]
    image = compute.Image(
        order.name,
        name=order.name,
        source_snapshot=clean.self_link,
        guest_os_features=[compute.ImageGuestOsFeatureArgs(type=feature) for feature in features] or None,
        labels={**plan.vm.labels, "gpurig-baked": "yes", "gpurig": resource_name(this_stack())},
        opts=slow().merge(pulumi.ResourceOptions(retain_on_delete=True)),
    )
    pulumi.export("reference", image.id)
    pulumi.export("deleteCommand", f"gcloud compute images delete {order.name} --project {project}")


def _require_free(name: str, project: str) -> None:
    # Google's own wording for a 404, or the provider's.
    absences = (f"images/{name}' was not found", f"images/{name} not found")
    if ask_one("getImage", {"name": name, "project": project}, f"the image {name}", *absences) is not None:
        raise refuse("--name", f"There is an image {name} already.", "Choose another name.")
