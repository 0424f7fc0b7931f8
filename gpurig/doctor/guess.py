"""Guesses the cause of a failure that no rule matches, from the words near it. See rules/guesses.toml."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import accumulate

import tomli

from gpurig.doctor.causes import GUESSES, causes
from gpurig.doctor.finding import Finding
from gpurig.doctor.text import Window, squash

# A failure that ends a run is near the end of its log.
_END_BYTES, _END_LINES = 6000, 60
# The greatest distance, in letters, between two words of one message.
_REACH = 130
_POINTS = {"telling": 4, "subjects": 2, "hints": 1}
# A guess needs at least a subject and a hint. It needs more near harmless notices, whose context often sounds alarming.
_MIN_POINTS, _MIN_POINTS_AMONG_NOTICES = 3, 4
_WORD_PART = re.compile(rb"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")

# Maps each kind of word to its words.
Vocabulary = dict[str, list[bytes]]


@dataclass(frozen=True)
class Mention:
    kind: str
    word: bytes
    place: int


def guess(window: Window, is_notice: Callable[[str], bool] | None) -> Finding | None:
    """Returns the cause that scores highest around one word. Pass `is_notice` if the log has harmless lines."""
    lines = window.readable[-_END_BYTES:].splitlines()[-_END_LINES:]
    # Harmless lines are dropped, because they often contain the words that a guess relies on.
    text = b"\n".join(line for line in lines if not (is_notice and is_notice(line.decode(errors="ignore"))))
    end, starts = Window(text, squash(text)), _word_starts(text)
    failure, by_cause = _vocabularies()
    failures = [one.place for one in _mentions(failure, end.letters, starts)]
    scored = [
        (points, cause, anchor)
        for cause, vocabulary in by_cause.items()
        for points, anchor in _scores(list(_mentions(vocabulary, end.letters, starts)), failures)
        if points >= (_MIN_POINTS_AMONG_NOTICES if is_notice else _MIN_POINTS)
    ]
    if not scored:
        return None
    _, cause, anchor = max(scored, key=lambda one: one[0])
    known = causes()[cause]
    summary = f"A guess from the wording, since the log has no known message. {known.summary}"
    evidence = end.quote(anchor.place, anchor.place + len(anchor.word))
    return Finding(cause, "warning", summary, evidence, known.fix, known.confirm)


def _word_starts(text: bytes) -> set[int]:
    """Returns where words start in the squashed text. A change of case, or from letters to digits, starts one too."""
    return set(accumulate(map(len, _WORD_PART.findall(text)), initial=0))


def _mentions(vocabulary: Vocabulary, letters: bytes, starts: set[int]) -> Iterator[Mention]:
    for kind, words in vocabulary.items():
        for word in words:
            place = letters.find(word)
            while place >= 0:
                # A short word must be whole: "shm" is not in "shmoo", but "exceed" is in "exceeded".
                if place in starts and (len(word) > 4 or place + len(word) in starts):
                    yield Mention(kind, word, place)
                place = letters.find(word, place + len(word))


def _scores(mentions: list[Mention], failures: list[int]) -> Iterator[tuple[int, Mention]]:
    for anchor in mentions:
        if anchor.kind != "hints" and any(abs(place - anchor.place) <= _REACH for place in failures):
            near = {(one.kind, one.word) for one in mentions if abs(one.place - anchor.place) <= _REACH}
            counts = Counter(kind for kind, _ in near)
            # Subjects count only once, because it is the other words that say what is wrong.
            counts["subjects"] = min(counts["subjects"], 1)
            yield sum(_POINTS[kind] * count for kind, count in counts.items()), anchor


@cache
def _vocabularies() -> tuple[Vocabulary, dict[str, Vocabulary]]:
    data = tomli.loads(GUESSES.read_text(encoding="utf-8"))
    failure = {"failure": _words(data.pop("failure"))}
    return failure, {cause: {kind: _words(words) for kind, words in entry.items()} for cause, entry in data.items()}


def _words(listed: str) -> list[bytes]:
    return [squash(word.encode()) for word in listed.split("|")]
