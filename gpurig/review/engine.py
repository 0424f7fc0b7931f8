"""Reads `pulumi preview --json`, and finds where it differs from the review. Never shows a resource's values."""

import json
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gpurig.base.names import StackName, resource_name
from gpurig.base.problems import Code, Refused, refuse
from gpurig.plan.gke import CLUSTER
from gpurig.review.compare import Review
from gpurig.state.nodes import is_step, split_name

MAX_BYTES = 100_000_000
# Pulumi's placeholder for a value that is not known until `up`.
_UNKNOWN = "04da6b54-80e4-46f7-96ec-b56ff0331ba9"
_OPERATIONS = {
    **dict.fromkeys(("replace", "create-replacement", "delete-replaced", "import-replacement"), "replace"),
    **{name: name for name in ("create", "update", "delete", "import")},
}
_MACHINES = ("vm", "guest", "installation")
_CREDENTIAL = re.compile(
    r"(?<=://)[^/\s]*(?=@)|(?:(?:password|passphrase|secret|token|key|signature|credential)s?\W?[=:]|bearer )\s*\S+",
    re.IGNORECASE,
)


class Operation(NamedTuple):
    op: str
    # The resource's name, without the stack's prefix.
    name: str
    kind: str
    # The names of the properties that cause the operation.
    reasons: tuple[str, ...]
    # A trigger is not known yet, so `up` may find that the step need not run.
    uncertain: bool
    # For a worker's resource: the worker's rank, or its host's digest.
    node: str = ""


@dataclass
class Preview:
    stack: str | None = None
    operations: list[Operation] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    disagreements: list[str] = field(default_factory=list)

    def ops(self, kind: str, *ops: str) -> list[Operation]:
        """Returns the matching operations. Of a worker's, only replacements count, since resizing causes the others."""
        found = (one for one in self.operations if one.kind == kind and one.op in ops)
        return [one for one in found if not one.node or (one.op == "replace" and kind != "step")]

    @property
    def replaces_machine(self) -> bool:
        return bool(self.ops("machine", "replace", "delete"))

    @property
    def drops_data(self) -> bool:
        return bool(self.ops("data disk", "replace", "delete"))


def read_preview(data: bytes, where: str) -> Preview:
    """Parses a preview as a shell saves it: in any JSON encoding, and with Pulumi's other output around the object."""
    if len(data) > MAX_BYTES:
        raise _no_preview("too-large", where, "The file is over 100 MB.")
    text = data.decode(json.detect_encoding(data), "replace")
    outside = re.findall(r"^error: *(.*)", text, re.MULTILINE)
    if not (start := re.search(r"^[ \t]*\{", text, re.MULTILINE)):
        if text.strip() and not outside:
            raise _no_preview("bad-file", where, "The file holds no JSON object.")
        return Preview(errors=[_first_line(line) for line in outside] or ["Pulumi wrote nothing; see its own output."])
    try:
        document, _ = json.JSONDecoder().raw_decode(text, start.end() - 1)
        if not {"steps", "diagnostics", "changeSummary"} & document.keys():
            raise _no_preview("bad-file", where, "This JSON is not a preview.")
        return _preview(document, outside)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise _no_preview("bad-file", where, "The JSON is cut short, or is not a preview.") from None


def _no_preview(code: Code, where: str, message: str) -> Refused:
    return refuse(code, where, message, "Save it with `pulumi preview --json >FILE`.")


