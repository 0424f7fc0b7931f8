"""Walks both sides together, a level at a time, and decides what is copied and what may be deleted."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gpurig.machine.sync.ignore import Parts, Rules, is_ignored, parse_file
from gpurig.machine.sync.private import ENVIRONMENT_PARTS, is_environment, is_private

# Merging two copies of .git would corrupt the repository, and only root can read lost+found.
NEVER_COPIED = (".git", "lost+found")


@dataclass
class Listing:
    # Whether each name is a folder. A symlink to a folder does not count.
    entries: dict[str, bool] = field(default_factory=dict)
    gitignore: bytes = b""
    # The files that contain a private key. Only local files are checked.
    keys: set[str] = field(default_factory=set)


# Lists several folders at once, since each call to a machine is a round trip.
Lister = Callable[[Sequence[Parts]], list[Listing]]


class Repository(NamedTuple):
    """What git knows about the local folder besides the .gitignore files in it."""

    # The folder's path within the repository.
    prefix: Parts = ()
    rules: Rules = ()
    # Files that are committed although a rule ignores them, and their folders.
    tracked: frozenset[Parts] = frozenset()


@dataclass
class Choice:
    copy: list[Parts] = field(default_factory=list)
    ignored: list[Parts] = field(default_factory=list)
    # Credentials and environments that the user did not ask for.
    private: list[Parts] = field(default_factory=list)
    # Paths that only the destination has and no rule ignores. Such a folder may still hold files that must stay.
    extra: list[Parts] = field(default_factory=list)
    folders: set[Parts] = field(default_factory=set)
    # A file on one side and a folder on the other.
    clashes: list[Parts] = field(default_factory=list)


class _Visit(NamedTuple):
    path: Parts
    source_rules: Rules
    destination_rules: Rules
    in_source: bool = True
    in_destination: bool = True
    # An ignored folder is entered only for a tracked file, or under --no-ignore.
    is_ignored: bool = False
    is_named: bool = False


@dataclass(frozen=True)
class Walk:
    source: Lister
    destination: Lister
    repository: Repository
    pull: bool = False
    delete: bool = False
    copy_ignored: bool = False
    # The --include patterns. A match is copied with all its contents.
    included: Rules = ()
    # The source folder's own path, which also counts as named by the user.
    top: Parts = ()

    def choose(self) -> Choice:
        choice, level = Choice(), [_Visit((), self.repository.rules, self.repository.rules)]
        while level:
            here = _listed(self.source, [visit.path for visit in level if visit.in_source])
            there = _listed(self.destination, [visit.path for visit in level if visit.in_destination])
            visits, level = level, []
            for visit in visits:
                level += self._visit(visit, here.get(visit.path, Listing()), there.get(visit.path, Listing()), choice)
        return choice

    def _visit(self, visit: _Visit, source: Listing, destination: Listing, choice: Choice) -> list[_Visit]:
        depth, deeper = len(self.repository.prefix) + len(visit.path), []
        file = "/".join((*visit.path, ".gitignore"))
        names = (f"{file} on the machine", file) if self.pull else (file, f"{file} on the machine")
        # A plain push needs none of the destination's rules, and must be able to replace a broken .gitignore there.
        theirs = destination.gitignore if self.pull or self.delete else b""
        visit = visit._replace(
            source_rules=visit.source_rules + parse_file(source.gitignore, depth, names[0]),
            destination_rules=visit.destination_rules + parse_file(theirs, depth, names[1]),
        )
        is_an_environment = is_environment((source if visit.in_source else destination).entries)
        if not visit.path:
            visit = visit._replace(is_named=bool(self.top) and is_private(self.top, is_folder=True))
        elif is_an_environment and not visit.is_named:
            # An environment is recognised only by its contents, so undo the parent folder's choice.
            (choice.copy if visit.in_source else choice.extra).remove(visit.path)
            choice.private += [visit.path] if visit.in_source else []
            return []
        both = (visit.source_rules, visit.destination_rules)
        for name in sorted((source.entries.keys() | destination.entries.keys()).difference(NEVER_COPIED)):
            path, is_folder, was_folder = (*visit.path, name), source.entries.get(name), destination.entries.get(name)
            kind, keys = (bool(was_folder), destination.keys) if is_folder is None else (is_folder, source.keys)
            is_named = visit.is_named or is_ignored(self.included, path, kind)
            is_named |= is_an_environment and name in ENVIRONMENT_PARTS
            if not is_named and (name in keys or is_private((*self.top, *path), kind)):
                choice.private += [] if is_folder is None else [path]
            elif is_folder is not None:
                # In a push, a stale .gitignore on the machine must not hold anything back.
                ignored = not is_named and self._ignored(visit, both if self.pull else both[:1], path, is_folder)
                if ignored and not self.copy_ignored and path not in self.repository.tracked:
                    choice.ignored.append(path)
                elif was_folder not in (None, is_folder):
                    choice.clashes.append(path)
                else:
                    choice.copy.append(path)
                    if is_folder:
                        choice.folders.add(path)
                        within = visit._replace(path=path, in_destination=bool(was_folder))
                        deeper.append(within._replace(is_ignored=ignored, is_named=is_named))
            elif self.delete and not self._ignored(visit, both, path, bool(was_folder)):
                choice.extra.append(path)
                if was_folder:
                    choice.folders.add(path)
                    deeper.append(visit._replace(path=path, in_source=False, is_named=is_named))
        return deeper

    def _ignored(self, visit: _Visit, sides: Sequence[Rules], path: Parts, is_folder: bool) -> bool:
        whole = (*self.repository.prefix, *path)
        return visit.is_ignored or any(is_ignored(rules, whole, is_folder) for rules in sides)


def _listed(lister: Lister, folders: list[Parts]) -> dict[Parts, Listing]:
    return dict(zip(folders, lister(folders), strict=True)) if folders else {}
