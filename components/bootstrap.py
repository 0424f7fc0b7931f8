"""The steps, each as one remote command."""

import hmac
import secrets
from collections.abc import Mapping, Sequence
from typing import Any

import pulumi

from gpurig.plan import SYSTEM_PACKAGES, LateParameter, Step
from gpurig.plan.payload import Payload, build_payloads, digest, result_of
from gpurig.plan.step_summary import summary

from .kept_module import KeptModule
from .machine import Machine
from .remote import Command, run_on
from .stored_values import store_once

# Values that are known only once resources exist, by the name of a parameter or the marker of a secret.
Late = Mapping[str, pulumi.Output[str]]


class Bootstrap(pulumi.ComponentResource):
    def __init__(
        self,
        name: str,
        steps: Sequence[Step],
        machine: Machine,
        opts: pulumi.ResourceOptions | None = None,
        parents: Mapping[str, pulumi.Resource] | None = None,
        late: Late | None = None,
        head: "Bootstrap | None" = None,
        is_fresh: bool = False,
    ) -> None:
        """Only from a machine that `is_fresh` is a kernel module copied for other machines."""
        super().__init__("gpurig:index:Bootstrap", name, None, opts)
        self._prefix, self._steps, self._machine = name, steps, machine
        self._known = build_payloads(steps)
        own = {LateParameter.DATA_DEVICE.value: machine.data_device, LateParameter.LOGIN_USER.value: machine.login_user}
        self._late = {**{key: value for key, value in own.items() if value is not None}, **(late or {})}
        self._payloads = _payloads(steps, self._known, self._late)
        self._salt: pulumi.Output[str] | None = head._salt if head else None
        self.commands: dict[str, Command] = {}
        # What later steps wait for in place of a step's own command.
        self._ends: dict[str, Command] = {}
        # Once this has run, the deployer's cache holds the module that this machine built.
        self._module_kept: list[Command] = []
        for step in steps:
            if step.shares_module:
                module = KeptModule(name, machine, opts)
                self._declare_sharing(step, module, head._module_kept if head else [], is_fresh)
            elif not step.after_all:
                awaited = [head.commands[other] for other in step.after_head if other in head.commands] if head else []
                self._declare(step, (parents or {}).get(step.name, self), awaited)
        self.report = self.result("verify")
        self.register_outputs({})

    def run_across(self, nodes: Sequence["Bootstrap"], parent: pulumi.Resource) -> None:
        """Declares the steps that wait for every node."""
        for step in self._steps:
            awaited = [node.commands[other] for node in nodes for other in step.after_all if other in node.commands]
            if step.after_all:
                # A command gets a new id whenever it runs, also when `gpurig up` reruns it with the same inputs.
                self._declare(step, parent, awaited, pulumi.Output.all(*(one.id for one in awaited)).apply(digest))

    def result(self, step: str) -> pulumi.Output[dict[str, Any]]:
        # There is no output where `--target` left the step out.
        return self.commands[step].stdout.apply(lambda stdout: result_of(stdout or ""))

    def _declare_sharing(self, step: Step, module: KeptModule, awaited: Sequence[Command], is_fresh: bool) -> None:
        """Declares the step between the two transfers of its module."""
        packages = self.commands[SYSTEM_PACKAGES]
        # The packages come without a module, so this step follows each of their runs, even with its old inputs.
        run = packages.id.apply(digest)
        self._declare(step, self, [module.carry("send", self.result(SYSTEM_PACKAGES), run, [packages, *awaited])], run)
        built: pulumi.Input[dict[str, Any]] = self.result(step.name) if is_fresh else {}
        self._ends[step.name] = module.carry("fetch", built, run, [self.commands[step.name]])
        self._module_kept = [self._ends[step.name]] * is_fresh

    def _declare(
        self, step: Step, parent: pulumi.Resource, awaited: Sequence[Command], *more_triggers: pulumi.Output[str]
    ) -> None:
        payload, machine = self._payloads[step.name], self._machine
        names = (*step.after, *step.built_on)
        earlier = [ones[other] for ones in (self.commands, self._ends) for other in names if other in ones]
        options = pulumi.ResourceOptions(
            parent=parent,
            depends_on=[*machine.prerequisites, *earlier, *awaited],
            # The triggers alone decide, so a new runner or comment is no change. A replacement gets the new job.
            ignore_changes=["stdin"],
            # The provider repeats its inputs among its outputs, and makes none secret by itself.
            additional_secret_outputs=["stdin", *(["stdout", "stderr"] if step.secrets else [])],
        )
        shown = summary(step, self._steps, self._late)
        self.commands[step.name] = run_on(
            f"{self._prefix}-{step.name}",
            machine.access,
            self._known[step.name].command,
            # Secret even if it holds no secret, so that a diff shows the summary in place of the scripts.
            stdin=pulumi.Output.secret(payload.stdin),
            triggers=[machine.identity, shown, self._trigger(step), *more_triggers],
            opts=options,
        )

    def _trigger(self, step: Step) -> pulumi.Output[str]:
        """Returns the step's hash. One that covers secrets is keyed, since a short secret could be guessed from it."""
        trigger: pulumi.Output[str] = self._payloads[step.name].trigger
        if self._known[step.name].seal:
            if self._salt is None:
                token = pulumi.Output.secret(secrets.token_hex())
                self._salt = store_once(f"{self._prefix}-salt", token, self, secret=True)
            keyed = pulumi.Output.all(self._salt, trigger).apply(lambda both: _keyed(*both))
            trigger = pulumi.Output.unsecret(keyed)
        return trigger.apply(lambda text: text[:16])


def _keyed(key: str, text: str) -> str:
    return hmac.new(key.encode(), text.encode(), "sha256").hexdigest()


def _payloads(steps: Sequence[Step], known: Mapping[str, Payload], late: Late) -> dict[str, pulumi.Output[Payload]]:
    """Returns each step's payload. Each waits only for the late values it depends on, so a preview shows the rest."""
    needs: dict[str, frozenset[str]] = {}
    for step in steps:
        own = frozenset(late.keys() & {*step.parameters, *step.secrets})
        needs[step.name] = own.union(*map(needs.__getitem__, step.built_on))
    # Each payload marks its own secret parts. A secret late value would make every payload and hash secret.
    plain = {key: pulumi.Output.unsecret(value) for key, value in late.items()}
    filled = {
        keys: pulumi.Output.all(**{key: plain[key] for key in keys}).apply(
            lambda values: build_payloads(step.filled_in(values) for step in steps)
        )
        for keys in set(needs.values())
        if keys
    }
    return {name: filled[keys][name] if keys else pulumi.Output.from_input(known[name]) for name, keys in needs.items()}
