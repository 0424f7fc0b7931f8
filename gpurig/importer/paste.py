"""Finds the clouds' commands in pasted text and splits them into words, for sh, PowerShell and cmd alike.

Pastes are rarely valid shell, so shlex will not do. Every pattern here is possessive or bounded, to stay linear.
"""

import json
import re

from gpurig.base.problems import refuse

MAX_BYTES = 1_000_000
MAX_WORDS = 1000
MAX_COMMANDS = 1000
# Surrounds anything that only a shell could evaluate, such as a variable that the text does not set.
UNKNOWN = "\0"

_SINGLE, _DOUBLE = "\u2018\u2019", "\u201c\u201d"
_TIDY = str.maketrans("\u00a0\u202f\u2010\u2011", "  --", "\0\u200b\u00ad\ufeff")
_STRAIGHT = str.maketrans(_SINGLE + _DOUBLE, "''\"\"")
_DASHES = "\u2013\u2014\u2212"
_PROGRAM = r"(?<![\w-])(?P<program>gcloud|aws)(?:\.cmd|\.exe)?(?=[\s\\`^>]{1,200}+(?:-|alpha|beta|compute|config|ec2))"
_VALUE = r"""(?=(?P<value>"[^"\n]{0,2000}+"|'[^'\n]{0,2000}+'|[^\s;&]{0,2000}+))"""
_ASSIGNMENT = (
    r"(?:^|(?<=[;&>])|(?<=\$ ))[ \t]{0,80}+(?:(?:export|set|SET|local|readonly|declare(?: -[rx]{1,2})?) +|\$(?:env:)?)?"
    rf"(?P<name>[A-Za-z_]\w{{0,80}}+) ?= ?{_VALUE}"
)
_NEXT_ASSIGNMENT = re.compile(rf"[ \t]{{1,80}}+(?P<name>[A-Za-z_]\w{{0,80}}+)={_VALUE}")
# The variables that each program reads instead of a flag. If two set the same flag, the later one wins.
ENVIRONMENT = {
    "gcloud": {"CLOUDSDK_CORE_PROJECT": "--project", "CLOUDSDK_COMPUTE_ZONE": "--zone"},
    "aws": {"AWS_DEFAULT_REGION": "--region", "AWS_REGION": "--region", "AWS_PROFILE": "--profile"},
}
_VARIABLE = (
    r"\$\{(?P<braced>\w{1,80}+)(?::?[-=](?P<default>[^{}\n]{0,200}+))?\}|\$(?:env:)?(?P<bare>[A-Za-z_]\w{0,80}+)"
    r"|%(?P<percent>[A-Za-z_]\w{0,80}+)%|\$\((?:[^()]|\([^()]*+\))*+\)|\$\{[^{}\n]{0,200}+\}"
)
_PIECE = re.compile(
    rf"""(?P<joint>[\\`^][ \t]*+\n(?:[ \t]*+\n)*+(?:>>? )?)
    |(?P<space>[ \t]++|[\\`^][ \t]++(?=[-\#{_DASHES}])|`\#[^`\n]{{0,200}}+`)
    |(?P<newline>\n(?:[ \t]*+(?:\#[^\n]*+)?\n){{0,50}}+[ \t]*+(?:>>?[ ]++)?)
    |(?P<single>'[^']*+'|[{_SINGLE}][^{_SINGLE}]*+[{_SINGLE}])
    |(?P<double>"(?:[\\`]"|\\.|[^"])*+"|[{_DOUBLE}][^{_DOUBLE}]*+[{_DOUBLE}])
    |(?P<unclosed>['"{_SINGLE}{_DOUBLE}])
    |(?P<variable>{_VARIABLE})
    |(?P<unknown><[\w -]{{1,60}}+>|`[^`\n]{{1,2000}}+`)
    |(?P<end>[;&|<>)`]|(?<=\s)2>)
    |\\(?P<escaped>.)
    |(?P<plain>[\w=,./:@-]++|.)""",
    re.VERBOSE | re.DOTALL,
)
_WITHIN_DOUBLE = re.compile(rf'\\\n|`(?=")|\\(?P<escaped>["$\\`])|{_VARIABLE}')
_APOSTROPHE = re.compile(r"(?<=[A-Za-z])['\u2019](?:s|t|d|m|re|ll|ve)\b")
_COMMENT = re.compile(r"[^\n]*")


def decode(data: bytes) -> str:
    if len(data) > MAX_BYTES:
        raise refuse("too-large", "import", "The text is over 1 MB.", "Keep only the command that makes the machine.")
    try:
        # detect_encoding distinguishes UTF-8 from the UTF-16 that PowerShell writes.
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise refuse("bad-file", "import", "The text is neither UTF-8 nor UTF-16.", "Save it as UTF-8.") from None
    return re.sub(r"\r\n?", "\n", text).translate(_TIDY)


