"""A declared resource, with plain values."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

# Stands for a value that a preview does not know yet.
UNKNOWN = "[unknown]"
# These mark special values in Pulumi's protocol.
_UNKNOWN_MARK = "04da6b54-80e4-46f7-96ec-b56ff0331ba9"
_KIND, _SECRET = "4dabf18193072939515e22adb298388d", "1b47061264138c4ac30d75fd1eb44270"


@dataclass(frozen=True)
class Resource:
    type: str
    name: str
    # Under the provider's names, such as `machineType`. Secrets are revealed.
    inputs: dict[str, Any] = field(repr=False)
    # The inputs that hold a secret.
    secret_inputs: frozenset[str] = field(repr=False)
    # What a component registers as its outputs.
    outputs: dict[str, Any] = field(repr=False)
    # The keys in `Run.resources` of those that it waits for.
    depends_on: frozenset[str] = field(repr=False)
    retain_on_delete: bool = field(repr=False)
    protect: bool = field(repr=False)
    delete_before_replace: bool = field(repr=False)
    # The id of the existing resource that it adopts.
    import_id: str | None = field(repr=False)
    ignore_changes: list[str] = field(repr=False)
    replace_on_changes: list[str] = field(repr=False)
    urn: str = field(repr=False)
    # Pulumi's RegisterResourceRequest as JSON, for any other option; with `outputs` for a component.
    request: dict[str, Any] = field(repr=False)


def resource_of(urn: str, request: dict[str, Any], keys: Mapping[str, str]) -> Resource:
    """`keys` has each custom resource's key, by its URN."""
    return Resource(
        type=request["type"],
        name=request["name"],
        inputs=plain(request.get("object", {})),
        secret_inputs=secret_keys(request.get("object", {})),
        outputs=plain(request.get("outputs", {})),
        depends_on=frozenset(keys[other] for other in request.get("dependencies", ()) if other in keys),
        retain_on_delete=request.get("retainOnDelete", False),
        protect=request.get("protect", False),
        delete_before_replace=request.get("deleteBeforeReplace", False),
        import_id=request.get("importId"),
        ignore_changes=request.get("ignoreChanges", []),
        replace_on_changes=request.get("replaceOnChanges", []),
        urn=urn,
        request=request,
    )


def plain(value: Any) -> Any:
    """Returns the value without the wrappers of secrets, and with the whole numbers that the protocol made floats."""
    if isinstance(value, Mapping):
        return plain(value.get("value")) if value.get(_KIND) == _SECRET else {k: plain(v) for k, v in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return UNKNOWN if value == _UNKNOWN_MARK else value


def secret_keys(values: Mapping[str, Any]) -> frozenset[str]:
    return frozenset(key for key, value in values.items() if _holds_secret(value))


def _holds_secret(value: Any) -> bool:
    if isinstance(value, Mapping):
        return value.get(_KIND) == _SECRET or any(map(_holds_secret, value.values()))
    return isinstance(value, list) and any(map(_holds_secret, value))
