"""Takes the comments out of the files in bootstrap/, so that editing one does not change a step's hash.

A parser's output would differ between versions of Python, and so would the hash. These patterns need only fit our own
files, and a test holds each file against bash's or Python's parser.
"""

import re
from functools import cache

_DOUBLE, _SINGLE = r'"(?:\\.|[^"\\])*"', r"'(?:\\.|[^'\\])*'"
_TRIPLE = r'"""(?:\\.|[^\\])*?"""'
_HEREDOC = r"(?<!<)<<-?['\"]?(?P<end>[A-Z_]+)\b.*?\n\t*(?P=end)$"
# A command substitution may have quotes of its own.
_SHELL_DOUBLE = rf'"(?:\\.|\$\((?:\'[^\']*\'|{_DOUBLE}|[^()\'"]|\([^()]*\))*\)|[^"\\])*"'
_HASH = r"(?<!\S)#(?!!)[^\n]*"
_DOCSTRING = rf"^ *{_TRIPLE}$"
# By suffix: a comment, and the texts within which there is none.
_SYNTAX = {
    "sh": (_HASH, rf"{_HEREDOC}|\\.|\${_SINGLE}|'[^']*'|\$\{{[^}}\"']*\}}|{_SHELL_DOUBLE}"),
    "py": (rf"{_HASH}|{_DOCSTRING}", rf"{_TRIPLE}|{_DOUBLE}|{_SINGLE}"),
    "exs": (_HASH, rf"{_TRIPLE}|{_DOUBLE}"),
    "cu": (r"//[^\n]*", _DOUBLE),
}


@cache
def without_comments(name: str, text: str) -> str:
    """Returns the text without comments, docstrings, blank lines and spaces at the ends of lines, outside quotes."""
    if not (syntax := _SYNTAX.get(name.rpartition(".")[2])):
        return text
    comment, quoted = syntax
    code = re.sub(f"(?ms){comment}|(?P<quoted>{quoted})", r"\g<quoted>", text)
    return re.sub(rf"(?ms)(?P<line>\s*\n)|{quoted}", lambda found: "\n" if found["line"] else found[0], code).strip()
