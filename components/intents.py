"""Records in the state what is about to be created. A provider that gives up on a create leaves no trace there."""

import hashlib
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pulumi

from gpurig.clouds.aws import resources as aws
from gpurig.clouds.gcp.identity import account_resource_id
from gpurig.clouds.gcp.resources import ACCOUNT, MARKED, gcp_id, gcp_setting, mark_text
from gpurig.plan.program_inputs import INTENTS_OUTPUT

from .providers import cloud_config


class Intents:
    """A role, and each GCP resource, also gets a description that is unique to its deployment, whatever its name."""

    def __init__(self, seed: pulumi.Input[str], owner: str | None = None) -> None:
        """`seed` is the same in each run of one deployment."""
        mark = pulumi.Output.from_input(seed).apply(
            lambda text: mark_text(hashlib.sha256(text.encode()).hexdigest(), owner)
        )
        # Drops the dependency, which would keep `--target` from updating a firewall by itself.
        self._mark: pulumi.Output[Any] = pulumi.Output.from_input(mark.future())
        self._noted: list[dict[str, Any]] = []

    @property
    def outputs(self) -> dict[str, Any]:
        """Returns the records. None waits for a cloud, so they are stored while the creates are under way."""
        return {INTENTS_OUTPUT: self._noted} if self._noted else {}

    def note(self, args: pulumi.ResourceTransformationArgs) -> pulumi.ResourceTransformationResult | None:
        kind, props, opts = args.type_, dict(args.props), args.opts
        # The program finds a data disk by itself, and a description would force a replacement when it is reimported.
        if kind.endswith((":Disk", ":Volume")) and opts.retain_on_delete:
            return None
        if kind in aws.FOUND_BY_TAG:
            self._add(args, inputs={key: props[key] for key in ("region", "tags")})
        elif kind == aws.PROFILE:
            self._add(args, id=props["name"])
        elif marked_id := _id_if_marked(kind, props):
            own: Any = props.get("description")
            props["description"] = self._mark.apply(lambda mark: mark and " ".join(filter(None, (own, mark))))
            self._add(args, id=marked_id, mark=self._mark, retained=bool(opts.retain_on_delete))
            # A new description would replace most types of resource.
            unchanging = opts.merge(pulumi.ResourceOptions(ignore_changes=["description"]))
            return pulumi.ResourceTransformationResult(props, unchanging)
        return None

    def _add(self, args: pulumi.ResourceTransformationArgs, **how_to_find: Any) -> None:
        parent = args.opts.parent
        urn = pulumi.create_urn(args.name, args.type_, parent)
        self._noted.append({"urn": urn, "type": args.type_, "parent": parent and parent.urn, **how_to_find})


def _id_if_marked(kind: str, props: dict[str, Any]) -> str | None:
    """Returns the id that a resource will have, if its type is one whose description proves who made it."""
    if kind == aws.ROLE:
        return str(props["name"])
    if kind in (*MARKED, ACCOUNT) and (project := gcp_setting("project", cloud_config().get("gcp:project"))):
        return account_resource_id(props["account_id"], project) if kind == ACCOUNT else gcp_id(kind, project, props)
    return None


@contextmanager
def recording_intents() -> Iterator[None]:
    """Records the intent to create each resource that a small program declares within the block."""
    intents = Intents(secrets.token_hex())
    pulumi.runtime.register_stack_transformation(intents.note)
    yield
    pulumi.ComponentResource("gpurig:index:Intents", "intents").register_outputs(intents.outputs)
