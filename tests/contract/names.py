"""Between Pulumi's names and shapes and Terraform's, by the provider's own schema."""

import re
from functools import cache
from typing import NamedTuple

from contract import tools
from contract.tofu import Rejected, schema

PROVIDER_OF = {"aws": "aws", "gcp": "google"}


class Field(NamedTuple):
    name: str
    # Pulumi shows a list that holds one block at most as the block itself, and gives other lists a plural name.
    is_list: bool
    # None for text, numbers and maps, whose keys are the user's own.
    fields: dict | None
    is_input: bool = True
    # An attribute made of objects, unlike a block, must name each of their members.
    is_block: bool = False


def snake(name):
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name.replace("IAM", "Iam")).lower()


def camel(name):
    return re.sub(r"_(.)", lambda found: found[1].upper(), name)


def _plural(name):
    if re.search(r"[^aeiou]y$", name):
        return name[:-1] + "ies"
    return name + ("es" if name.endswith(("ss", "x", "ch", "sh")) else "" if name.endswith("s") else "s")


def _typed(name, kind, is_input=True):
    is_list = isinstance(kind, list) and kind[0] in ("list", "set")
    item = kind[1] if is_list else kind
    if isinstance(item, list) and item[0] == "object":
        return Field(name, is_list, _by_pulumi_name([_typed(*member) for member in item[1].items()]), is_input)
    return Field(name, is_list, None, is_input)


def _by_pulumi_name(fields):
    named = {camel(field.name): field for field in fields}
    return {_plural(key): field for key, field in named.items() if field.is_list} | named


def fields_of(block):
    """A block's fields by each name that Pulumi may give them: some lists, such as `ingress`, keep their own."""
    fields = [
        _typed(name, attribute.get("type"), bool(attribute.get("optional") or attribute.get("required")))
        for name, attribute in block.get("attributes", {}).items()
    ]
    for name, nested in block.get("block_types", {}).items():
        is_list = nested["nesting_mode"] != "single" and nested.get("max_items") != 1
        fields.append(Field(name, is_list, fields_of(nested["block"]), is_block=True))
    return _by_pulumi_name(fields)


@cache
def kind_of(token):
    """The Terraform type and the fields of a resource or function, such as `aws:ebs/volume:Volume`."""
    package, module, name = re.fullmatch(r"(\w+):(\w+)/\w+:(\w+)", token).groups()
    provider = PROVIDER_OF[package]
    known = schema(provider)["data_source_schemas" if name.startswith("get") else "resource_schemas"]
    name = snake(name.removeprefix("get"))
    # Terraform's name has the module, its beginning (`ec2` for `ec2transitgateway`) or nothing before the name.
    shape = re.compile(rf"{provider}_(?:(\w+)_)?{name}")
    found = [
        kind for kind in known if (at := shape.fullmatch(kind)) and module.startswith((at[1] or "").replace("_", ""))
    ]
    if not found:
        raise Rejected(f"{token} matches nothing in {provider} {tools.PROVIDERS[provider]}")
    kind = max(found, key=len)
    return kind, fields_of(known[kind]["block"])


def _input(fields, key, where):
    if key not in (fields or ()) or not fields[key].is_input:
        raise Rejected(f"{where}.{key} is no input in the schema of {tools.PROVIDERS}: it is wrong, or newer")
    return fields[key]


def _items(value):
    return value if isinstance(value, list) else [value]


def to_terraform(inputs, fields, where):
    converted = {}
    for key, value in inputs.items():
        field, inside = _input(fields, key, where), f"{where}.{key}"
        if field.fields is not None and value is not None:
            unset = {} if field.is_block else dict.fromkeys(member.name for member in field.fields.values())
            value = [unset | to_terraform(item, field.fields, inside) for item in _items(value)]
        elif field.is_list and isinstance(value, str):
            # A list of one text at most, which the schema's JSON does not tell from other lists.
            value = [value]
        converted[field.name] = value
    return converted


def path_to_terraform(path, fields, where):
    """An `ignoreChanges` path, such as `bootDisk.initializeParams.image`."""
    steps, converted = re.findall(r'\["(.*?)"\]|\[(\d+)\]|([^.\[]+)', path), ""
    for position, (quoted, index, key) in enumerate(steps):
        if index:
            converted += f"[{index}]"
        elif fields is None:
            converted += f'["{quoted or key}"]'
        else:
            field = _input(fields, quoted or key, where)
            is_entered = field.fields is not None and not field.is_list and position < len(steps) - 1
            converted, fields = f"{converted}.{field.name}{'[0]' if is_entered else ''}", field.fields
    return converted[1:]


def to_pulumi(attributes, fields):
    """What a data source read, as the answer of a function."""
    # Of a list's two names, the plural comes first.
    names = {field.name: key for key, field in reversed(fields.items())}
    converted = {}
    for name, value in attributes.items():
        field = fields[names[name]]
        if field.fields is not None and value is not None:
            items = [to_pulumi(item, field.fields) for item in _items(value)]
            value = items if field.is_list else next(iter(items), None)
        converted[names[name]] = value
    return converted
