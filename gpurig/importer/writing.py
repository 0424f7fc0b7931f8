"""Writes an imported draft as the text of a stack file."""

import math
import re
import textwrap
from typing import Any

import yaml

from gpurig.importer.draft import Draft
from gpurig.spec import Machine

_SECTIONS = ("machine", "disks", "network", "limits")
_SOFTWARE = ["  # gpurig:software:", "  #   frameworks: {pytorch: latest}", "  #   docker: true"]


def config_of(draft: Draft) -> dict[str, Any]:
    order = [f"machine.{field.alias}" for field in Machine.model_fields.values()]
    values = {"machine.cloud": draft.cloud, **draft.values}
    config = {key: value for key, value in values.items() if ":" in key}
    for section in _SECTIONS:
        keys = sorted((key for key in values if key.startswith(f"{section}.")), key=lambda k: (*order, k).index(k))
        config |= {f"gpurig:{section}": {key.partition(".")[2]: values[key] for key in keys}} if keys else {}
    return config


def stack_file(draft: Draft) -> str:
    lines = [f"# Save as stacks/Pulumi.{draft.name}.yaml, then run `gpurig plan {draft.name}`."]
    lines += _comment("Not carried over:", [f"{flag}: {reason}" for flag, reason in draft.not_carried.items()])
    lines += _comment("To check:", [str(problem) for problem in draft.problems])
    lines.append("config:")
    for key, section in config_of(draft).items():
        if isinstance(section, dict):
            lines += [f"  {key}:", *(f"    {name}: {_inline(value)}" for name, value in section.items())]
        else:
            lines.append(f"  {key}: {_inline(section)}")
    return "\n".join([*lines, *_SOFTWARE, ""])


def _comment(title: str, items: list[str]) -> list[str]:
    """Returns comment lines in printable ASCII, since YAML also ends a line at characters other than the newline."""
    wrapper = textwrap.TextWrapper(120, initial_indent="#   ", subsequent_indent="#     ", break_on_hyphens=False)
    return [f"# {title}"] * bool(items) + [wrapper.fill(re.sub("[^ -~]", "?", item)) for item in items]


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_inline(key)}: {_inline(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    if not isinstance(value, str):
        return str(value).lower()
    # Pulumi's YAML and PyYAML disagree on numbers and booleans, so only unambiguous text is left unquoted.
    is_plain = re.fullmatch(r"[A-Za-z/][\w./@-]+(:[0-9]+)?|[0-9]+[GT]B", value, re.ASCII)
    is_word = is_plain and yaml.safe_load(value) == value
    return value if is_word else yaml.safe_dump(value, default_style='"', width=math.inf).strip()
