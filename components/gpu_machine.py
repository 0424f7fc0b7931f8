"""A verified GPU machine, as one resource of someone else's Pulumi program."""

from collections.abc import Awaitable, Mapping
from pathlib import Path
from typing import Any

import pulumi

from gpurig.base.problems import Problem, Refused, raise_on_errors, refuse
from gpurig.base.secret import leaves, name_of
from gpurig.clouds import cloud_named
from gpurig.config.parse import parse_spec
from gpurig.plan import Plan
from gpurig.plan.lock import Lock, read_lock
from gpurig.spec import Spec

from .program import plan_with_lookup, report_findings
from .rig import Rig
from .secret_inputs import require_decrypted


class GpuMachine(pulumi.ComponentResource):
    """Plans the machine, creates it, installs its software and verifies it.

    `config` holds the sections of a stack file, without `gpurig:`. Its values must be known now, so no Outputs, and
    the files that it names are looked for in `folder`. `lock` is a file from `gpurig lock`. Any error
    raises `pulumi.RunError`, which names each key and its fix.

    The data disk outlives the machine, and is found again by the names of the project, the stack and this resource.
    """

    plan: Plan
    address: pulumi.Output[str]
    # On an existing host, these four are None where your own SSH settings decide.
    port: pulumi.Output[int | None]
    user: str | None
    host_key: pulumi.Output[str | None]
    private_key: pulumi.Output[str | None]
    # The `status` and `checks` of the last step.
    verify: pulumi.Output[dict[str, Any]]

    def __init__(
        self,
        name: str,
        config: Mapping[str, Any],
        opts: pulumi.ResourceOptions | None = None,
        *,
        lock: str | Path | None = None,
        folder: str | Path = ".",
    ) -> None:
        super().__init__("gpurig:index:GpuMachine", name, None, opts)
        # Stands in for the stack name, from which every cloud resource's name is derived. It must never change.
        stack = f"{pulumi.get_project()}/{pulumi.get_stack()}/{name}"
        try:
            _refuse_outputs(config, lock=lock, folder=folder)
            spec = parse_spec(config, Path(folder).resolve())
            require_decrypted(spec)
            if cloud_named(spec.machine.cloud).manages_nodes:
                message = "GpuMachine cannot create a GKE cluster."
                raise refuse("unsupported", "machine.cloud", message, "Give it a stack file of its own.")
            self._require_default_providers(spec)
            how_to_start = "Start it in the cloud's console, and run `pulumi refresh`."
            self.plan = plan_with_lookup(stack, spec, _read_lock(lock), how_to_start)
        except Refused as refused:
            raise pulumi.RunError(f"{name}: {refused}") from None
        report_findings(self.plan, self)

        rig = Rig(self.plan, pulumi.ResourceOptions(parent=self), stack)
        access = rig.machine.access
        self.address = pulumi.Output.from_input(access.address)
        self.port = pulumi.Output.from_input(access.port)
        self.user = access.user
        self.host_key = pulumi.Output.from_input(access.host_key)
        self.private_key = pulumi.Output.from_input(access.private_key)
        self.verify = rig.bootstrap.report
        self.register_outputs({"address": self.address, "verify": self.verify})

    def _require_default_providers(self, spec: Spec) -> None:
        """Refuses an explicit provider. The search for a kept disk uses the stack's config, and could miss the disk."""
        cloud = spec.machine.cloud
        if self.get_provider(f"{cloud}:index:Any"):
            fix = f"Give the provider's settings as `{cloud}:` keys of the stack's config."
            raise refuse("unsupported", "opts", f"GpuMachine cannot use an explicit {cloud} provider.", fix)


def _refuse_outputs(config: Mapping[str, Any], **arguments: object) -> None:
    """Raises Refused with each key or argument whose value is an Output, or another value that is known only later."""
    given = [*((name_of(place) or "config", value) for place, value in leaves(config)), *arguments.items()]
    message = "Outputs are not supported here, because GpuMachine plans the machine before any resource exists."
    fix = "Give a plain value. A resource that it names must exist already."
    late = (key for key, value in given if isinstance(value, pulumi.Output | Awaitable))
    raise_on_errors([Problem("error", "unsupported", key, message, fix) for key in late])


def _read_lock(lock: str | Path | None) -> Lock | None:
    if lock is not None and not Path(lock).is_file():
        raise refuse("not-found", "lock", f"There is no {lock}.", "Write one with `gpurig lock`, or fix the path.")
    return None if lock is None else read_lock(Path(lock))
