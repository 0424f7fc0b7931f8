"""What the clouds' programs behind `gpurig bake` share: a helper VM, which scrubs a copy of the boot disk."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import pulumi

from gpurig.base.ssh_keys import new_private_key
from gpurig.plan import Plan
from gpurig.plan.boot_script import FINISHED
from gpurig.plan.facts import Facts
from gpurig.plan.payload import COMMAND, build_payloads
from gpurig.planner import make_plan
from gpurig.planner.baking import LIMIT_HOURS, BakeRequest, clean_step, helper_stack
from gpurig.spec import Spec

from .config import spec_to_deploy
from .deployment import this_stack
from .errors import reporting_refusals
from .machine import Machine
from .remote import Command, run_on


@contextmanager
def read_order() -> Iterator[BakeRequest]:
    with reporting_refusals():
        yield BakeRequest(**json.loads(pulumi.Config("gpurig").require("order")))


def plan_helper(order: BakeRequest, look_up: Callable[[str, Spec, Plan], Facts]) -> Plan:
    stack, spec = helper_stack(this_stack()), spec_to_deploy(order.helper)
    return make_plan(stack, spec, look_up(stack, spec, make_plan(stack, spec)))


def helper_key() -> pulumi.Output[str]:
    return pulumi.Output.secret(new_private_key())


def wait_for_boot(plan: Plan, helper: Machine) -> Command:
    """Runs once the helper is up. Attach the copy only afterwards: its partition ids may equal the helper's own."""
    # If gpurig is killed, the helper still powers off.
    command = f"sudo -n systemd-run --quiet --on-active={LIMIT_HOURS}h systemctl poweroff"
    # The boot script's watchdog would mistake the wait for a large copy for an abandoned setup.
    command += f" && sudo -n install -D /dev/null {FINISHED}"
    options = pulumi.ResourceOptions(depends_on=helper.prerequisites)
    return run_on(f"{plan.name}-booted", helper.access, command, triggers=[helper.identity], opts=options)


def scrub_disk(
    plan: Plan,
    helper: Machine,
    order: BakeRequest,
    device: pulumi.Input[str],
    attachment: pulumi.Resource,
    fresh: pulumi.Input[str] = "",
) -> Command:
    paths = pulumi.Output.all(device, fresh)
    job = paths.apply(lambda path: build_payloads([clean_step(path[0], order.steps, path[1])])["clean"])
    opts = pulumi.ResourceOptions(depends_on=[attachment])
    return run_on(f"{plan.name}-clean", helper.access, COMMAND, stdin=job.stdin, triggers=[helper.identity], opts=opts)


def long_timeout(*after: pulumi.Resource) -> pulumi.ResourceOptions:
    """Returns options with a long timeout, since the providers give up on a large copy after 10 or 20 minutes."""
    return pulumi.ResourceOptions(depends_on=after, custom_timeouts=pulumi.CustomTimeouts(create=f"{LIMIT_HOURS}h"))
