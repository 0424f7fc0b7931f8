"""What an edit does to a guest or an existing host. Neither records its settings, so the caller says what they were."""

from collections.abc import Mapping

from gpurig.plan import Change, Plan
from gpurig.plan.loss import what_is_lost
from gpurig.spec import Spec

# The machine keys that a sandbox guest is made from. Changing one requires a new guest.
GUEST_KEYS = ("backend", "os")


def with_settings(plan: Plan, spec: Spec) -> Plan:
    """Returns the plan with the values that its guest or host depends on, by the stack's key."""
    values: dict[str, object]
    if plan.host:
        login = plan.host.login
        values = {"machine.folder": spec.machine.folder, "machine.address": login.address, "machine.user": login.user}
    else:
        values = {f"machine.{key}": getattr(plan.machine, key) for key in GUEST_KEYS}
        values |= {"disks.data": plan.data_disk and plan.data_disk.size_gb, "network.mtu": plan.network.mtu}
    return plan._replace(vm=plan.vm._replace(settings={key: str(value or "") for key, value in values.items()}))


def with_change_since(before: Mapping[str, str], plan: Plan) -> Plan:
    """Returns the plan with its change. A setting that `before` lacks is taken to be the same."""
    if not (keys := [key for key, value in plan.vm.settings.items() if before.get(key, value) != value]):
        return plan
    change = _of_host(keys[0]) if plan.host else _of_guest(keys, bool(before.get("disks.data")))
    return plan._replace(vm=plan.vm._replace(change=change))


def _of_host(key: str) -> Change:
    """Returns the change to a host. Only the host can tell its machine id and folder, which together identify it."""
    unless = ", so" if key == "machine.folder" else ". Unless that leads to the same host and folder,"
    return Change(key, "replace", f"`{key}` changes{unless} gpurig is removed from the old place and installed anew.")


def _of_guest(keys: list[str], has_data_disk: bool) -> Change:
    replacing = [key for key in keys if key.removeprefix("machine.") in GUEST_KEYS]
    cause = f"because of: {', '.join(f'`{key}`' for key in replacing or keys)}."
    if replacing:
        message = f"This replaces the guest, {cause} It is deleted with {what_is_lost(has_data_disk)}."
        return Change(replacing[0], "replace", message)
    return Change(keys[0], "restart", f"This stops the guest and starts it again, {cause}")
