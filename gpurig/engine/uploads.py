"""Waits for a machine's uploads to its buckets, before `stop`, `down` and an `up` that withdraws access."""

import json
import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from gpurig.base.problems import Problem, refuse
from gpurig.engine.calls import Say
from gpurig.machine.spending import ledger_path
from gpurig.planner.installers.buckets import COMMAND
from gpurig.remote.ssh import UNREACHABLE, Connection, last_error_line
from gpurig.spec.buckets import Bucket, BucketUrl
from gpurig.state import Node, State
from gpurig.state.nodes import in_parallel
from gpurig.state.target import Target

DISCARD_VARIABLE = "GPURIG_DISCARD_UPLOADS"
UPLOADS_PATH = "buckets"


@dataclass
class Uploads:
    """The uploads of the nodes that have a writable bucket."""

    target: Target
    state: State
    # The ranks of the nodes that run.
    running: Collection[int]
    say: Say
    # The nodes that have not said that their uploads are done.
    _unsure: list[Node] = field(init=False)

    def __post_init__(self) -> None:
        self._unsure = [node for node in self.state.nodes if _writable_on(node)]
        if not self._unsure and self.state.named(f"{self.state.nodes[0].name}-verify"):
            # The buckets have left the stack, and `up` has said what became of their files.
            self._note([])

    def before_stop(self) -> list[Problem]:
        """Waits for the uploads, and returns a warning if some are left. They never keep a billed machine running."""
        fix = "They stay in the machine's cache, and the upload resumes at its next start."
        return [Problem("warning", "unfinished", UPLOADS_PATH, failure, fix) for failure in self._flush("flush")]

    def before_update(self, wanted: Iterable[Bucket]) -> None:
        """Waits for the uploads if a bucket stops being writable, since its grant can end before the step unmounts it.

        The step reports the files that are left.
        """
        writable = {bucket.url for bucket in wanted if bucket.writable}
        if any(_writable_on(node) - writable for node in self._unsure):
            self._flush("flush")

    def announce_down(self, deletes_cache: bool) -> None:
        """Says what cannot be checked, before the user is asked. Raises Refused if files are known to be lost."""
        is_stopped = any(node.rank not in self.running for node in self._unsure)
        if not deletes_cache or (self._unsure and not is_stopped):
            return
        if noted := self._noted():
            command = f"gpurig start {self.target.arguments}" if self._unsure else self.target.up_command
            self._refuse_loss(noted, f"Run `{command}`, so that the upload resumes")
        elif is_stopped:
            self.say(
                "The machine is stopped, so its uploads cannot be checked. It waits for them when it powers off, "
                "but any that failed or were cut short by a preemption are deleted with its cache."
            )

    def before_down(self, deletes_cache: bool) -> list[Problem]:
        """Waits for the uploads, and returns warnings. Raises Refused if `down` would delete files that are left."""
        failures = self._flush("finish" if deletes_cache else "flush") or self._noted()
        if not failures:
            lost = "The machine could not be asked about its uploads, so any that were unfinished are lost."
            is_unchecked = deletes_cache and any(node.rank in self.running for node in self._unsure)
            return [Problem("warning", "not-checked", UPLOADS_PATH, lost)] if is_unchecked else []
        if deletes_cache:
            self._refuse_loss(failures, "Correct that, or copy the files out of the mount, and run this again")
            self._note([])
            return [
                Problem("warning", "data-loss", UPLOADS_PATH, failure, "They were discarded.") for failure in failures
            ]
        fix = "They stay on the data disk, and the upload resumes after the next `up`."
        return [Problem("warning", "unfinished", UPLOADS_PATH, failure, fix) for failure in failures]

    def _refuse_loss(self, failures: list[str], remedy: str) -> None:
        if os.environ.get(DISCARD_VARIABLE) != "1":
            message = f"{' '.join(failures)} This would delete the only copies, so nothing was deleted."
            raise refuse("data-loss", UPLOADS_PATH, message, f"{remedy}; or set {DISCARD_VARIABLE}=1 to give them up.")

    def _flush(self, action: str) -> list[str]:
        """Returns what each node that cannot finish says about it. The action `finish` also counts open files."""
        if not (nodes := [node for node in self._unsure if node.rank in self.running]):
            return []
        self.say("Waiting for the uploads to the buckets.")
        replies = in_parallel(lambda node: _failure_on(node, action), nodes)
        answers = dict(zip((node.rank for node in nodes), replies, strict=True))
        self._unsure = [node for node in self._unsure if answers.get(node.rank) != ""]
        is_cluster = len(self.state.nodes) > 1
        failures = [f"node {rank}: {said}" if is_cluster else said for rank, said in answers.items() if said]
        if failures or not self._unsure:
            self._note(failures)
        if not self._unsure:
            self.say("Every closed file is in its bucket.")
        return failures

    @property
    def _note_file(self) -> Path:
        """Returns the file that keeps the last failures, since a stopped machine cannot be asked."""
        return ledger_path(self.target).with_suffix(".uploads")

    def _noted(self) -> list[str]:
        return self._note_file.read_text(encoding="utf-8").splitlines() if self._note_file.exists() else []

    def _note(self, failures: list[str]) -> None:
        with suppress(OSError):
            self._note_file.unlink(missing_ok=True)
            if failures:
                self._note_file.parent.mkdir(parents=True, exist_ok=True)
                self._note_file.write_text("\n".join(failures), encoding="utf-8")


def _writable_on(node: Node) -> set[BucketUrl]:
    # This includes a step whose rerun has failed, since its mounts are still there.
    lists = (job.get("parameters", {}).get("MOUNTS", "[]") for job in node.state.jobs.values())
    mounts = (mount for text in lists for mount in json.loads(text) if mount["writable"])
    return {BucketUrl(mount["scheme"], mount["name"], mount["prefix"]) for mount in mounts}


def _failure_on(node: Node, action: str) -> str | None:
    """Returns why the node's uploads cannot finish, nothing if they have, or None if it cannot be reached."""
    if (access := node.state.access) is None:
        return None
    done = Connection(access).run(f"[ ! -e {COMMAND} ] || {COMMAND} {action}")
    if done.returncode == UNREACHABLE:
        return None
    return f"{last_error_line(done).replace(f'{UPLOADS_PATH}./', '/')}." if done.returncode else ""
