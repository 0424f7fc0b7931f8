"""Finds thousands of phrases in one pass over a log, in time that grows only with its length.

A phrase is written as the tool prints it; only its letters and digits count. `{a|b}` is either, `#` skips up to 6
of them (a number), `*` up to 50 and `**` up to 400. A phrase that ends in `$` must end a line or a column, and
is compared exactly.
"""

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import product

from gpurig.doctor.text import Window, squash

_GAPS = {"#": 6, "*": 50, "**": 400}
# The text is sampled as 8-byte words at every fourth byte, so a run of 11 letters always covers one.
_WORD, _STRIDE = 8, 4
INDEXED_LENGTH = _WORD + _STRIDE - 1
# The most letters that a wording can span.
REACH = 1000

Span = tuple[int, int]


@dataclass(frozen=True)
class Sighting:
    # The window's number, and the offset within that window.
    place: tuple[int, int]
    line: str


@dataclass(frozen=True)
class Wording:
    """A phrase with one choice made for each of its `{a|b}` alternatives."""

    phrase: str
    runs: tuple[bytes, ...]
    gaps: tuple[int, ...]

    @property
    def anchor(self) -> bytes:
        """Returns the run to search for first. A run that is too short to index is searched for in every window."""
        longest = max(self.runs, key=len)
        return longest if len(longest) >= INDEXED_LENGTH else self.runs[0]

    def find(self, letters: bytes) -> Span | None:
        """Returns the span of the first match. No run's position moves back, so near misses cannot make this slow."""
        places, index = [0] * len(self.runs), 0
        while index < len(self.runs):
            earliest = places[index - 1] + len(self.runs[index - 1]) if index else 0
            places[index] = letters.find(self.runs[index], max(places[index], earliest))
            if places[index] < 0:
                return None
            if index and (excess := places[index] - earliest - self.gaps[index - 1]) > 0:
                index -= 1
                places[index] += excess
            else:
                index += 1
        return places[0], places[-1] + len(self.runs[-1])


def wordings(phrase: str) -> Iterator[Wording]:
    for text in _choices(phrase):
        pieces = re.split(r"(\*\*?|#)", text)
        runs = tuple(squash(piece.encode()) for piece in pieces[::2])
        yield Wording(phrase, runs, tuple(_GAPS[gap] for gap in pieces[1::2]))


def _choices(text: str) -> Iterator[str]:
    pieces = re.split(r"\{([^{}]*)\}", text)
    return map("".join, product(*(piece.split("|") if at % 2 else [piece] for at, piece in enumerate(pieces))))


def _words(letters: bytes, offset: int) -> memoryview:
    return memoryview(letters)[offset : offset + max(0, len(letters) - offset) // _WORD * _WORD].cast("Q")


@cache
def _fingerprints(run: bytes) -> list[tuple[int, ...]]:
    """Returns the run's whole 8-byte words, for each way in which it can be aligned with the sampling."""
    return [(*_words(run, offset), *_words(run, offset + _STRIDE)) for offset in range(_STRIDE)]


class _Index:
    def __init__(self, sought: Iterable[Wording]) -> None:
        self.sought = list(sought)
        self._by_anchor: dict[bytes, list[Wording]] = defaultdict(list)
        for wording in self.sought:
            self._by_anchor[wording.anchor].append(wording)
        runs = {run for wording in self.sought for run in wording.runs}
        self._short = {run for run in runs if len(run) < INDEXED_LENGTH}
        self._by_word: dict[int, list[tuple[tuple[int, ...], bytes]]] = defaultdict(list)
        for run in runs - self._short:
            for words in _fingerprints(run):
                self._by_word[words[-1]].append((words, run))
        self._vocabulary = {word for marks in self._by_word.values() for words, _ in marks for word in words}

    def without(self, found: Container[str]) -> "_Index":
        """Returns an index that may omit the phrases already found, which are most of the work in a repetitive log."""
        left = [wording for wording in self.sought if wording.phrase not in found]
        return _Index(left) if len(left) < 0.9 * len(self.sought) else self

    def wordings_in(self, letters: bytes, found: Container[str]) -> Iterator[tuple[Span, str]]:
        seen = self._vocabulary.intersection(_words(letters, 0))
        seen |= self._vocabulary.intersection(_words(letters, _STRIDE))
        marked = (mark for word in self._by_word.keys() & seen for mark in self._by_word[word])
        likely = self._short | {run for words, run in marked if seen.issuperset(words)}
        for anchor in likely & self._by_anchor.keys():
            wanted = [one for one in self._by_anchor[anchor] if one.phrase not in found and likely.issuperset(one.runs)]
            near = _surroundings(anchor, letters) if wanted else b""
            for wording in wanted:
                if wording.find(near) and (span := wording.find(letters)):
                    yield span, wording.phrase


class Finder:
    def __init__(self, phrases: Iterable[str]) -> None:
        distinct = list(dict.fromkeys(phrases))
        self._index = _Index(one for phrase in distinct if not phrase.endswith("$") for one in wordings(phrase))
        self._line_ends = {
            phrase: re.compile(re.escape(phrase[:-1].encode()) + rb"(?:[ ]{4}|[ \t]*+$)", re.MULTILINE)
            for phrase in distinct
            if phrase.endswith("$")
        }

    def first_sightings(self, log: Iterable[Window]) -> dict[str, Sighting]:
        found: dict[str, Sighting] = {}
        spans: list[tuple[Span, str]] = []
        index = self._index
        for number, window in enumerate(log):
            index = index.without(found) if spans else index
            spans = [*index.wordings_in(window.letters, found), *self._line_ends_in(window, found)]
            for span, phrase in sorted(spans):
                if phrase not in found:
                    found[phrase] = Sighting((number, span[0]), window.quote(*span))
        return found

    def _line_ends_in(self, window: Window, found: Container[str]) -> Iterator[tuple[Span, str]]:
        for phrase, pattern in self._line_ends.items():
            if phrase not in found and (match := pattern.search(window.readable)):
                yield window.span_of(match), phrase


def _surroundings(anchor: bytes, letters: bytes) -> bytes:
    """Returns the text within reach of each match of the anchor. Logs repeat themselves, so this is usually short."""
    pieces, place = set(), letters.find(anchor)
    while place >= 0:
        end = place + REACH
        pieces.add(letters[max(0, place - REACH) : end + REACH])
        place = letters.find(anchor, end)
    return b" ".join(pieces)