def _preview(document: dict[str, Any], outside: list[str]) -> Preview:
    preview, operations = Preview(), {}
    for step in document.get("steps") or []:
        stack, project, types, name = step["urn"].removeprefix("urn:pulumi:").split("::", 3)
        preview.stack = stack
        state = step.get("newState") or step.get("oldState") or {}
        if step["op"] not in _OPERATIONS or not state.get("custom", True) or types.startswith("pulumi:pulumi:Stack"):
            continue
        node, short = split_name(resource_name(StackName(stack, project)), name)
        kind = _kind(types.split("$"), short)
        reasons = tuple(map(str, step.get("replaceReasons") or step.get("diffReasons") or ()))
        uncertain = _UNKNOWN in str((state.get("inputs") or {}).get("triggers"))
        # A replacement may be listed as up to three steps, and not each of them has the reasons.
        if reasons or step["urn"] not in operations:
            operations[step["urn"]] = Operation(_OPERATIONS[step["op"]], short, kind, reasons, uncertain, node)
    preview.operations = list(operations.values())
    errors = [one["message"] for one in document.get("diagnostics") or [] if one.get("severity") == "error"]
    preview.errors = list(dict.fromkeys(map(_first_line, [*errors, *outside])))
    if not preview.errors and "changeSummary" not in document:
        preview.errors = ["The preview did not finish."]
    return preview


def _kind(types: list[str], name: str) -> str:
    if is_step(types, name):
        return "step"
    if name in _MACHINES or types[-1] == CLUSTER:
        return "machine"
    return "data disk" if name == "data" else types[-1].rpartition(":")[2]


def _first_line(message: str) -> str:
    """Returns the first line, masked. Pulumi masks the config's secrets, but not quoted inputs or generated keys."""
    line = re.split(r"[\r\n{]|-----BEGIN", message.strip().removeprefix("error:").strip())[0]
    line = re.sub(r"[\w+/=-]{20,}", _hide_if_random, _CREDENTIAL.sub("[hidden]", line[:1000]))
    return line.strip() or "An error; see Pulumi's own output."


def _hide_if_random(found: re.Match[str]) -> str:
    """Hides a word that looks random, but keeps variable names, error codes and resource paths."""
    is_random = re.search("[0-9]", found[0]) and re.search("[A-Z]|[a-z0-9]{20}", found[0])
    return "[hidden]" if is_random else found[0]


def disagreements(review: Review, preview: Preview) -> list[str]:
    found = []
    if preview.stack not in (None, review.stack):
        found.append(f"This preview is of the stack `{preview.stack}`.")
    if review.status == "refused" and not preview.errors:
        found.append("Pulumi accepts what this report refuses, so the base is not what is deployed.")
    if review.status not in ("changed", "unchanged", "new"):
        return found
    expected, creates = review.machine.effect, bool(preview.ops("machine", "create"))
    if creates and not preview.replaces_machine:
        return found + ([] if expected == "create" else ["Pulumi creates the machine: it is not deployed."])
    if preview.replaces_machine and expected != "replace":
        found.append("Pulumi replaces the machine, which this report does not expect.")
    removed = [one for one in preview.operations if one.node and (one.kind, one.op) == ("machine", "delete")]
    if len(removed) > len(review.nodes.removed if review.nodes else ()) and expected != "replace":
        found.append(f"Pulumi removes {len(removed)} of the nodes, more than this report expects.")
    if preview.drops_data and not review.data.at_risk:
        found.append("Pulumi replaces or drops the data disk, which this report does not expect.")
    ours = {step.name for step in review.steps if step.action != "leaves"}
    theirs = {one.name: one for one in preview.ops("step", "create", "replace", "update")}
    extra = [name for name, one in theirs.items() if name not in ours and not one.uncertain]
    if extra:
        found.append(f"Pulumi also runs {', '.join(f'`{name}`' for name in extra)}.")
    # A failed preview lists only what it reached.
    if preview.errors:
        return found
    if expected in ("replace", "create") and not preview.replaces_machine:
        found.append("Pulumi keeps the existing machine.")
    if missing := [f"`{step.name}`" for step in review.steps if step.name in ours and step.name not in theirs]:
        found.append(f"Pulumi does not run {', '.join(missing)}.")
    if review.status == "unchanged" and preview.operations and not found:
        found.append("Pulumi has changes, and this report has none.")
    return found
