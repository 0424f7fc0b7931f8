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
    machine["gpu"]["examples"] = [*catalog().gpus, "24GB+", ["L4", "A10G"], "none"]
    systems = catalog().os.items()
    machine["os"]["examples"] = [name for name, system in systems if not (system.successor or system.is_mac)]
    for name, definition in definitions.items():
        if _sections()[name].shorthand:
            definition["type"] = ["object", "string", "number"]
        elif name in ("Docker", "Build", "Environment"):
            definition["type"] = ["object", "boolean", "null"]
    properties = {f"gpurig:{name}": section for name, section in sections.items()}
    # This allows the providers' keys, but not a misspelt gpurig key.
    names = {"anyOf": [{"enum": list(properties)}, {"not": {"pattern": "^gpurig:"}}]}
    config = {"type": "object", "properties": properties, "required": ["gpurig:machine"], "propertyNames": names}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "gpurig stack file",
        "type": "object",
        "properties": {"config": config},
        "required": ["config"],
        "$defs": definitions,
    }


def _sections(base: type[Section] = Section) -> dict[str, type[Section]]:
    sections: dict[str, type[Section]] = {}
    for kind in base.__subclasses__():
        sections |= {kind.__name__: kind, **_sections(kind)}
    return sections


def _with_short_forms(node: Any) -> Any:
    """Returns the schema with a string allowed for any list, and without titles and defaults of whole sections."""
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
