"""Outputs among a machine's sections. The program waits for them, so they are checked and looked up like any value.

A preview may not know a value, and plans with a placeholder that resources get as an unknown Output.
"""

import re
from collections.abc import Awaitable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pulumi

from gpurig.base.problems import Problem, raise_on_errors, refuse
from gpurig.base.secret import Place, Secret, leaves, marker_of, name_of, with_leaves
from gpurig.clouds import cloud_named
from gpurig.config.parse import parse_spec
from gpurig.config.secret_keys import key_at, kind_at
from gpurig.plan import Plan
from gpurig.spec import Spec
from gpurig.spec.values import scalar_text

from .pulumi_internals import wait_for
from .secret_inputs import UNKNOWN_TEXT, replacing, require_decrypted, secret_labels

# The keys that name another resource. The planner only passes these on, so a placeholder of the right form will do.
_NAMES = {
    "network.subnet": f"subnet-{UNKNOWN_TEXT}",
    "machine.serviceaccount": f"{UNKNOWN_TEXT}@example.com",
    "machine.instanceprofile": UNKNOWN_TEXT,
}
# Mappings that may be one Output as a whole.
_MAPPINGS = r"machine\.labels|env|secrets"
_ONE_KEY = "unknown"
_NOT_KNOWN = Secret(UNKNOWN_TEXT, is_encrypted=True)


@dataclass
class Awaited:
    # With each Output's value in its place, and a Secret for one that is secret or unknown.
    sections: Mapping[str, Any]
    # The resources that the Outputs come from.
    sources: list[pulumi.Resource] = field(default_factory=list)
    names: dict[Place, pulumi.Output[Any]] = field(default_factory=dict)

    @classmethod
    def of(cls, sections: Mapping[str, Any], **plain: object) -> "Awaited":
        """Returns once the values are there. Raises Refused for an Output that planning needs, or among `plain`."""
        late = {place: value for place, value in leaves(sections) if _is_late(value)}
        needed = [name_of(place) or "config" for place in late if not _may_be_late(place)]
        message = "This cannot be an Output, because the machine is planned and priced with it in every preview."
        needed += [key for key, value in plain.items() if _is_late(value)]
        raise_on_errors([Problem("error", "unsupported", key, message, "Give a plain value.") for key in needed])
        awaited, values = cls(sections), {}
        for number, (place, value) in enumerate(late.items()):
            values[place] = wait_for(awaited._value(place, pulumi.Output.from_input(value), number))
        awaited.sections = with_leaves(sections, values)
        return awaited

    async def _value(self, place: Place, output: pulumi.Output[Any], number: int) -> Any:
        value, is_known, sources = await output.future(), await output.is_known(), await output.resources()
        self.sources += sources
        if not _is_name(place):
            if not is_known:
                return {_ONE_KEY: _NOT_KNOWN} if re.fullmatch(_MAPPINGS, key_at(place)) else _NOT_KNOWN
            hidden = {at: Secret(scalar_text(one)) for at, one in leaves(value) if one is not None}
            return with_leaves(value, hidden) if await output.is_secret() else value
        if await output.is_secret():
            message = "This name cannot be kept secret, since the cloud repeats it in ids and Pulumi shows those."
            raise refuse("unsupported", name_of(place), message, "Pass it through pulumi.Output.unsecret.")
        self.names[place] = output
        # A preview may know the name of a resource that does not exist yet, and that no lookup would find.
        exist = [await one.id.is_known() for one in sources if isinstance(one, pulumi.CustomResource)]
        if is_known and all(exist):
            return value
        return _NAMES.get(key_at(place)) or f"{self._bucket_scheme()}://{UNKNOWN_TEXT}-{number}"

    def _bucket_scheme(self) -> str:
        cloud = next((value for at, value in leaves(self.sections) if key_at(at) == "machine.cloud"), "")
        return cloud_named(str(cloud).lower()).bucket_scheme or "s3"

    def spec(self, folder: Path) -> Spec:
        spec = parse_spec(self.sections, folder)
        given = spec.marked_secrets.items()
        spec = spec.with_secrets({key: Secret(one.text) if one.text == UNKNOWN_TEXT else one for key, one in given})
        require_decrypted(spec)
        return spec

    def without_secrets(self) -> Any:
        secret = (place for place, value in leaves(self.sections) if isinstance(value, Secret))
        return with_leaves(self.sections, {place: marker_of(place) for place in secret})

    def options(self, spec: Spec, plan: Plan) -> pulumi.ResourceOptions:
        """Returns options with which resources depend on the Outputs as they would had they been given them."""
        # Only through an input does the engine delete a VM before it replaces the subnet or account that the VM uses.
        found = plan.network.found_subnet
        texts = {
            "network.subnet": (found.id, found.network_id) if found else (),
            "machine.serviceaccount": (plan.vm.service_account,),
            "machine.instanceprofile": (plan.vm.instance_profile,),
        }
        buckets = [bucket.url.name for bucket in plan.vm.buckets.values()]
        written = dict(leaves(self.sections))
        origins: dict[str | None, pulumi.Output[Any]] = {}
        for place, output in self.names.items():
            own = texts.get(key_at(place), [name for name in buckets if name in str(written[place])])
            origins |= dict.fromkeys(own, output)

        def linked(text: str) -> Any:
            value = pulumi.UNKNOWN if UNKNOWN_TEXT in text else text
            if text in origins:
                return origins[text].apply(lambda _: value)
            return text if value is text else pulumi.Output.from_input(value)

        changes = [*secret_labels(spec), *([replacing(linked)] if self.names else [])]
        return pulumi.ResourceOptions(depends_on=self.sources, transformations=changes)


def _is_late(value: object) -> bool:
    return isinstance(value, pulumi.Output | Awaitable)


def _is_name(place: Place) -> bool:
    is_bucket = key_at(place[:1]) == "buckets" and len(place) > 1 and key_at(place[2:]) in ("", "url")
    return is_bucket or key_at(place) in _NAMES


def _may_be_late(place: Place) -> bool:
    return _is_name(place) or bool(kind_at(place) or re.fullmatch(_MAPPINGS, key_at(place)))
