"""Replaces the markers of secret labels in resources' inputs with Pulumi secrets."""

import copy
from collections.abc import Mapping
from typing import Any

import pulumi

from gpurig.base.problems import refuse
from gpurig.base.secret import MARK
from gpurig.spec import Spec

# Where providers repeat a label or a tag under another name.
_REPEATED = ["tagsAll", "effectiveLabels", "pulumiLabels", "terraformLabels"]


def require_decrypted(spec: Spec) -> None:
    for marker, secret in spec.marked_secrets.items():
        if secret.is_encrypted:
            message = "This value is encrypted, and Pulumi decrypts only a stack's own config."
            path = marker.removeprefix(MARK).removesuffix("]")
            raise refuse("invalid-value", path, message, "Set it with `pulumi config set`.")


def fill_in_inputs(spec: Spec) -> None:
    used = spec.machine.labels.values()
    texts = {marker: secret.text for marker, secret in spec.marked_secrets.items() if marker in used}

    def fill_in(args: pulumi.ResourceTransformationArgs) -> pulumi.ResourceTransformationResult | None:
        if (props := _filled(args.props, texts)) is args.props:
            return None
        hidden = pulumi.ResourceOptions(additional_secret_outputs=_REPEATED)
        return pulumi.ResourceTransformationResult(props, args.opts.merge(hidden))

    if texts:
        pulumi.runtime.register_stack_transformation(fill_in)


def _filled(value: Any, texts: Mapping[str, str]) -> Any:
    """Returns the value with secrets in place of markers, or the very same object if it holds no marker."""
    if isinstance(value, str):
        return pulumi.Output.secret(texts[value]) if value in texts else value
    if isinstance(value, list | tuple):
        items = [_filled(item, texts) for item in value]
        return value if all(new is old for new, old in zip(items, value, strict=True)) else items
    if isinstance(value, Mapping):
        values = list(value.values())
        filled = _filled(values, texts)
        return value if filled is values else dict(zip(value, filled, strict=True))
    # The SDKs' argument classes.
    if type(value).__name__.endswith("Args") and (filled := _filled(vars(value), texts)) is not vars(value):
        value = copy.copy(value)
        vars(value).update(filled)
    return value
