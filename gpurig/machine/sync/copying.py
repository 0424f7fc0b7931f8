"""Copies and deletes what was chosen, except where that would lose an edit made at the destination."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from gpurig.machine.sync.local import LocalFolder
from gpurig.machine.sync.record import Record, Synced
from gpurig.machine.sync.remote import RemoteFolder
from gpurig.machine.sync.rsync import Transfer
from gpurig.machine.sync.verdict import Verdict, is_same, verdict


@dataclass
class Copying:
    source: LocalFolder | RemoteFolder
    destination: LocalFolder | RemoteFolder
    rsync: Transfer
    record: Record
    dry_run: bool
    overwrite: bool
    # Whether the destination folder did not exist.
    is_new: bool
    verdicts: dict[str, Verdict] = field(default_factory=dict)

    def deletable(self, names: Sequence[str]) -> list[str]:
        """Returns those of `names` that may be deleted: with `overwrite` all, else those unchanged since a sync."""
        if self.overwrite:
            return list(names)
        found = self.destination.contents([name for name in names if self.record.get(name).content])
        return [name for name in names if is_same(found.get(name), self.record.get(name).content)]

    def having(self, *wanted: Verdict) -> list[str]:
        return sorted(name for name, found in self.verdicts.items() if found in wanted)

    def copy(self, files: Sequence[str], folders: Sequence[str]) -> Iterator[str]:
        """Yields each file as it is copied."""
        if self.is_new and self.dry_run:
            yield from files
            return
        stamps = LocalFolder(self.rsync.local).stamps(files)
        if not self.is_new:
            # rsync takes ten times as long to find that a listed file needs nothing.
            here, there = (side.attributes([*files, *folders]) for side in (self.source, self.destination))
            alike = {name for name, _ in here.items() & there.items()}
            files = [name for name in files if name not in alike or stamps.get(name, "") != self.record.get(name).stamp]
            folders = [name for name in folders if name not in alike]
        synced = self._compare(files, stamps)
        self._record({name: synced[name] for name in self.having("same")})
        replaced, fresh = self.having("replace"), set(self.having("new", "replace"))
        others = set(files).difference(self.having("replace", "theirs", "conflict"))
        # Replace files right after comparing them. The second pass may take hours, so it skips files that are edited
        # meanwhile. It includes the unchanged files, to update their modes and times.
        for names, replace in ((replaced, True), (sorted([*others, *folders]), False)):
            copied = {}
            transferred = self.rsync.carry(names, self.dry_run, "always" if replace else "older")
            for name in filter(fresh.__contains__, transferred):
                # A pull has just changed the local stamp.
                copied[name] = Synced(synced[name].content) if self.rsync.pull else synced[name]
                yield name
            self._record(copied)

    def _compare(self, files: Sequence[str], stamps: dict[str, str]) -> dict[str, Synced]:
        """Sets the verdict of each file that may have changed. Returns what to record once the destination has it."""
        differing = set(files if self.is_new else self.rsync.carry(files, dry_run=True, replacing="different"))
        names = [name for name in files if name in differing or stamps.get(name, "") != self.record.get(name).stamp]
        source = self.source.contents(names)
        destination = {} if self.is_new else self.destination.contents(names)
        for name in filter(source.__contains__, names):
            found = verdict(source[name], destination.get(name), self.record.get(name).content)
            self.verdicts[name] = "replace" if self.overwrite and found in ("theirs", "conflict") else found
        return {name: Synced(content, stamps.get(name)) for name, content in source.items()}

    def _record(self, synced: dict[str, Synced]) -> None:
        if not self.dry_run:
            self.record.update(synced)
