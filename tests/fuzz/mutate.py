"""Ways to spoil a text, whatever its format."""

import re

# Long enough that anything quadratic runs into the cap on time.
LONG = 100_000
ODD_WORDS = [
    *("", " ", "-", "--", "|", "a|b", "=", ":", "::", "@", ".", "1.", ".1", "1..2", "*", "%s", "{0}", "$HOME", "\\"),
    *("'", '"', "`", "[", "]", "{", "}", "(", ",", ",,", "#", "<<", "!!", "&a", "*a", "[/red]", "a\nb", "\r", "\t"),
    *("0", "-1", "00", "1e400", "nan", "inf", "0x10", "1_0", "9" * 20, "9" * 400, "1." + "9" * 400, "0.0000001"),
    *("\0", "\x1b[2J", "\x7f", "\x85", "\u2028", "\ufeff", "\u202e", "\udc80", "\U0001f600", "\u00a0"),
    # Digits and letters to `\d`, `isdigit`, `lower` and IGNORECASE, but not to `int` or a cloud.
    *("\u00b2", "\u0663", "\uff11\uff12", "\u0130", "\u017f", "\u212a", "\u00df"),
    *("none", "latest", "auto", "true", "null", "http://[", "https://[::1", "https://a:b", "a@b@c:d", "T4:0", "1:2"),
]
_REPEATED = [*"a9 .-_/:@,[(=*\\\n", "1.", "a,", "a ", "a@", ", ", "a/", "a-", "://", "**/", "*a", "[a", " #", "@["]
LONG_WORDS = [f"{lead}{unit * (LONG // len(unit))}{end}" for unit in _REPEATED for lead, end in (("", ""), ("a", "!"))]
_ENCODINGS = ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252", "shift_jis", "utf-7", "cp037"]


def word(dice):
    return dice.choice(LONG_WORDS if dice.random() < 0.08 else ODD_WORDS)


def text(dice, original, words=()):
    """A few edits, of whole tokens or lines. `words` are those that mean something in this format."""
    for _ in range(dice.choice([1, 1, 1, 2, 3, 6])):
        tokens = re.findall(dice.choice([r"\w+|\W", r"[^\s=,]+|[\s=,]", r".*\n|.+"]), original) or [""]
        at, new = dice.randrange(len(tokens)), dice.choice(words) if words and dice.random() < 0.5 else word(dice)
        match dice.choice(["replace", "replace", "replace", "insert", "drop", "copy", "repeat", "cut"]):
            case "replace":
                tokens[at] = new
            case "insert":
                tokens.insert(at, new)
            case "drop":
                del tokens[at : at + dice.randint(1, 3)]
            case "copy":
                tokens.insert(at, dice.choice(tokens))
            case "repeat":
                piece = "".join(tokens[at : at + dice.randint(1, 3)]) or new
                tokens[at] = piece * (dice.choice([20, 2000, LONG]) // (len(piece) + 1) + 2)
            case "cut":
                del tokens[at:]
        original = "".join(tokens)
        if len(original) > LONG // 2:
            break
    return original


def saved(dice, content):
    """Mostly as UTF-8; else in another encoding, or damaged."""
    if dice.random() < 0.85:
        return content.encode(errors="surrogatepass")
    data = bytearray(content.replace("\n", dice.choice(["\r\n", "\r"])).encode(dice.choice(_ENCODINGS), "replace"))
    for _ in range(dice.choice([0, 0, 1, 5])):
        at = dice.randrange(len(data) + 1)
        data[at : at + dice.randint(0, 3)] = dice.randbytes(dice.randint(0, 3))
    return bytes(data)


def argument(content):
    """What a command line can hold."""
    return content.replace("\0", "")[:LONG]


def places(tree):
    """Each container of a tree, with each of its keys."""
    for key in list(tree) if isinstance(tree, dict) else range(len(tree)) if isinstance(tree, list) else ():
        yield tree, key
        yield from places(tree[key])


def shapes():
    """What can stand where another kind of value is expected."""
    scalars = [None, True, False, 0, -1, 1, 2**63, 10**400, 0.5, -0.0, 1e308, float("inf"), float("nan")]
    deep = []
    for _ in range(200):
        deep = [deep]
    return [*scalars, [], {}, [None], [[]], [{}], [1.5], ["a", "a"], {"a": None}, {"a": {"a": 1}}, {"": ""}, deep]
