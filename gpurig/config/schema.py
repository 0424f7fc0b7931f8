"""The JSON Schema of a stack file, made from the Spec so that the two cannot drift apart."""

from typing import Any

from gpurig import spec
from gpurig.catalog import catalog
from gpurig.clouds import REGISTRY
from gpurig.spec.base import Section


def stack_file_schema() -> dict[str, Any]:
    generated = _with_short_forms(spec.Spec.model_json_schema())
    definitions, sections = generated["$defs"], generated["properties"]
    del definitions["Rehearsal"], sections["rehearsal"]
    machine = definitions["Machine"]["properties"]
    machine["cloud"] = {"enum": list(REGISTRY), "type": "string"}
    machine["gpu"]["examples"] = [*catalog().gpus, "none"]
    machine["os"]["examples"] = [
        name for name, system in catalog().os.items() if not (system.successor or system.is_mac)
    ]
    for name, definition in definitions.items():
        if _sections()[name].shorthand:
            definition["type"] = ["object", "string", "number"]
        elif name in ("Docker", "Build", "Environment"):
            definition["type"] = ["object", "boolean", "null"]
    config = {
        "type": "object",
        "properties": {f"gpurig:{name}": section for name, section in sections.items()},
        "required": ["gpurig:machine"],
        # The providers' keys pass, and a misspelt one of ours does not.
        "propertyNames": {
            "anyOf": [{"enum": [f"gpurig:{name}" for name in sections]}, {"not": {"pattern": "^gpurig:"}}]
        },
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "gpurig stack file",
        "type": "object",
        "properties": {"config": config},
        "required": ["config"],
        "$defs": definitions,
    }


def _sections(base: type[Section] = Section) -> dict[str, type[Section]]:
    return {
        name: found
        for kind in base.__subclasses__()
        for name, found in {kind.__name__: kind, **_sections(kind)}.items()
    }


def _with_short_forms(node: Any) -> Any:
    """Allows one value where a list goes, and drops what only repeats a key's name or a whole section."""
    if isinstance(node, list):
        return [_with_short_forms(item) for item in node]
    if not isinstance(node, dict):
        return node
    kept = {
        key: _with_short_forms(value)
        for key, value in node.items()
        if key != "title" and not (key == "default" and isinstance(value, dict | None))
    }
    return kept | {"type": ["array", "string"]} if kept.get("type") == "array" else kept
