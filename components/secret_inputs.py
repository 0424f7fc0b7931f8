"""Puts Outputs into resources' inputs, in place of the texts that stand for secret and unknown values in a Plan."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pulumi

from gpurig.base.problems import refuse
from gpurig.base.secret import MARK, Secret
from gpurig.spec import Spec

# Stands for a value that a preview cannot know.
UNKNOWN_TEXT = "not-known-in-preview"
# Where providers repeat a label or a tag under another name.
_REPEATED = ["tagsAll", "effectiveLabels", "pulumiLabels", "terraformLabels"]


def require_decrypted(spec: Spec) -> None:
    for marker, secret in spec.marked_secrets.items():
        if secret.is_encrypted:
            message = "This value is encrypted, and Pulumi decrypts only a stack's own config."
            path = marker.removeprefix(MARK).removesuffix("]")
            raise refuse("invalid-value", path, message, "Set it with `pulumi config set`.")


def as_output(secret: Secret) -> pulumi.Output[Any]:
    return pulumi.Output.secret(pulumi.UNKNOWN if secret.text == UNKNOWN_TEXT else secret.text)


def secret_labels(spec: Spec) -> list[pulumi.ResourceTransformation]:
    used = {marker: secret for marker, secret in spec.marked_secrets.items() if marker in spec.machine.labels.values()}
    return [replacing(lambda text: as_output(used[text]) if text in used else text, _REPEATED)] if used else []


def replacing(change: Callable[[str], Any], hidden: Sequence[str] = ()) -> pulumi.ResourceTransformation:
    """Returns a transformation that changes each text. The `hidden` outputs of a changed resource become secret."""

    def transform(args: pulumi.ResourceTransformationArgs) -> pulumi.ResourceTransformationResult | None:
        if (props := _filled(args.props, change)) is args.props:
            return None
        options = pulumi.ResourceOptions(additional_secret_outputs=list(hidden))
        return pulumi.ResourceTransformationResult(props, args.opts.merge(options))

    return transform


def _filled(value: Any, change: Callable[[str], Any]) -> Any:
    """Returns the value with its texts changed, or the very same object if none changes."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list | tuple):
        items = [_filled(item, change) for item in value]
        return value if all(new is old for new, old in zip(items, value, strict=True)) else items
    if isinstance(value, Mapping):
        values = list(value.values())
        filled = _filled(values, change)
        return value if filled is values else dict(zip(value, filled, strict=True))
    # The SDKs' argument classes.
    if type(value).__name__.endswith("Args") and (filled := _filled(vars(value), change)) is not vars(value):
        value = copy.copy(value)
        vars(value).update(filled)
    return value
