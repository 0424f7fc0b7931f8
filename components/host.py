"""A machine that exists already, and that remains after the stack is destroyed."""

from typing import Any

import pulumi
from pulumi_command import local

from gpurig.base.problems import refuse
from gpurig.plan import Plan
from gpurig.plan.facts import Facts
from gpurig.remote import inspect_host
from gpurig.remote.command import installation
from gpurig.spec import Spec

from .machine import Access, Machine
from .providers import may_answer_nothing
from .remote import access_environment, openssh


def look_up(stack: str, spec: Spec, draft: Plan, offline: Facts) -> Facts:
    ask = inspect_host.request_for_all if draft.workers else inspect_host.request
    if not (reply := _inspect(ask(spec, draft))) and may_answer_nothing():
        return offline
    if not draft.workers:
        return Facts(host=inspect_host.parse_host_facts(reply))
    head, *workers = inspect_host.parse_all_host_facts(reply, draft)
    return Facts(host=head, workers={rank: Facts(host=found) for rank, found in enumerate(workers, 1)})


def _inspect(request: str) -> str:
    """Inspects the host without changing it. The call goes through the provider, so that mocks answer it."""
    try:
        reply = local.run(
            interpreter=openssh("look"),
            command="look",
            stdin=request,
            add_previous_output_in_env=False,
            logging=local.Logging.NONE,
        )
    except Exception as error:  # the SDK raises nothing narrower
        raise refuse("pulumi-error", "machine.address", f"Could not inspect the host: {error}") from None
    return reply.stdout


class ExistingHost(Machine):
    def __init__(self, plan: Plan, key: None, opts: pulumi.ResourceOptions, stack: str | None, head: Any) -> None:
        super().__init__("gpurig:host:Machine", plan.name, None, opts)
        assert plan.host
        login = plan.host.login
        access = Access(login.address, login.port, login.host_key, None, login.user, plan.network.jump_host)
        identity = f"{plan.host.machine_id}:{plan.host.folder}"
        # The steps have no delete. This resource uninstalls them all, and always holds the current SSH settings.
        installed = local.Command(
            f"{plan.name}-installation",
            interpreter=openssh("remove"),
            delete="remove",
            environment=access_environment(access),
            stdin=installation(plan.host),
            add_previous_output_in_env=False,
            triggers=[identity],
            opts=pulumi.ResourceOptions(
                parent=self,
                delete_before_replace=True,
                ignore_changes=["interpreter"],
                # A head that becomes a worker must have been uninstalled first.
                depends_on=head.prerequisites if head else None,
            ),
        )
        self.identity = installed.id.apply(lambda _: identity)
        self.prerequisites = [installed]
        self.private_address = pulumi.Output.from_input(plan.host.private_address)
        self.register_access(access, plan.rank)


declare = ExistingHost
