"""Converts a pasted `gcloud compute instances create` or `aws ec2 run-instances` to a stack file. Nothing is run."""

from dataclasses import dataclass

from gpurig.base.problems import Problem, refuse
from gpurig.importer import aws, gcloud
from gpurig.importer.draft import Draft
from gpurig.importer.fitting import fit
from gpurig.importer.paste import commands_in, decode, uncommented
from gpurig.importer.writing import stack_file


@dataclass(frozen=True)
class Imported:
    name: str
    text: str
    # For each dropped flag, why it is not in the stack file.
    not_carried: dict[str, str]
    problems: list[Problem]


def import_paste(data: bytes) -> Imported:
    draft = _read(decode(data))
    fit(draft)
    return Imported(draft.name, stack_file(draft), draft.not_carried, draft.problems)


def _read(text: str) -> Draft:
    # A `#` starts a comment. If that leaves no command, the `#` was root's prompt or the command is commented out.
    for version in (text, uncommented(text)):
        commands = commands_in(version)
        drafts: list[Draft | None] = [
            cloud.read([words for words in commands if words[0] == cloud.PROGRAM]) for cloud in (gcloud, aws)
        ]
        if all(drafts):
            message = "The text makes machines on both GCP and AWS."
            raise refuse("bad-file", "import", message, "Import one command at a time.")
        if draft := next(filter(None, drafts), None):
            return draft
    message = "The text has no `gcloud compute instances create` and no `aws ec2 run-instances`."
    fix = "Paste the whole command; Google's console has it under Equivalent code."
    raise refuse("bad-file", "import", message, fix)
