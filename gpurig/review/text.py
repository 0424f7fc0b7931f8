"""Escapes text for GitHub. Only a code span prevents a mention or a reference; a backslash does not."""

import re
import unicodedata

_LONGEST_VALUE = 300
_LONGEST_SENTENCE = 2000
# Words, numbers and prices, with the punctuation round them. A dot between letters could make a link.
_PLAIN = re.compile(
    r"→|\(?[\"']?(?:\$(?=[0-9]))?[A-Za-z0-9]+(?:(?:[-',]|(?<=[0-9])\.(?=[0-9]))[A-Za-z0-9]+)*[\"']?[).,;:]*"
)
# GitHub turns these into links automatically: a web address, GH-1, and a commit hash.
_LINKED = re.compile(r"\bwww\b|\bgh-[0-9]|\b[0-9a-f]{7,}\b", re.IGNORECASE)
_PIECE = re.compile(r"`([^`]+)`([).,;:?]*)(?!\S)|(\S+?)([.,;:?]*)(?!\S)")


def code(text: str) -> str:
    """Returns the text as a single-line code span, which is also safe in a table."""
    text = _visible(text, _LONGEST_VALUE).replace("|", "\N{BROKEN BAR}").replace("<!--", "<! --")
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    pad = " " if len(fence) > 1 or not text else ""
    return f"{fence}{pad}{text}{pad}{fence}"


def prose(text: str) -> str:
    """Returns the sentence with every word that is not plainly harmless as a code span, so it may quote anything."""
    pieces = []
    for quoted, after_quoted, word, after_word in _PIECE.findall(_visible(text, _LONGEST_SENTENCE)):
        if word and _PLAIN.fullmatch(word) and not _LINKED.search(word):
            pieces.append(word + after_word)
        else:
            pieces.append(code(quoted or word) + after_quoted + after_word)
    return " ".join(pieces)


def _visible(text: str, longest: int) -> str:
    line = " ".join(text.split())
    line = line if len(line) <= longest else line[:longest] + "…"
    return "".join("\N{REPLACEMENT CHARACTER}" if unicodedata.category(one)[0] == "C" else one for one in line)
