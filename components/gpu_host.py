"""Any provider's server, taken to a verified GPU machine within someone else's Pulumi program."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypedDict, Unpack

import pulumi

from gpurig.base.problems import Problem, Refused, raise_on_errors
from gpurig.clouds import SERVER
from gpurig.plan import Plan
from gpurig.plan.facts import Facts
from gpurig.plan.lock import Lock
from gpurig.planner import make_plan
from gpurig.planner.server_steps import with_preset_host_key
from gpurig.spec import Spec

from .args import BucketArgs, LoginArgs, SetupArgs
from .embedded import Embedded
from .rig import Rig
from .server import Server, checked_login
from .server_keys import ServerKeys
from .versions import Versions


class ServerNetworkArgs(TypedDict, total=False):
    mtu: int
    ssh_keys: pulumi.Input[Sequence[pulumi.Input[str]]]
    jump_host: str | LoginArgs


class GpuHostArgs(SetupArgs, total=False):
    network: ServerNetworkArgs
    buckets: Mapping[str, pulumi.Input[str] | BucketArgs]


class GpuHost(Embedded):
    """Waits for a server that another resource creates, installs its software and verifies it.

    `server_id` must change whenever the server is recreated, since that reruns every step. `keys` stands for `user`,
    `private_key` and `host_key`, and each of those overrides it. `gpu`, `os` and `driver` say what the server has:
    `driver` is the branch or version that its image brings, and without it gpurig installs one. The plan rests on
    these three, and the first step checks them. The other arguments are those of `GpuMachine`.

    gpurig never stops or deletes the server, and `destroy` does not connect to it.
    """

    user: pulumi.Output[str]

    def __init__(
        self,
        name: str,
        opts: pulumi.ResourceOptions | None = None,
        *,
        address: pulumi.Input[str],
        server_id: pulumi.Input[str],
        gpu: str,
        os: str,
        driver: str | None = None,
        keys: ServerKeys | None = None,
        user: pulumi.Input[str] | None = None,
        private_key: pulumi.Input[str] | None = None,
        host_key: pulumi.Input[str] | None = None,
        port: pulumi.Input[int] = 22,
        lock: str | Path | None = None,
        folder: str | Path = ".",
        **sections: Unpack[GpuHostArgs],
    ) -> None:
        # A host key that the program names itself stays, and only the one from `keys` is exchanged.
        self._has_preset_key = keys is not None and host_key is None
        own = {"user": user, "private_key": private_key, "host_key": host_key}
        try:
            raise_on_errors(list(_mistakes_in(sections, os, driver, keys)))
            login = {key: getattr(keys, key, None) if value is None else value for key, value in own.items()}
            self._login = checked_login(name, address=address, port=port, server_id=server_id, **login)
        except Refused as refused:
            raise pulumi.RunError(f"{name}: {refused}") from None
        whole: dict[str, Any] = {**sections, "machine": {"cloud": SERVER, "gpu": gpu, "os": os}}
        if driver:
            found = {"source": "preinstalled", "version": driver}
            whole["software"] = {**(sections.get("software") or {}), "driver": found}
        self._has_driver = bool(driver)
        super().__init__("gpurig:index:GpuHost", name, whole, opts, lock, folder)
        pulumi.info("There is no idle stop: the server is billed until you stop or delete it at its provider.", self)

    def _plan(self, stack: str, spec: Spec, lock: Lock | None) -> Plan:
        versions, nothing = Versions(stack, spec, lock), Facts()
        plan = versions.plan(make_plan(stack, spec, nothing, versions.lock(nothing)), nothing)
        plan = plan._replace(problems=tuple(map(self._reworded, plan.problems)))
        return with_preset_host_key(plan) if self._has_preset_key else plan

    def _rig(self, stack: str, opts: pulumi.ResourceOptions) -> Rig:
        return Rig(self.plan, opts, stack, lambda under: Server(self.plan, self._login, self._has_preset_key, under))

    def _reworded(self, problem: Problem) -> Problem:
        def reword(text: str) -> str:
            text = re.sub(r"\bmachine\.(gpu|os)\b", r"\1", text)
            return re.sub(r"\bsoftware\.driver(\.version)?\b", "driver", text) if self._has_driver else text

        return replace(problem, path=reword(problem.path), fix=reword(problem.fix))


def _mistakes_in(sections: Mapping[str, Any], os: object, driver: object, keys: object) -> Iterator[Problem]:
    error, known = partial(Problem, "error"), sorted(GpuHostArgs.__optional_keys__)
    for key in sections:
        if key not in known:
            yield error("unknown-key", key, "GpuHost has no such argument.", f"Its sections are: {', '.join(known)}.")
    # A stack file would default to debian-12.
    if not os:
        yield error("missing-key", "os", "It has no value.", "Write the image's system, such as ubuntu-24.04.")
    if not isinstance(keys, ServerKeys | None):
        yield error("invalid-value", "keys", "This is not a ServerKeys.", "Pass the resource itself.")
    software = sections.get("software") or {}
    if not isinstance(software, Mapping):
        yield error("invalid-value", "software", "This is not a mapping.", "Give a plain dict.")
    elif driver and "driver" in software:
        message = "It names a driver that is there already, and software.driver names one to install."
        yield error("conflict", "driver", message, "Keep one of them.")
