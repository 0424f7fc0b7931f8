"""The commands, samples and links in README.md and docs/."""

import re
import shlex
import textwrap
from typing import NamedTuple

from gpurig.base import paths

PAGES = {
    path.relative_to(paths.ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in [paths.ROOT / "README.md", *sorted((paths.ROOT / "docs").glob("*.md"))]
}
_FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


class Command(NamedTuple):
    line: str
    # One in a block is whole. A sentence may leave the arguments out.
    is_whole: bool


def blocks(page, *languages):
    return [textwrap.dedent(text) for language, text in _FENCED.findall(PAGES[page]) if language in languages]


def prose(page):
    return _FENCED.sub("", PAGES[page])


def commands(page):
    lines = [line for text in blocks(page, "sh", "bash") for line in text.replace("\\\n", " ").splitlines()]
    lines += [line[2:] for text in blocks(page, "console") for line in text.splitlines() if line.startswith("$ ")]
    spans = [" ".join(span.replace("\\|", "|").split()) for span in re.findall(r"`([^`]+)`", prose(page))]
    spans += [found for text in blocks(page, "yaml") for found in re.findall(r"#.*?(gpurig [^`\n]*)", text)]
    if page == "docs/commands.md":
        cells = re.findall(r"^\| (`.*?) \|", prose(page), re.MULTILINE)
        spans += [f"gpurig {span}" for cell in cells for span in re.findall(r"`([a-z][^`]*)`", cell)]
    return [*(Command(line, True) for line in lines), *(Command(span, False) for span in spans)]


def gpurig_calls(command):
    """The arguments of each call of gpurig in a line of shell."""
    if not re.search(r"\bgpurig ", command.line):
        return []
    # A synopsis marks what is optional, and what repeats.
    line = command.line if command.is_whole else re.sub(r"[\[\]…]|(?<= )\[[A-Z]+S\]", "", command.line)
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    parts = [[]]
    for word in lexer:
        if set(word) <= set(lexer.punctuation_chars):
            parts.append([])
        elif parts[-1] or not re.fullmatch(r"sudo|[A-Z_]+=.*", word):
            parts[-1].append(word)
    return [words[1:] for words in parts if words[1:] and re.fullmatch(r"(.*/bin/)?gpurig", words[0])]


def anchors(page):
    """As GitHub makes them."""
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}