def uncommented(text: str) -> str:
    return re.sub(r"(?m)^[ \t]*+#", "", text)


def commands_in(text: str) -> list[list[str]]:
    """Returns each command as a list of words. Text between commands is not split, since prose has apostrophes."""
    start = re.compile(rf"^[ \t]*+#[^\n]*+|{_PROGRAM}|{_ASSIGNMENT}", re.MULTILINE)
    shell, commands, position = _Shell(), [], 0
    while found := start.search(text, position):
        position = found.end()
        if found["program"]:
            words, position = shell.words(text, position)
            commands.append([found["program"], *shell.flags_for(found["program"], words), *words])
            if len(commands) > MAX_COMMANDS:
                message = f"The text has over {MAX_COMMANDS} commands."
                raise refuse("too-large", "import", message, "Keep the one to import.")
        while found and found["name"]:
            shell.assign(found["name"], found["value"])
            found = _NEXT_ASSIGNMENT.match(text, found.end("value"))
    return commands


class _Shell:
    def __init__(self) -> None:
        self._variables: dict[str, str] = {}
        self._expanded = 0

    def assign(self, name: str, typed: str) -> None:
        value = self._counted(typed).translate(_STRAIGHT)
        if "$(" in value or "`" in value:
            self._variables.pop(name, None)
        else:
            self._variables[name] = value.strip("'") if value.startswith("'") else self._expand(value.strip('"'))

    def flags_for(self, program: str, words: list[str]) -> list[str]:
        """Returns the flags that the text's variables imply so far. A command without flags of its own gets none."""
        given = {word.partition("=")[0] for word in words if word.startswith("--")}
        flags = {flag: self._variables[name] for name, flag in ENVIRONMENT[program].items() if name in self._variables}
        return [f"{flag}={value}" for flag, value in flags.items() if given and flag not in given]

    def words(self, text: str, position: int) -> tuple[list[str], int]:
        words: list[list[str]] = [[]]
        has_flag = False
        while (piece := _PIECE.match(text, position)) and not piece["end"]:
            word, after = words[-1], piece.end()
            # A line that starts with a flag has lost its continuation mark.
            if piece["newline"] and not re.match(rf"--[a-z]|[{_DASHES}]", text[after : after + 3]):
                break
            # Before any flag, an apostrophe shows that this is a sentence about the command.
            has_flag = has_flag or (not word and piece[0][0] in f"-{_DASHES}")
            if not has_flag and _APOSTROPHE.match(text, position):
                break
            if piece["unclosed"]:
                line = text.count("\n", 0, position) + 1
                raise refuse("bad-file", f"line {line}", "A quote is not closed.", "Paste the whole command.")
            if piece[0] == "#" and not word:
                after = (_COMMENT.match(text, position) or piece).end()
            elif piece["space"] or piece["newline"] or piece["joint"]:
                # Lists are often broken after a comma, and then indented.
                after_comma = word and word[-1].endswith(",") and text[after : after + 1] != "-"
                inside_word = piece["joint"] and text[after : after + 2] != "--"
                if word and not (after_comma or inside_word):
                    words.append([])
            else:
                word.append(self._text_of(piece))
            if len(words) > MAX_WORDS:
                raise refuse("too-large", "import", f"A command has over {MAX_WORDS} words.", "Keep only its flags.")
            position = after
        joined = ("".join(word).translate(_STRAIGHT) for word in words if word)
        return [re.sub(rf"^-?[{_DASHES}]{{1,2}}-?(?=[a-z])", "--", word) for word in joined if word != "..."], position

    def _text_of(self, piece: re.Match[str]) -> str:
        if piece["single"]:
            return piece[0][1:-1]
        if piece["double"]:
            return self._expand(piece[0][1:-1])
        if piece["variable"]:
            return self._value_of(piece)
        return f"{UNKNOWN}a placeholder or a command{UNKNOWN}" if piece["unknown"] else piece["escaped"] or piece[0]

    def _expand(self, text: str) -> str:
        return _WITHIN_DOUBLE.sub(lambda one: self._value_of(one) if one[0][0] in "$%" else one["escaped"] or "", text)

    def _value_of(self, variable: re.Match[str]) -> str:
        name = variable["braced"] or variable["bare"] or variable["percent"]
        value = self._variables.get(name) or variable["default"]
        if value is None:
            return UNKNOWN + (f"${name}" if name else "a command") + UNKNOWN
        return self._counted(value)

    def _counted(self, value: str) -> str:
        self._expanded += len(value)
        if self._expanded > MAX_BYTES:
            raise refuse("too-large", "import", "The variables expand to over 1 MB.", "Write their values directly.")
        return value
