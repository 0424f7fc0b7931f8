"""A server that another provider creates. Nothing here has a delete, so `destroy` never needs the server."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, NamedTuple

import pulumi
from pydantic import TypeAdapter

from gpurig.base.problems import Refused, refuse
from gpurig.base.ssh_keys import normal_private_key
from gpurig.plan import Plan
from gpurig.plan.facts import Facts
from gpurig.plan.findings import Findings
from gpurig.spec import Spec
from gpurig.spec.values import HostName, PublicKey, UserName

from .machine import Access, Machine
from .preset_key import learn_host_key
from .pulumi_internals import is_mocked


def look_up(stack: str, spec: Spec, draft: Plan, offline: Facts) -> Facts:
    """Refuses a stack file or a GpuMachine that names this cloud. GpuHost looks nothing up."""
    message = "Only GpuHost can deploy to such a server; here it can just be planned and locked."
    raise refuse("unsupported", "machine.cloud", message, "See docs/pulumi.md, or write `cloud: host`.")


class ServerLogin(NamedTuple):
    """The arguments of GpuHost that may be unknown in a preview."""

    address: pulumi.Output[str]
    port: pulumi.Output[int]
    user: pulumi.Output[str]
    private_key: pulumi.Output[str]
    host_key: pulumi.Output[str]
    server_id: pulumi.Output[str]


def checked_login(resource: str, **given: Any) -> ServerLogin:
    """Raises Refused for each bad plain value. A bad Output fails the update once it is known, before any step."""
    findings = Findings()
    login: dict[str, pulumi.Output[Any]] = {}
    for name, value in given.items():
        if isinstance(value, pulumi.Output | Awaitable):
            login[name] = pulumi.Output.from_input(value).apply(_late_check(resource, name))
        else:
            with findings.collecting():
                login[name] = pulumi.Output.from_input(_checked(name, value))
    if findings.errors:
        raise Refused(findings.errors)
    login["private_key"] = pulumi.Output.secret(login["private_key"])
    return ServerLogin(**login)


def _late_check(resource: str, name: str) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        # Plain mocks leave out what a provider would compute.
        if value is None and is_mocked():
            return ""
        try:
            return _checked(name, value)
        except Refused as refused:
            raise pulumi.RunError(f"{resource}: {refused}") from None

    return check


def _checked(name: str, value: Any) -> Any:
    """Returns the value in the form that the provider takes. No message quotes it, since it may be a secret."""
    parse, wanted = _ARGUMENTS[name]
    if value is None or value == "":
        raise refuse("missing-key", name, "It has no value.", f"Give {wanted}.")
    try:
        return parse(value)
    except (ValueError, TypeError):
        raise refuse("invalid-value", name, "This value cannot be used.", f"Give {wanted}.") from None


def _host_key(value: Any) -> str:
    key: str = TypeAdapter(PublicKey).validate_python(value)
    # For an RSA key the provider offers only SHA-1, which current servers refuse.
    if not key.startswith(("ssh-ed25519 ", "ecdsa-")):
        raise ValueError
    return key


def _port(value: Any) -> int:
    if not 0 < int(value) < 65536:
        raise ValueError
    return int(value)


def _id(value: Any) -> str:
    if not isinstance(value, str | int | float):
        raise TypeError
    return str(value)


_ARGUMENTS: dict[str, tuple[Callable[[Any], Any], str]] = {
    "address": (
        lambda value: TypeAdapter(HostName).validate_python(value),
        "an address or a name, without a port or /32",
    ),
    "port": (_port, "a number from 1 to 65535"),
    "user": (lambda value: TypeAdapter(UserName).validate_python(value), "the login user's name, or pass keys"),
    "private_key": (
        lambda value: normal_private_key(str(value)),
        "the text of an Ed25519, ECDSA or RSA key without a passphrase, or pass keys",
    ),
    "host_key": (_host_key, "the server's public Ed25519 or ECDSA key, as in `ssh-ed25519 AAAA...`, or pass keys"),
    "server_id": (_id, "an id that changes whenever the server is recreated"),
}


class Server(Machine):
    def __init__(self, plan: Plan, login: ServerLogin, has_preset_key: bool, opts: pulumi.ResourceOptions) -> None:
        super().__init__("gpurig:server:Machine", plan.name, None, opts)
        self.identity, self.private_address, self.login_user = login.server_id, login.address, login.user
        self.prerequisites = []
        access = Access(
            login.address, login.port, login.host_key, login.private_key, login.user, plan.network.jump_host
        )
        if has_preset_key:
            access = replace(access, host_key=learn_host_key(plan.name, access, self.identity, self, ()))
        self.register_access(access)
